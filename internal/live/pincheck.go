package live

import (
	"fmt"

	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/internal/record"
	"github.com/flightsession/flightsession/internal/wire"
)

// This file compares a slot's pin with the one that the session has recorded.
// The slot is behind if another replica has given the pin up. The session is
// behind if a stateless client has missed a token, if a write has failed, or if
// the store has gone back to a backup.

// isForeign reports whether the session has a pin in force that is not on this
// slot's value, nor on an earlier one that it unpinned.
func (p *slotPin) isForeign(recorded record.Pin) bool {
	return recorded.InForce() && recorded.Stamp != p.Stamp
}

// worthKeeping reports whether p may know something that the next call's session does not.
func (p *slotPin) worthKeeping() bool { return p.Number > 0 && !p.superseded }

// follow gives up s's pin if the session has moved past it, and reports whether
// it has. The caller holds vs.mu.
func (vs *Values) follow(s *slot, recorded record.Pin) (movedPast bool) {
	if p := &s.pin; p.Number == 0 || recorded.Number < p.Number || recorded == p.Pin {
		return false
	}
	vs.abandonPin(s)
	return true
}

// followAll is follow for each slot of h, with the session as the store has it.
func (vs *Values) followAll(h *holder, stored *record.Session) {
	vs.mu.Lock()
	defer vs.unlock()
	for _, s := range h.slots {
		s.pin.superseded = vs.follow(s, stored.Pin(s.Name))
	}
}

// checkPin returns an error if u's call counts on a pinned value that it cannot
// have. The caller holds vs.mu.
func (vs *Values) checkPin(u *Use) error {
	s, p, recorded, owner := u.slot, &u.slot.pin, u.recordedPin(), u.call.stands(Owner)
	// A call that began after the slot's pin was made has the session as it now is.
	if vs.follow(s, recorded); p.isForeign(recorded) && owner && p.step <= u.call.firstStep.Load() {
		vs.abandonPin(s)
	}
	hasEnded := func(pin record.Pin) bool { return pin.InForce() && (pin != p.Pin || p.state != pinned) }
	switch {
	case p.isForeign(recorded):
		return s.pinElsewhere()
	case p.state == lost || p.state == abandoned && recorded.InForce():
		return s.pinLost("was closed (" + string(p.why) + "), and that state is gone. To go on, roll back or close the session")
	case !owner && hasEnded(recorded):
		return s.pinLost("has been given up since the ticket was issued. Run the query again")
	case hasEnded(u.countsOn()):
		return s.pinLost("was given up by another call while this one was running")
	}
	return nil
}

func (u *Use) recordedPin() record.Pin { return u.call.Session().Pin(u.slot.Name) }

// countsOn returns the pin that u's call has made, or else the one that it began under.
func (u *Use) countsOn() record.Pin {
	if u.ownPin != nil {
		return *u.ownPin
	}
	if s := u.call.atStart.Load(); s != nil && s.ID == u.call.Session().ID {
		return s.Pin(u.slot.Name)
	}
	return record.Pin{}
}

// LocalPins returns the pins of s, brought up to date with what this process knows.
func (r *Registry) LocalPins(s *record.Session) wire.Map {
	if h := r.shardOf(s.ID).holderOf(s.ID); h != nil && h.hasPins.Load() {
		return r.Values.localPins(h, s)
	}
	return s.Pins
}

func (sh *shard) holderOf(id string) *holder {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if e := sh.entries[id]; e != nil {
		return e.holder
	}
	return nil
}

func (vs *Values) localPins(h *holder, s *record.Session) wire.Map {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	for _, slot := range h.slots {
		switch p, recorded := &slot.pin, s.Pin(slot.Name); {
		case p.isForeign(recorded):
		case (p.state == pinned || p.state == lost) && p.After(recorded):
			s = s.WithPin(slot.Name, p.Pin)
		case p.state == unpinned && recorded.InForce():
			s = s.WithPin(slot.Name, p.GivenUp())
		}
	}
	return s.Pins
}

// CountToken counts a token that this process is issuing for a session that has
// had pins here. The function that it returns reports whether that is still the latest.
func (r *Registry) CountToken(id string) (isLatest func() bool) {
	h := r.shardOf(id).holderOf(id)
	if h == nil || !h.hasPins.Load() {
		return nil
	}
	number := h.tokens.Add(1)
	return func() bool { return h.tokens.Load() == number }
}

func (s *slot) pinElsewhere() error {
	return s.pinLost("is in another process, or in one that has stopped. If there are several replicas, the load balancer " +
		"must keep each session on one (session affinity). To go on without it, roll back or close the session")
}

func (s *slot) pinLost(what string) error {
	return &fault.Error{
		Class: fault.ErrPinLost, Reason: fault.PinLost,
		Detail: fmt.Sprintf("the value of %s that held this session's transaction or other state %s", s.title(), what),
	}
}

// title names the slot's resource in an error.
func (s *slot) title() string {
	if s.Name == "" {
		return "a resource"
	}
	return fmt.Sprintf("resource %.64q", s.Name)
}
