package sqlsession

import (
	"cmp"
	"context"

	"github.com/flightsession/flightsession/session/sqlsession/internal/sqltext"
)

// release lets go of a backend that has nothing new in it, or with drop closes it.
func (v *visit) release(b *backend, drop bool) {
	switch {
	case drop:
		if v.seat != nil {
			v.seat.backend = nil
		}
		v.drop(v.ctx, b)
	case v.seat == nil:
		v.backends.put(b)
	}
}

// settle finds what SQL with that effect has left in b, and has the session
// keep it. What cannot be kept is rolled back or closed, with an error.
// failed means that the SQL is known to have failed.
func (v *visit) settle(e sqltext.Effect, b *backend, failed bool) error {
	s := v.seat
	if e.Has(sqltext.Discards) && !b.inTransaction {
		v.release(b, true)
		return nil
	}
	wasOpen, undone := b.inTransaction, false
	if v.Engine.InTransaction == nil && mayLeaveNoTransaction(e, wasOpen, failed) {
		var err error
		if undone, err = rollBackIfOpen(v.ctx, b, failed); err != nil {
			return v.settleBroken(e, b, err)
		}
		e.Flags = e.Flags&^sqltext.Opens | sqltext.Ends
	}
	if err := v.observe(v.ctx, b, e); err != nil {
		return v.settleBroken(e, b, err)
	}
	if s != nil && s.tx != nil && !b.inTransaction {
		switch {
		case wasOpen && undone && !e.Has(sqltext.IsRollback):
			s.tx.markLost("the statement that was to end it failed")
		case wasOpen && !e.Has(sqltext.Ends|sqltext.Releases):
			s.tx.markLost("the database rolled it back when a statement failed")
		case wasOpen || s.inSQL.Load() != nil:
			v.endTransaction(s)
		}
	}
	if b.inTransaction && (!wasOpen || s == nil) {
		return v.keepTransaction(b)
	}
	if !b.inTransaction && b.hasState && (s == nil || !s.pinned) {
		return v.keepState(e, b)
	}
	v.release(b, false)
	return nil
}

// mayLeaveNoTransaction reports whether SQL with that effect may have ended a transaction, or failed to begin one.
func mayLeaveNoTransaction(e sqltext.Effect, wasOpen, failed bool) bool {
	if e.Has(sqltext.Opens) {
		return failed && (!wasOpen || e.Has(sqltext.Ends))
	}
	return e.Has(sqltext.Ends)
}

// rollBackIfOpen makes sure that b has no transaction, on an engine that cannot be asked:
// a COMMIT or ROLLBACK that fails may leave one open. It reports whether there seems to have been one.
func rollBackIfOpen(ctx context.Context, b *backend, failed bool) (undone bool, err error) {
	switch {
	case chore(ctx, b.conn, "ROLLBACK") == nil:
		// Some engines accept a ROLLBACK with no transaction. Those accept a second one too.
		return failed || chore(ctx, b.conn, "ROLLBACK") != nil, nil
	case failed: // Either there is none, or it cannot be ended.
		return false, cmp.Or(chore(ctx, b.conn, "BEGIN"), chore(ctx, b.conn, "ROLLBACK"))
	}
	return false, nil
}

// settleBroken closes a backend that would not say what it holds.
func (v *visit) settleBroken(e sqltext.Effect, b *backend, cause error) error {
	if v.ctx.Err() == nil {
		v.log(v.ctx, "closing a connection whose state is unknown", cause)
	}
	if v.seat == nil {
		v.drop(v.ctx, b)
		return nil
	}
	b.hasState = b.hasState || e.Has(sqltext.MayKeep) && !b.inTransaction
	if v.lose(v.ctx, v.seat, brokenConnection); v.seat.inSQL.Load() != nil {
		v.seat.tx.markLost(brokenConnection)
	}
	return v.loss()
}

// keepTransaction deals with a transaction that SQL has just begun.
func (v *visit) keepTransaction(b *backend) (err error) {
	switch {
	case !v.own:
		err = v.cannotKeep("left a transaction open, which was rolled back")
	case v.seat.tx == nil:
		err = v.seatSQLTransaction()
	}
	if err == nil {
		v.seat.tx.started = true
	} else if v.own && v.seat.pinned && chore(v.ctx, b.conn, "ROLLBACK") == nil {
		b.inTransaction = false
	} else if v.own {
		v.lose(v.ctx, v.seat, brokenConnection)
	} else {
		v.release(b, true)
	}
	return err
}

// keepState deals with state that the session has no pin for.
func (v *visit) keepState(e sqltext.Effect, b *backend) (err error) {
	switch {
	case v.own:
		if err = v.pinState(); err == nil {
			return nil
		}
	case e.Has(sqltext.OnlyControls), v.Engine.HasState == nil:
		// An error would say that the commit had failed, or would follow every statement.
	case b.history.Has(sqltext.Hides) && v.askForState(v.ctx, b) == nil && !b.hasState:
		// It only might have left something.
	default:
		err = v.cannotKeep("ran, and left temp objects, locks or settings, which are now gone")
	}
	v.release(b, true)
	return err
}

// cannotKeep explains why a call cannot keep what its statement makes.
func (v *visit) cannotKeep(what string) error {
	if v.who.keepsCookies() {
		return refusal("the statement %s: while the session has a transaction open, such a statement must name it", what)
	}
	return refusal("the statement %s. That needs a session, and %s", what, noCookie)
}
