package live

import (
	"cmp"
	"fmt"
	"math/rand/v2"

	"github.com/flightsession/flightsession/internal/event"
	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/internal/record"
)

// A pin is kept in two places: in the session, where every replica sees it, and
// in the slot of the process that has the value. Either can be behind the other,
// so each use compares them. Package engine writes the session's side.

// A slotPin is the latest pin that was made on a slot.
type slotPin struct {
	record.Pin
	state     pinState
	why       fault.Reason // that a lost pin's value was removed
	step      uint64       // Values.steps, just after it was made or ended
	confirmed bool         // A check has seen the store move past it.
}

type pinState int

const (
	unpinned  pinState = iota // It was never made, or it ended with its value intact.
	pinned                    // The slot's value is the pinned one.
	unpinning                 // It is still pinned, but the session is being told that it has ended.
	lost                      // Its value is gone, and every use fails.
	abandoned                 // Its value is gone, and it has been given up.
)

func (p *slotPin) inForce() bool { return p.state == pinned || p.state == unpinning }

// isForeign reports whether the session holds a pin that this slot did not make.
// All the pins of one slot have the same Value.
func (p *slotPin) isForeign(recorded record.Pin) bool {
	return recorded.Held() && recorded.Value != p.Value
}

// worthKeeping reports whether p knows something that the next call's session may not.
func (p *slotPin) worthKeeping() bool { return p.Number > 0 && !p.confirmed }

// follow brings s's pin up to date with the session's. The caller holds vs.mu.
func (vs *Values) follow(s *slot, recorded record.Pin) (movedOn bool) {
	p := &s.pin
	if p.Number == 0 || recorded.Number < p.Number || recorded == p.Pin {
		return false
	}
	if p.state == unpinning && recorded == p.GivenUp() {
		vs.endPin(s)
	} else {
		vs.abandonPin(s)
	}
	return true
}

// abandonPin acts on a session that has given up s's pin on another replica.
// Closing the value is what rolls its work back. The caller holds vs.mu.
func (vs *Values) abandonPin(s *slot) {
	if s.pin.inForce() {
		vs.evict(s.instance, fault.PinLost)
	}
	if s.pin.state == lost {
		s.pin.state = abandoned
	}
}

// endPin ends s's pin and keeps the value. The caller holds vs.mu.
func (vs *Values) endPin(s *slot) {
	s.pin.state, s.pin.step = unpinned, vs.steps.Add(1)
	vs.pinned--
	vs.note(s, event.Unpin, "")
	vs.rest(s.instance)
}

// losePin notes that s's pinned value has been removed. The caller holds vs.mu.
func (vs *Values) losePin(s *slot, why fault.Reason) {
	s.pin.state, s.pin.why = lost, why
	vs.pinned--
	vs.note(s, event.Lose, why)
}

// checkPin returns an error if the call counts on a pinned value that is not
// the slot's. The caller holds vs.mu.
func (vs *Values) checkPin(u *Use) error {
	s, p, recorded := u.slot, &u.slot.pin, u.recordedPin()
	// An owner that began after the slot's pin last changed should know of that
	// change. If it does not, its client has missed a token, or the store has gone back.
	owner := u.call.stands(Owner)
	beganLater := owner && p.step <= u.call.firstStep.Load()
	if vs.follow(s, recorded); p.isForeign(recorded) && beganLater {
		vs.abandonPin(s)
	}
	switch {
	case p.isForeign(recorded):
		return s.pinElsewhere()
	case p.state == lost || p.state == abandoned && recorded.Held():
		return s.pinLost("was closed (" + string(p.why) + "), and its work is undone. To go on, roll back or close the session")
	case recorded.Held() && !owner && (recorded != p.Pin || !p.inForce()):
		return s.pinLost("has been released since the ticket was issued. Run the query again")
	}
	u.sessionBehind.Store(beganLater && (p.state == pinned && recorded != p.Pin || p.state == unpinned && recorded.Held()))
	return nil
}

func (u *Use) recordedPin() record.Pin {
	if u.slot.Name == "" {
		return record.Pin{}
	}
	return u.call.Session().Pin(u.slot.Name)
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

// Unrecorded returns a pin that the call's session should hold and does not, if there is one.
func (u *Use) Unrecorded() (_ record.Pin, found bool) {
	if !u.sessionBehind.Swap(false) {
		return record.Pin{}, false
	}
	return u.values.slotsPin(u.slot)
}

func (vs *Values) slotsPin(s *slot) (_ record.Pin, found bool) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if s.pin.state == unpinned {
		return s.pin.GivenUp(), true
	}
	return s.pin.Pin, s.pin.state == pinned
}

// Pinned reports whether the slot's value is pinned, and is the one that u last got.
func (u *Use) Pinned() bool { return u.values.isPinned(u) }

func (vs *Values) isPinned(u *Use) bool {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	return u.slot.pin.state == pinned && u.slot.instance == u.latest
}

// Pin pins the value that u last got, and returns what the session must now
// record. owner is u's call, or one that has the token of u's session.
func (r *Registry) Pin(u *Use, owner *Call) (record.Pin, error) {
	if owner != u.call {
		if err := r.shardOf(owner.Session().ID).share(&r.Values, u.slot.holder, owner); err != nil {
			return record.Pin{}, err
		}
	}
	return r.Values.pin(u, owner.Session().Pin(u.slot.Name))
}

// share makes sure that h, which a guest is using, is the holder of owner's
// session, so that a pinned value outlasts the guest.
func (sh *shard) share(vs *Values, h *holder, owner *Call) error {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	s, err := owner.Current()
	if err != nil {
		return err
	}
	e := sh.entryFor(s)
	if e.holder != h && (!e.admits(s) || e.holder != nil || !vs.makeShared(h)) {
		return &fault.Error{
			Class: fault.ErrPinLost, Reason: fault.PinLost,
			Detail: "the session has opened other values since this ticket's call began, so its own cannot be pinned. Run the query again",
		}
	}
	e.holder = h
	h.owner.Store(e.login)
	return nil
}

func (vs *Values) makeShared(h *holder) bool {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if !h.private || h.uses == 0 {
		return false
	}
	h.private, h.ended = false, ""
	return true
}

func (vs *Values) pin(u *Use, recorded record.Pin) (record.Pin, error) {
	vs.mu.Lock()
	defer vs.unlock()
	s, p := u.slot, &u.slot.pin
	if err := vs.checkPin(u); err != nil {
		return record.Pin{}, err
	}
	switch vs.follow(s, recorded); {
	case p.isForeign(recorded):
		return record.Pin{}, s.pinElsewhere()
	case s.instance == nil || s.instance != u.latest:
		return record.Pin{}, s.pinLost("was closed before it could be pinned")
	case p.state == pinned:
		return p.Pin, nil
	case p.state != unpinning:
		vs.pinned++
		vs.note(s, event.Pin, "")
	}
	next := record.Pin{Number: max(p.Number, recorded.Number, u.recordedPin().Number) + 1, Value: cmp.Or(p.Value, rand.Uint64()|1)}
	*p = slotPin{Pin: next, state: pinned, step: vs.steps.Add(1)}
	return next, nil
}

// Unpinnable discards u's value, since the session could not be told of its pin.
// Otherwise the value's state would last where no other replica knows of it.
func (u *Use) Unpinnable() { u.values.abandon(u) }

func (vs *Values) abandon(u *Use) {
	vs.mu.Lock()
	defer vs.unlock()
	if u.latest == nil || u.latest.removed != "" {
		return
	}
	u.discarded = u.latest
	if vs.evict(u.latest, fault.Discarded); u.slot.pin.state == lost {
		u.slot.pin.state = abandoned
	}
	vs.settle(u)
}

// BeginUnpin returns what the session must record to give up the pin that u's
// call counts on, or the zero Pin if there is none. intact says that the pinned
// value is here.
func (u *Use) BeginUnpin() (_ record.Pin, intact bool) { return u.values.beginUnpin(u) }

func (vs *Values) beginUnpin(u *Use) (_ record.Pin, intact bool) {
	vs.mu.Lock()
	defer vs.unlock()
	p, recorded := &u.slot.pin, u.recordedPin()
	err := vs.checkPin(u)
	u.sessionBehind.Store(false)
	switch {
	case err == nil && p.inForce():
		p.state = unpinning
		return p.GivenUp(), true
	// An old ticket must not give up a pin that was made after its own had ended.
	case p.state == lost && (u.call.stands(Owner) || !recorded.Held()):
		return record.Pin{Number: max(p.Number, recorded.Number)}, false
	case recorded.Held():
		return recorded.GivenUp(), false
	}
	return record.Pin{}, false
}

// FinishUnpin acts on what BeginUnpin returned, once the session has recorded it.
func (u *Use) FinishUnpin(recorded record.Pin) { u.values.finishUnpin(u.slot, recorded) }

func (vs *Values) finishUnpin(s *slot, recorded record.Pin) {
	vs.mu.Lock()
	defer vs.unlock()
	vs.follow(s, recorded)
}

// followAll brings h's pins up to date with the session as the store has it.
func (vs *Values) followAll(h *holder, stored *record.Session) {
	vs.mu.Lock()
	defer vs.unlock()
	for _, s := range h.slots {
		if s.pin.Number > 0 {
			s.pin.confirmed = vs.follow(s, stored.Pin(s.Name))
		}
	}
}
