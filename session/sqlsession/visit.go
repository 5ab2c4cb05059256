package sqlsession

import (
	"context"
	"maps"

	"github.com/flightsession/flightsession/internal/engine"
	"github.com/flightsession/flightsession/session"
)

// A visit is one call's hold on the turn of a seat.
type visit struct {
	*Pool
	ctx  context.Context
	who  caller
	seat *seat // nil if the call has neither a session nor a transaction
	// own means that the seat is that of the call's session, so the call can pin and unpin.
	own bool
	// guest, for a call that has no session and uses the seat of one, is a call in that session.
	guest *engine.Call
	pin   *transactionPin // nil if the call has none, or the pinned one is missing

	// outside means that the call's statement was sent outside any transaction, and must join none.
	outside bool
	// These mean that the session has that pin, and that its value is gone or on another
	// replica. Neither is set for a call that only began under a pin which has since ended.
	stateMissing, transactionMissing bool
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

// leave gives up the pins and the backend that the seat no longer needs, and then its turn.
func (v *visit) leave() {
	s := v.seat
	if s == nil {
		return
	}
	var inSession context.Context
	if v.own {
		inSession = v.ctx
	} else if v.guest != nil {
		inSession = v.guest
		defer v.guest.End()
	}
	if v.giveBack(s); inSession != nil {
		v.releasePins(inSession)
	}
	if s.backend != nil && (s.lone || s.unclaimed) {
		v.leaveStray(s)
	}
	discard := inSession != nil && s.lost != ""
	if s.yield(); discard {
		v.seats.Discard(inSession) // so that the loss shows in events, and Drain does not wait for it
	}
	v.seat, v.own, v.guest = nil, false, nil
}
