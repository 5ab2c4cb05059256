package live

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/flightsession/flightsession/internal/event"
	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/internal/record"
)

// A Resource is a session.Resource without its type parameter. It is comparable.
type Resource interface {
	OpenValue(ctx context.Context) (any, error)
	CloseValue(ctx context.Context, value any, why fault.Reason) error
	// ApplyOption gives value one option, encoded. It is called only if Applies.
	ApplyOption(ctx context.Context, value any, name, encoded string) error
	Applies() bool
}

// Values owns the values of every resource of every session in this process.
type Values struct {
	Events       *event.Bus
	CloseTimeout time.Duration

	// steps counts the times that a value was given options. A call notes it as
	// it begins, and so can tell what happened before it from what happened since.
	steps atomic.Uint64

	// mu covers the fields below, and those of every holder, slot, instance and
	// Use. It is never held while a Resource's function runs.
	mu      sync.Mutex
	count   int // values that are opening, open or closing
	stopped bool
}

// A holder has the values of one session.
type holder struct {
	owner     atomic.Pointer[record.Session] // the session's id and principal
	slots     []*slot
	instances []*instance  // in the order that their Open returned
	uses      int          // that have not yet let go of it
	ended     fault.Reason // Once set, the values close when uses is 0.
}

func newHolder(owner *record.Session) *holder {
	h := new(holder)
	h.owner.Store(owner)
	return h
}

// A slot is one resource of one session.
type slot struct {
	resource Resource
	holder   *holder
	instance *instance // nil until Open returns
	turn     *Use      // the call that has the slot's turn, or nil
	waiting  []*waiter // for the turn, in order
	work     sync.Mutex
}

// exclusively runs f, which opens the value or applies options to it, apart from
// other goroutines of the call that has the turn.
func (s *slot) exclusively(f func()) {
	s.work.Lock()
	defer s.work.Unlock()
	f()
}

// An instance is one value, from its Open to its Close.
type instance struct {
	slot    *slot
	value   any
	applied applied
}

// reserve counts a value that is about to be opened.
func (vs *Values) reserve() error {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if vs.stopped {
		return fault.ShuttingDown
	}
	vs.count++
	return nil
}

// install makes in the value of its slot.
func (vs *Values) install(in *instance) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	in.slot.instance, in.slot.holder.instances = in, append(in.slot.holder.instances, in)
}

// unreserve stops counting a value that has closed, or that did not open.
func (vs *Values) unreserve() {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	vs.count--
}

// retire notes the end of h's session. Its result is that of closeIfUnused.
func (vs *Values) retire(h *holder, reason fault.Reason) <-chan struct{} {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	h.ended = reason
	return vs.closeIfUnused(h)
}

// closeIfUnused starts to close the values of an ended session that no call
// uses, and returns a channel that tells when they are closed. Otherwise it
// returns nil. The caller holds vs.mu.
func (vs *Values) closeIfUnused(h *holder) <-chan struct{} {
	if h.ended == "" || h.uses > 0 || len(h.instances) == 0 {
		return nil
	}
	instances, reason, closed := h.instances, h.ended, make(chan struct{})
	h.instances = nil
	go func() {
		defer close(closed)
		for _, in := range slices.Backward(instances) {
			vs.close(in, reason)
		}
	}()
	return closed
}

// close runs the resource's Close, and abandons it if it overruns.
func (vs *Values) close(in *instance, reason fault.Reason) {
	defer vs.unreserve()
	ctx, cancel := context.WithTimeout(context.Background(), vs.CloseTimeout)
	defer cancel()
	result := make(chan error, 1)
	go func() {
		result <- fault.Recover(func() error { return in.slot.resource.CloseValue(ctx, in.value, reason) })
	}()
	var err error
	select {
	case err = <-result:
	case <-ctx.Done():
		err = fmt.Errorf("it did not return within %v: %w", vs.CloseTimeout, ctx.Err())
	}
	if owner := in.slot.holder.owner.Load(); err != nil {
		vs.Events.Emit(context.Background(), event.Event{Kind: event.FinalizerFailed, ID: owner.ID, Principal: owner.Principal, Reason: reason, Err: err})
	}
}

// stop refuses to open any more values.
func (vs *Values) stop() {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	vs.stopped = true
}

// AllClosed reports whether no value is opening, open or closing.
func (vs *Values) AllClosed() bool {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	return vs.count == 0
}
