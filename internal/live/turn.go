package live

import (
	"context"
	"slices"

	"github.com/flightsession/flightsession/internal/fault"
)

// A waiter is a goroutine that wants a slot's turn for its call. The turn
// belongs to the whole call, so a call's goroutines never wait for each other.
type waiter struct {
	use   *Use
	woken chan struct{}
}

// startTask waits for the slot's turn, and keeps it until endTask.
func (vs *Values) startTask(ctx context.Context, u *Use) error {
	vs.mu.Lock()
	defer vs.unlock()
	s, err := u.slot, u.call.mayUse()
	u.asked = true
	for err == nil && s.turn != nil && s.turn != u {
		w := &waiter{u, make(chan struct{})}
		s.waiting = append(s.waiting, w)
		vs.mu.Unlock()
		select {
		case <-w.woken:
			err = u.call.mayUse()
		case <-ctx.Done():
			err = fault.OfContext(ctx)
		}
		vs.mu.Lock()
		s.waiting = slices.DeleteFunc(s.waiting, func(other *waiter) bool { return other == w })
	}
	if err == nil {
		err = u.call.mayUse() // The call may have ended while the lock was free.
	}
	if err != nil {
		vs.settle(u) // It may have been given the turn just now.
		return err
	}
	s.turn = u
	u.tasks++
	return nil
}

func (vs *Values) endTask(u *Use) {
	vs.mu.Lock()
	defer vs.unlock()
	u.tasks--
	vs.settle(u)
}

// keepTurn, in a task, is countTurn: the call keeps the turn after the task.
func (vs *Values) keepTurn(u *Use, count *int) (release func(), err error) {
	vs.mu.Lock()
	defer vs.unlock()
	if u.call.Phase() == Over {
		return nil, fault.CallOver
	}
	return vs.countTurn(u, count), nil
}

// countTurn adds one to u's locks or leases. The function that it returns takes
// that one away, however often it is called. The caller holds vs.mu.
func (vs *Values) countTurn(u *Use, count *int) (release func()) {
	*count++
	u.hadTurn = true
	return func() {
		vs.mu.Lock()
		defer vs.unlock()
		if count != nil {
			*count--
			count, u.pinnerInTurn = nil, u.slot.lastPinner
			vs.settle(u)
		}
	}
}

// passTurn gives the turn to the call that has waited longest. The lock of Values must be held.
func (s *slot) passTurn() {
	if s.turn = nil; len(s.waiting) == 0 {
		return
	}
	s.turn = s.waiting[0].use
	s.waiting = slices.DeleteFunc(s.waiting, func(w *waiter) bool {
		if w.use == s.turn {
			close(w.woken)
		}
		return w.use == s.turn
	})
}
