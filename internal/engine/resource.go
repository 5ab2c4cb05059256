package engine

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/flightsession/flightsession/internal/live"
	"github.com/flightsession/flightsession/internal/record"
	"github.com/flightsession/flightsession/internal/wire"
)

// Use returns the call's use of a resource. It starts a session if there is none,
// unless the call cannot write one: its values then close when it ends.
func (c *Call) Use(ctx context.Context, r live.Resource) (*live.Use, error) {
	if _, err := c.ensureSession(ctx); err != nil && !errors.Is(err, errSnapshot) {
		return nil, err
	}
	return c.m.registry.Use(c.live(), r)
}

// UpdateWith is session.Resource's Update.
func (c *Call) UpdateWith(ctx context.Context, r live.Resource, edit Edit) (refused map[string]error, afterCommit []func(), err error) {
	// A trial run keeps a change that is empty or too large from starting a session.
	if none, err := c.Current(); err == nil && none.ID == "" {
		d, err := edit(none)
		if err != nil {
			return nil, nil, err
		}
		if !d.needsStoring(none) {
			return nil, d.AfterCommit, nil
		}
		if err := c.allow(none, &d.Next); err != nil {
			return nil, nil, c.m.events.Refused(ctx, none.Principal, err)
		}
	}
	u, err := c.Use(ctx, r)
	if err != nil {
		return nil, nil, err
	}
	if err := u.Rehearse(ctx, func(try func(wire.Map) map[string]error) {
		afterCommit, err = c.Update(ctx, func(base *record.Session) (*Draft, error) {
			d, err := edit(base)
			if err == nil {
				refused = d.dropRefused(base, try(d.Next.Options))
			}
			return d, err
		})
	}); err != nil {
		return nil, nil, err
	}
	if err != nil {
		return nil, nil, err
	}
	return refused, afterCommit, nil
}

// dropRefused takes back the changes of base that a resource refused, and
// returns those refusals. A refusal of an option that d did not change is left
// for the resource's next use to report.
func (d *Draft) dropRefused(base *record.Session, refused map[string]error) map[string]error {
	var undo []byte
	for _, name := range slices.Sorted(maps.Keys(refused)) {
		if old := base.Options.Get(name); old == d.Next.Options.Get(name) {
			delete(refused, name)
		} else {
			undo = wire.AppendEntry(undo, name, old)
		}
	}
	if undo != nil {
		d.Next.Options = d.Next.Options.Merge(wire.Map(undo))
	}
	return refused
}
