package sqlsession

import (
	"context"
	"errors"
	"maps"

	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession/internal/sqltext"
)

// A visit is one call's hold on the turn of a seat.
type visit struct {
	*Pool
	ctx  context.Context
	who  caller
	seat *seat // nil if the call has neither a session nor a transaction
	// own means that the seat is that of the call's session, so the call can pin and unpin.
	own bool
	pin *transactionPin // nil if the call has none, or the pinned one is missing

	stateMissing, transactionMissing bool // the session has that pin, and this process lacks its value
}

// enter takes the turn of the call's seat, or of the seat of the transaction
// that it names. With adopt, a lone transaction moves to the call's session.
// What is lost does not make it fail, since a rollback must get through.
func (p *Pool) enter(ctx context.Context, who caller, id []byte, adopt bool) (*visit, error) {
	v := &visit{Pool: p, ctx: ctx, who: who}
	tx := p.transactions.find(id, who.Principal)
	lone := tx != nil && tx.seat.Load().lone
	switch {
	case !who.inSession && len(id) == 0:
		return v, nil
	case !who.inSession && tx == nil, lone && !who.mayHaveMade(tx.made):
		return nil, noTransaction(who)
	case !who.inSession, lone && !adopt:
		return v, v.enterSeatOf(tx)
	}
	if err := v.enterOwnSeat(); err != nil {
		return nil, err
	}
	var err error
	switch {
	case len(id) == 0, tx != nil && v.seat.tx == tx, v.transactionMissing, v.stateMissing:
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
			return nil
		}
		if s.yield(); s == tx.seat.Load() { // and so a session has not just adopted it
			return noTransaction(v.who)
		}
	}
}

func (v *visit) enterOwnSeat() error {
	s, err := v.seats.Get(v.ctx)
	if v.stateMissing = v.isMissing(err); v.stateMissing {
		s = newSeat()
	} else if err != nil {
		return err
	}
	if err := v.awaitTurn(v.ctx, s); err != nil {
		return err
	}
	// Only now, since a call ahead of this one may have begun or ended a transaction.
	v.pin, err = v.pins.Get(v.ctx)
	if v.transactionMissing = v.isMissing(err); err != nil && !v.transactionMissing {
		s.yield()
		return err
	}
	if s.unclaimed {
		v.strays.remove(s)
	}
	s.unclaimed = !v.who.call.BroughtSession() || s.unclaimed && !v.who.keepsCookies()
	if v.seat, v.own = s, true; !v.who.call.HasSealedTicket() {
		s.latest = v.who.State
	}
	if s.tx != nil && err == nil && s.tx.pin != v.pin { // The client has rolled it back on another replica.
		v.loseTransaction(v.ctx, s, elsewhere)
		v.endTransaction(s)
	}
	if err == nil && v.pin.pinned.Load() && v.pin.seat.Load() != s { // Its seat has been discarded.
		v.transactionMissing = true
	}
	return nil
}

// isMissing reports whether err is the loss of a pinned value. A sealed ticket
// may only be out of date, so it gets the error as it is.
func (v *visit) isMissing(err error) bool {
	return errors.Is(err, session.ErrPinLost) && !v.who.call.HasSealedTicket()
}

// options returns those that the call's statement must run with.
func (v *visit) options() map[string]session.Value {
	options := maps.Collect(v.who.Options())
	if v.seat != nil && !v.own { // A session's transaction keeps the session's options.
		maps.Insert(options, v.seat.latest.Options())
	}
	return options
}

// checkBackend finds out whether the seat's pinned backend has died.
func (v *visit) checkBackend() {
	if s := v.seat; s != nil && s.backend != nil && !s.backend.isAlive(v.ctx) {
		v.lose(v.ctx, s, brokenConnection)
	}
}

const brokenConnection = "the database connection broke"

// transactionLoss returns an error if the client believes in a transaction that is gone.
func (v *visit) transactionLoss() error {
	switch {
	case v.seat != nil && v.seat.tx != nil && v.seat.tx.lost != "":
		return transactionLost(v.seat.tx.lost)
	case v.transactionMissing:
		return transactionLost(elsewhere)
	}
	return nil
}

// loss returns an error if the client believes in anything that is gone.
func (v *visit) loss() error {
	switch {
	case v.stateMissing:
		return stateLost(elsewhere)
	case v.seat != nil && v.seat.lost != "":
		return stateLost(v.seat.lost)
	}
	return v.transactionLoss()
}

// clearTransactionLoss is the rollback of a lost transaction. If another
// replica has the transaction, that one rolls it back when it finds the pin gone.
func (v *visit) clearTransactionLoss() error {
	if v.own {
		if err := v.pins.Unpin(v.ctx); err != nil {
			return err
		}
	}
	if v.pin != nil {
		v.pin.pinned.Store(false)
	}
	if v.seat.tx != nil {
		v.loseTransaction(v.ctx, v.seat, elsewhere)
		v.endTransaction(v.seat)
	}
	v.transactionMissing = false
	return nil
}

// pinState records in the session that its seat holds state, or is about to.
func (v *visit) pinState() error {
	if v.seat.pinned {
		return nil
	}
	err := v.seats.Pin(v.ctx)
	v.seat.pinned = err == nil
	return err
}

// pinBeforeCommit pins for the state that the open transaction may have made,
// so that a failure to pin cannot follow its commit.
func (v *visit) pinBeforeCommit() error {
	if b := v.seat.backend; v.own && b.inTransaction && b.pending.Has(sqltext.MayKeep) {
		return v.pinState()
	}
	return nil
}

// leave gives up the pins and the backend that the seat no longer needs, and
// then its turn. If a pin cannot be given up now, the next call tries again.
func (v *visit) leave() {
	s := v.seat
	if s == nil {
		return
	}
	v.giveBack(s)
	if v.own && v.pin != nil {
		if s.tx == nil && !v.transactionMissing && v.pin.pinned.Load() && v.pins.Unpin(v.ctx) == nil {
			v.pin.pinned.Store(false)
		} else if s.tx != nil && s.tx.lost != "" {
			v.pins.Discard(v.ctx)
		}
	}
	if v.own && s.pinned && s.backend == nil && s.promised == 0 && s.lost == "" {
		s.pinned = v.seats.Unpin(v.ctx) != nil
	}
	if s.backend != nil && (s.lone || s.unclaimed) {
		v.leaveStray(s)
	}
	discard := v.own && s.lost != ""
	if s.yield(); discard {
		v.seats.Discard(v.ctx) // so that the loss shows in events, and Drain does not wait for it
	}
	v.seat, v.own = nil, false
}
