package engine

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/internal/live"
	"github.com/flightsession/flightsession/internal/record"
)

// This file writes pins to the session. Package live keeps their other half,
// beside the values, and decides what each call may use.

var errUnnamedResource = status.Error(codes.Internal, "session: a Resource needs a Name before it can be pinned")

// Pin is session.Resource's.
func (c *Call) Pin(ctx context.Context, r live.Resource) error {
	name := r.Settings().Name
	if name == "" {
		return errUnnamedResource
	}
	u, err := c.use(ctx, r)
	if err == nil && !u.HasValue() {
		_, err = c.Get(ctx, r)
	}
	if err != nil || u.Pinned() {
		return err
	}
	err = c.source.asOwner(ctx, c, func(owner *Call) error {
		pin, err := c.m.registry.Pin(u, owner.live())
		if err == nil {
			err = owner.recordPin(ctx, name, pin)
		}
		if err == nil && owner.Session().Pin(name) != pin {
			err = &fault.Error{Class: fault.ErrPinLost, Reason: fault.PinLost, Detail: "another replica pinned this resource at the same time. " +
				"The load balancer must keep each session on one replica (session affinity)"}
		}
		return err
	})
	if err != nil {
		u.Unpinnable()
	}
	return c.refusedUse(ctx, err)
}

// Unpin is session.Resource's.
func (c *Call) Unpin(ctx context.Context, r live.Resource) error {
	name := r.Settings().Name
	if s, err := c.Current(); err != nil || s.ID == "" || name == "" {
		return err
	}
	u, err := c.m.registry.Use(c.live(), r)
	if err != nil {
		return err
	}
	pin, intact := u.BeginUnpin()
	if pin.Number == 0 {
		return nil
	}
	err = c.source.asOwner(ctx, c, func(owner *Call) error { return owner.recordPin(ctx, name, pin) })
	if intact && errors.Is(err, errNoToken) {
		// The slot remembers, and the session's next call here records it.
		c.SetSession(c.Session().WithPin(name, pin))
		err = nil
	}
	if err == nil {
		u.FinishUnpin(pin)
	}
	return err
}

// recordPin writes pin to the session, unless that has it or a later one.
func (c *Call) recordPin(ctx context.Context, name string, pin record.Pin) error {
	return c.write(ctx, func(w writer, base *record.Session) error {
		if base.ID == "" {
			return fault.Lost(fault.Closed) // by another goroutine of this call
		}
		if !pin.After(base.Pin(name)) {
			return nil
		}
		return c.commit(ctx, w, base, base.WithPin(name, pin))
	})
}

// recordMissedPin tells a session of a pin, or of its end, that it has missed.
// If that fails, the session is no worse off, and its next call tries again.
func (c *Call) recordMissedPin(ctx context.Context, u *live.Use, r live.Resource) {
	if pin, found := u.Unrecorded(); found {
		_ = c.recordPin(ctx, r.Settings().Name, pin)
	}
}

// KeepBusy makes Drain wait until release, as it does for a pin. It is for work
// that outlasts a call and belongs to no session. ctx must be a call's.
func KeepBusy(ctx context.Context) (release func()) {
	c, err := From(ctx)
	if err != nil {
		return func() {}
	}
	return c.m.registry.Values.CountAsPinned()
}
