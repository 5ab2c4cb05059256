package live

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/flightsession/flightsession/internal/fault"
)

// resources is the part of a call that concerns [Values].
type resources struct {
	firstStep atomic.Uint64 // Values.steps when the call joined
	hasUses   atomic.Bool   // spares most calls the lock of Values as they end
	uses      []*Use
	// visited is the holder that a guest used first. It keeps to that one, even if
	// the session ends or gains a holder meanwhile.
	visited *holder
}

// A Use is one call's use of one resource. It keeps the session's values open.
type Use struct {
	values *Values
	call   *Call
	slot   *slot
	// The call has the slot's turn while it has a lock or a task. A lock ends with
	// the call. A task is this package's own work, which may outlast it.
	locks, tasks int
	done         bool // It has let go of the holder.
}

// Use returns c's use of a resource. Unless c is a guest, it must have a session.
func (r *Registry) Use(c *Call, resource Resource) (*Use, error) {
	return r.shardOf(c.Session().ID).use(&r.Values, c, resource)
}

func (sh *shard) use(vs *Values, c *Call, resource Resource) (*Use, error) {
	// Under this lock, the end of the session has either marked c already, or
	// will find the entry.
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if err := c.mayUse(); err != nil {
		return nil, err
	}
	s := c.Session()
	if !c.stands(Owner) {
		if e := sh.entries[s.ID]; e != nil && e.admits(s) {
			return vs.use(c, e.holder, resource)
		}
		return vs.use(c, nil, resource)
	}
	if c.shard.Load() != sh || c.id != s.ID {
		return nil, fault.Lost(fault.Closed) // by another goroutine of this call
	}
	e := sh.entryFor(s)
	if !e.admits(s) {
		return nil, fault.Lost(fault.Unknown)
	}
	if e.holder == nil {
		e.holder = newHolder(e.login)
	}
	return vs.use(c, e.holder, resource)
}

// mayUse returns why c can get no more from a resource, if it cannot.
func (c *Call) mayUse() error {
	if _, err := c.Current(); err != nil {
		return err
	}
	if c.Phase() == Over {
		return fault.CallOver
	}
	return nil
}

// use returns c's use of a resource in h. Only a guest may have no h.
func (vs *Values) use(c *Call, h *holder, resource Resource) (*Use, error) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	// Release reads these two in the opposite order, so one of us sees the other.
	if c.hasUses.Store(true); c.Phase() == Over {
		return nil, fault.CallOver
	}
	if !c.stands(Owner) {
		if c.visited == nil && h == nil {
			// The session may be over, or live elsewhere, so nothing may outlast the call.
			h = newHolder(c.Session())
			h.ended = fault.Closed
		}
		if c.visited == nil {
			c.visited = h
		}
		h = c.visited
	}
	i := slices.IndexFunc(h.slots, func(s *slot) bool { return s.resource == resource })
	if i < 0 {
		i, h.slots = len(h.slots), append(h.slots, &slot{resource: resource, holder: h})
	}
	for _, u := range c.uses {
		if u.slot == h.slots[i] {
			return u, nil
		}
	}
	u := &Use{values: vs, call: c, slot: h.slots[i]}
	c.uses = append(c.uses, u)
	h.uses++
	return u, nil
}

// Release gives up the turns and values of a call that is over.
func (vs *Values) Release(c *Call) {
	if !c.hasUses.Load() {
		return
	}
	vs.mu.Lock()
	defer vs.mu.Unlock()
	for _, u := range c.uses {
		vs.settle(u)
	}
}

// settle gives up whatever u no longer has a claim to. The caller holds vs.mu.
func (vs *Values) settle(u *Use) {
	over := u.call.Phase() == Over
	if u.tasks > 0 || u.locks > 0 && !over {
		return
	}
	if u.slot.turn == u {
		u.slot.passTurn()
	}
	if h := u.slot.holder; over && !u.done {
		u.done = true
		h.uses--
		vs.closeIfUnused(h)
	}
}

// Get returns the value, with the call's options or those of a newer call. It
// takes the turn only if it has to open the value or apply options.
func (u *Use) Get(ctx context.Context) (any, error) {
	if in, ready, err := u.values.find(u, orNewer); err != nil {
		return nil, err
	} else if ready {
		return in.value, nil
	}
	if err := u.values.startTask(ctx, u); err != nil {
		return nil, err
	}
	defer u.values.endTask(u)
	return u.prepare(ctx, orNewer)
}

// Lock returns the value with exactly the call's options, and keeps the turn
// until unlock or the end of the call.
func (u *Use) Lock(ctx context.Context) (value any, unlock func(), err error) {
	if err := u.values.startTask(ctx, u); err != nil {
		return nil, nil, err
	}
	defer u.values.endTask(u)
	if value, err = u.prepare(ctx, exactly); err != nil {
		return nil, nil, err
	}
	unlock, err = u.values.keepTurn(u, &u.locks)
	return value, unlock, err
}

// prepare returns the value, open and with its options applied. It runs in a task.
func (u *Use) prepare(ctx context.Context, m match) (any, error) {
	in, ready, err := u.open(ctx, m)
	if err == nil && !ready {
		err = u.catchUp(ctx, in)
	}
	if err != nil {
		return nil, err
	}
	return in.value, nil
}

// open is [Values.find], except that it opens a value if there is none. It runs in a task.
func (u *Use) open(ctx context.Context, m match) (in *instance, ready bool, err error) {
	vs := u.values
	u.slot.exclusively(func() {
		if in, ready, err = vs.find(u, m); err != nil || in != nil {
			return
		}
		if err = vs.reserve(); err != nil {
			return
		}
		defer func() {
			if in == nil { // Open failed or panicked.
				vs.unreserve()
			}
		}()
		var value any
		if value, err = u.slot.resource.OpenValue(ctx); err == nil {
			in = &instance{slot: u.slot, value: value}
			vs.install(in)
		}
	})
	return in, ready, err
}

// find returns the slot's value if it is open, and whether its options match the call's.
func (vs *Values) find(u *Use, m match) (in *instance, ready bool, err error) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if err := u.call.mayUse(); err != nil {
		return nil, false, err
	}
	in = u.slot.instance
	return in, in != nil && vs.matches(in, u.call, m), nil
}
