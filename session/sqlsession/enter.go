package sqlsession

import (
	"context"
	"errors"

	"github.com/flightsession/flightsession/internal/engine"
	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/session"
)

// An errand is what a call comes to a seat for.
type errand struct {
	id    []byte // of the transaction that it names
	adopt bool   // If that one is lone, it moves to the call's session.
	ends  bool   // It is a COMMIT or ROLLBACK, and so means the session's transaction even with no id.
	plan  plan   // of its ticket, if it has one
}

// enter takes the turn of the call's seat, or of the seat of the transaction
// that it names. What is lost does not make it fail, since a rollback must get through.
func (p *Pool) enter(ctx context.Context, who caller, e errand) (*visit, error) {
	v := &visit{Pool: p, ctx: ctx, who: who, outside: e.plan.Outside}
	tx := p.transactions.find(e.id, who.Principal)
	lone := tx != nil && tx.seat.Load().lone
	switch {
	case !who.inSession && len(e.id) == 0:
		return v, nil
	case !who.inSession && tx == nil, lone && !who.mayHaveMade(tx.made):
		return nil, noTransaction(who)
	case !who.inSession, lone && !e.adopt:
		return v, v.enterSeatOf(tx)
	}
	if err := v.enterOwnSeat(e, tx); err != nil {
		return nil, err
	}
	var err error
	switch {
	case len(e.id) == 0, v.isSessionsTransaction(e.id):
	case v.stateMissing, lone && v.transactionMissing:
		err = v.loss()
	case lone:
		err = v.adopt(tx)
	default:
		err = noTransaction(who)
	}
	if err != nil {
		v.leave()
		return nil, err
	}
	return v, nil
}

func (v *visit) enterSeatOf(tx *transaction) error {
	for {
		s := tx.seat.Load()
		if err := v.awaitTurn(v.ctx, s); err != nil {
			return err
		}
		if s.tx == tx {
			v.seat = s
			v.strays.remove(s)
			// Using the session's pin keeps it from timing out.
			if !s.lone && v.becomeGuest(tx.pinner) {
				if pin, _ := v.pins.Get(v.guest); pin == tx.pin {
					v.pin = pin
				}
			}
			return nil
		}
		if s.yield(); s == tx.seat.Load() { // and so a session has not just adopted it
			return noTransaction(v.who)
		}
	}
}

// becomeGuest lets a visit that has no session give up the pins of its seat, in
// the name of an earlier call that had one. It reports whether that session still has the seat.
func (v *visit) becomeGuest(earlier *engine.Call) bool {
	guest, err := earlier.BeginGuest(context.WithoutCancel(v.ctx))
	if err != nil {
		return false
	}
	if s, _ := v.currentSeat(guest); s != v.seat {
		guest.End()
		return false
	}
	v.guest = guest
	return true
}

// enterOwnSeat takes the turn of the session's seat. named is the open or lost
// transaction that the errand names, if this process has it.
func (v *visit) enterOwnSeat(e errand, named *transaction) error {
	s, err := v.awaitOwnSeat(e.plan)
	if err != nil {
		return err
	}
	// Only now, since a call ahead of this one may have begun or ended a transaction.
	if err := v.findTransactionPin(s, e, named); err != nil {
		s.yield()
		return err
	}
	if s.unclaimed {
		v.strays.remove(s)
	}
	if s.unclaimed = !v.who.call.BroughtSession() || s.unclaimed && !v.who.keepsCookies(); !s.unclaimed {
		v.unanswered.remove(s)
	}
	if v.seat, v.own = s, true; !v.who.call.HasSealedTicket() {
		s.latest = v.who.State
	}
	if v.pin != nil && s.tx != nil && s.tx.pin != v.pin { // The client has rolled it back on another replica.
		v.loseTransaction(v.ctx, s, elsewhere)
		v.endTransaction(s)
	}
	if v.pin != nil && v.pin.pinned.Load() && v.pin.seat.Load() != s { // Its seat has been discarded.
		v.transactionMissing = true
	}
	return nil
}

// awaitOwnSeat returns the session's seat with its turn, or an empty one in place of one that is missing.
func (v *visit) awaitOwnSeat(planned plan) (*seat, error) {
	find := v.currentSeat
	if v.who.call.HasSealedTicket() && !planned.NeedsNoState { // It must not run without the state that it was planned on.
		find = v.seats.Get
	}
	for {
		s, err := find(v.ctx)
		if v.stateMissing = isMissing(err); v.stateMissing {
			s = newSeat()
		} else if err != nil {
			return nil, err
		}
		if err := v.awaitTurn(v.ctx, s); err != nil || v.stateMissing {
			return s, err
		}
		// A call ahead of this one may have unpinned the seat, or discarded it.
		if again, _ := find(v.ctx); again == s {
			return s, nil
		}
		s.yield()
	}
}

// currentSeat returns the session's seat, even if another call has unpinned it since
// this one began. That loses nothing, because only a seat that holds no state is unpinned.
func (p *Pool) currentSeat(ctx context.Context) (*seat, error) {
	s, err := p.seats.Get(ctx)
	if errors.Is(err, fault.ErrPinEnded) {
		engine.ForgetEndedPin(ctx, p.seats.Name)
		return p.seats.Get(ctx)
	}
	return s, err
}

// findTransactionPin sets v.pin or v.transactionMissing. It fails if the call was
// meant for a transaction that has ended since, whatever the session has now.
func (v *visit) findTransactionPin(s *seat, e errand, named *transaction) (err error) {
	if v.pin, err = v.pins.Get(v.ctx); errors.Is(err, fault.ErrPinEnded) {
		switch {
		case named != nil, v.outside:
		case len(e.id) == 0 && !e.ends && s.hadFlightTransaction(v.who.call.PinCountedOn(v.pins.Name).Number):
			v.outside = true
		case v.who.call.HasSealedTicket():
			return err
		case len(e.id) > 0:
			return noTransaction(v.who)
		default:
			return pinLost("another call has ended the transaction that this one was sent in, so this one was not run")
		}
		engine.ForgetEndedPin(v.ctx, v.pins.Name)
		v.pin, err = v.pins.Get(v.ctx)
	}
	if !isMissing(err) {
		return err
	}
	// Any node can run a ticket that was planned outside the transaction.
	v.transactionMissing = !e.plan.Outside || s.tx != nil
	return nil
}

// isMissing reports whether err says that a pinned value is gone or on another
// replica, and not just that the call is out of date.
func isMissing(err error) bool {
	return errors.Is(err, session.ErrPinLost) && !errors.Is(err, fault.ErrPinEnded)
}
