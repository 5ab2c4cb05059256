package live

import (
	"container/list"
	"context"
	"slices"
	"time"

	"github.com/flightsession/flightsession/internal/event"
	"github.com/flightsession/flightsession/internal/fault"
)

// A pool keeps the values of one resource within its cap. A value counts from
// before its Open until its Close returns or is abandoned, so the cap also holds for
// whatever is behind the values.
type pool struct {
	max            int
	count, closing int
	order          list.List       // of the *instance that are not closing, least recently used first
	waiting        []chan struct{} // for room, in order
}

// reserve counts a value that is about to be opened, waiting for room if need be.
func (vs *Values) reserve(ctx context.Context, u *Use) (err error) {
	vs.mu.Lock()
	defer vs.unlock()
	if p := vs.pools[u.slot.resource]; u.leases == 0 && (u.locks == 0 || p != nil && p.count >= p.max) {
		vs.letGoOfDiscarded(u) // Otherwise the call might wait for the room that it takes up itself.
	}
	if vs.stopped {
		return fault.ShuttingDown
	}
	if u.slot.Max > 0 {
		err = vs.awaitRoom(ctx, u.slot)
	}
	if err == nil {
		vs.count++
	}
	return err
}

// awaitRoom takes a place in s's pool. The caller holds vs.mu, which is free during the wait.
func (vs *Values) awaitRoom(ctx context.Context, s *slot) (err error) {
	p := vs.pools[s.resource]
	if p == nil {
		if p = (&pool{max: s.Max}); vs.pools == nil {
			vs.pools = map[Resource]*pool{}
		}
		vs.pools[s.resource] = p
	}
	room := make(chan struct{})
	p.waiting = append(p.waiting, room)
	vs.makeRoom(p)
	vs.unlock()
	timer := time.NewTimer(s.MaxWait)
	select {
	case <-room:
	case <-ctx.Done():
		err = fault.OfContext(ctx)
	case <-timer.C:
		err = fault.OverLimit(fault.Cap, "%s is at its cap of %d, and all were in use or pinned for %v; try again, "+
			"and end transactions promptly", s.title(), s.Max, s.MaxWait)
	}
	timer.Stop()
	vs.mu.Lock()
	if i := slices.Index(p.waiting, room); i >= 0 {
		p.waiting = slices.Delete(p.waiting, i, i+1)
		return err
	}
	// The call has been given a place, even if that was just as it gave up.
	if vs.stopped {
		vs.leavePool(s, p)
		return fault.ShuttingDown
	}
	return nil
}

// makeRoom gives free places to the calls that wait, and for each call that is
// left, closes a value that is neither in use nor pinned. The caller holds vs.mu.
func (vs *Values) makeRoom(p *pool) {
	for len(p.waiting) > 0 && p.count < p.max {
		p.count++
		close(p.waiting[0])
		p.waiting = p.waiting[1:]
	}
	for place := p.order.Front(); place != nil && p.closing < len(p.waiting); {
		in := place.Value.(*instance)
		if place = place.Next(); in.users == 0 && in.slot.pin.state != pinned {
			vs.evict(in, fault.Evicted)
		}
	}
}

// install makes in the value of its slot, with u as its first user.
func (vs *Values) install(in *instance, u *Use) {
	vs.mu.Lock()
	defer vs.unlock()
	s := in.slot
	s.instance, s.holder.instances = in, append(s.holder.instances, in)
	if s.Max > 0 {
		in.place = vs.pools[s.resource].order.PushBack(in)
	}
	u.give(in)
	vs.note(s, event.Open, "")
}

// unreserve stops counting a value of s that has closed, or that never opened.
func (vs *Values) unreserve(s *slot, hadOpened bool) {
	vs.mu.Lock()
	defer vs.unlock()
	if vs.count--; s.Max == 0 {
		return
	}
	p := vs.pools[s.resource]
	if hadOpened {
		p.closing--
	}
	vs.leavePool(s, p)
}

func (vs *Values) leavePool(s *slot, p *pool) {
	p.count--
	if vs.makeRoom(p); p.count == 0 {
		delete(vs.pools, s.resource)
	}
}
