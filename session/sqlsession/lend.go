package sqlsession

import (
	"context"
	"time"

	"github.com/flightsession/flightsession/session/sqlsession/internal/sqltext"
)

// A purpose is what a connection is lent for.
type purpose int

const (
	toRun purpose = iota
	toDescribe
	toPromise   // pin now, for a ticket that will run the statement
	toConfigure // try options, so those in the session need not apply
)

// lend returns a connection that is ready for st.
func (p *Pool) lend(ctx context.Context, st Statement, why purpose) (_ *Conn, err error) {
	who, err := p.identify(ctx)
	if err != nil {
		return nil, err
	}
	c := &Conn{statement: st, purpose: why, effect: p.read(st.SQL)}
	if err := c.enterSeat(ctx, p, who); err != nil {
		return nil, err
	}
	ready := false
	defer func() { // also if a hook panics
		if !ready {
			c.abandon()
		}
	}()
	if err := c.prepare(); err != nil {
		return nil, err
	}
	c.Conn, ready = c.backend.conn, true
	return c, nil
}

// enterSeat begins the loan's visit. It starts a session if the statement needs one and may have it.
func (c *Conn) enterSeat(ctx context.Context, p *Pool, who caller) (err error) {
	if p.StartSessions && who.keepsCookies() {
		p.unanswered.noteCookie(originOf(ctx, who))
	}
	st := &c.statement
	mayStart := p.StartSessions && !who.call.BroughtSession() && (c.purpose == toRun || c.purpose == toPromise)
	if c.unplaced = mayStart && len(st.Transaction) == 0; c.unplaced && !st.plan.RolledBack && c.effect.Has(sqltext.IsRollback) {
		st.plan.RolledBack = p.rollBackUnanswered(originOf(ctx, who))
	}
	if st.plan.RolledBack && c.effect.Has(sqltext.IsRollback) { // The session may have a new transaction by now.
		c.visit = &visit{Pool: p, ctx: ctx, who: who}
		return nil
	}
	starts := mayStart && needsSession(c.effect, *st)
	if starts {
		if who, err = p.startSession(ctx, who); err != nil {
			return err
		}
	}
	c.visit, err = p.enter(ctx, who, errand{id: st.Transaction, adopt: starts || who.keepsCookies(), ends: onlyEnds(c.effect), plan: st.plan})
	return err
}

// read returns what text may do, as far as the text itself shows.
func (p *Pool) read(text string) sqltext.Effect {
	if text == "" {
		return sqltext.Effect{}
	}
	e := p.dialect.read(text)
	if p.Engine.HasState == nil && !e.Has(sqltext.OnlyControls) {
		e.Flags |= sqltext.Unseen
	}
	return e
}

// needsSession reports whether a statement is pointless unless what it leaves is kept.
func needsSession(e sqltext.Effect, st Statement) bool {
	return e.Has(sqltext.Keeps|sqltext.Sets) || e.Has(sqltext.Opens) && len(st.Transaction) == 0
}

// onlyEnds reports whether a statement is a COMMIT or ROLLBACK on its own, which
// can mean no transaction but the session's.
func onlyEnds(e sqltext.Effect) bool { return e.Has(sqltext.OnlyControls) && e.Has(sqltext.Ends) }

func mayCommit(e sqltext.Effect) bool {
	return e.Has(sqltext.Ends|sqltext.Releases) && !e.Has(sqltext.IsRollback)
}

// abandon undoes a loan that could not be made.
func (c *Conn) abandon() {
	v := c.visit
	if c.backend != nil {
		c.backend.onlyDescribed = false
		v.release(c.backend, v.seat == nil && c.backend.isPinned())
	}
	v.leave()
}

// prepare finds the connection, and does all that must come before the statement.
func (c *Conn) prepare() error {
	v, user := c.visit, c.visit.seat
	v.checkBackend()
	c.place()
	if c.effect.Has(sqltext.IsRollback) && (c.statement.plan.RolledBack || !v.outside && v.transactionLoss() != nil) {
		return c.prepareLostRollback()
	}
	if c.inside && c.purpose == toRun && mayCommit(c.effect) {
		if err := v.confirmTransaction(); err != nil {
			return err
		}
	}
	if err := v.loss(); err != nil {
		return err
	}
	if c.outside && c.effect.Has(sqltext.Opens|sqltext.Ends|sqltext.Releases|sqltext.RollsBack) {
		return errSecondTransaction
	}
	options := v.options()
	if c.outside && user.tx.started {
		if err := c.avoidTransaction(); err != nil {
			return err
		}
	}
	if err := c.findBackend(user); err != nil {
		return err
	}
	// A failed transaction takes no options, and must still be able to end.
	if c.purpose != toConfigure && (!c.backend.inTransaction || !c.effect.Has(sqltext.OnlyControls)) {
		if err := v.applyAll(c.backend, options); err != nil {
			return err
		}
	}
	if err := c.followCode(); err != nil {
		return err
	}
	if c.purpose == toRun || c.purpose == toPromise {
		if err := c.admit(user); err != nil {
			return err
		}
		if err := c.noteWrite(user); err != nil {
			return err
		}
		if err := c.pinAhead(); err != nil {
			return err
		}
	}
	c.leaveSeatIfUnneeded()
	return nil
}

// place decides whether the statement is part of its seat's transaction.
func (c *Conn) place() {
	v, s := c.visit, c.visit.seat
	if s == nil || s.tx == nil || c.statement.SQL == "" {
		return
	}
	c.inside = len(c.statement.Transaction) > 0 || !v.outside && (s.inSQL.Load() != nil || onlyEnds(c.effect))
	if c.outside = !c.inside; c.inside {
		c.transactionID = s.tx.id
	}
	// The session's other statements keep its pins from timing out.
	if c.outside && time.Since(s.tx.used) > v.transactionTimeout() {
		v.loseTransaction(v.ctx, s, v.idleTooLong())
	}
}

// avoidTransaction takes a statement that is outside its seat's transaction off
// the seat's backend, unless it needs the temp objects or settings there.
func (c *Conn) avoidTransaction() error {
	switch b, plannedClean := c.visit.seat.backend, c.statement.plan.NeedsNoState; {
	case plannedClean && b.hasState: // Neither that connection nor another would do what the client meant.
		return refusal("since the query was planned, its session has made temp objects or settings and then begun a transaction; run it again")
	case plannedClean || !b.mayHaveState():
		c.visit.leave()
	}
	return nil
}

// leaveSeatIfUnneeded lets the session's other calls go on, with other
// connections, if the seat will not have to keep this one.
func (c *Conn) leaveSeatIfUnneeded() {
	v, holds := c.visit, c.backend.isPinned()
	changes := c.effect.Has(sqltext.Controls | sqltext.Unknown | sqltext.MayKeep)
	c.pinned = v.seat != nil && (holds || c.inside || changes) || c.effect.Has(sqltext.Recalls)
	if v.seat != nil && !holds && (c.purpose != toRun || !changes) {
		v.seat.backend = nil
		v.leave()
	}
}

// prepareLostRollback lets the client roll back a transaction that is gone. It
// gets a new one to roll back, since without one the engine may report an error.
func (c *Conn) prepareLostRollback() error {
	v := c.visit
	// A ticket's planning clears the loss, because its DoGet may be unable to change the session.
	if v.seat != nil && c.purpose != toDescribe {
		if err := v.clearTransactionLoss(); err != nil {
			return err
		}
	}
	v.leave()
	c.pinned, c.inside, c.statement.plan.RolledBack = true, false, true
	if err := c.findBackend(nil); err != nil || c.purpose != toRun {
		return err
	}
	c.backend.inTransaction = true
	return chore(v.ctx, c.backend.conn, "BEGIN")
}

// findBackend takes the seat's backend if the call has its turn, or else borrows one for user.
func (c *Conn) findBackend(user *seat) (err error) {
	v := c.visit
	if v.seat != nil && v.seat.backend != nil {
		c.backend = v.seat.backend
		return nil
	}
	var lastWrite *backend
	if user != nil && user.lone {
		user = nil
	} else if user != nil {
		lastWrite = user.lastWrite.Load()
	}
	if c.backend, err = v.borrow(v.ctx, user, lastWrite); err == nil && v.seat != nil {
		v.seat.backend = c.backend
	}
	return err
}

// followCode adds the effect of the stored code that the statement reaches.
func (c *Conn) followCode() error {
	code := c.visit.dialect.code
	if code == nil {
		return nil
	}
	find := readCatalog(c.visit.ctx, c.backend.conn)
	if !c.backend.pending.Has(sqltext.Defines) { // Otherwise it sees a schema that no one else does.
		find = code.cached(find)
	}
	e, err := follow(c.effect, find)
	if err != nil && e.Has(sqltext.RollsBack) { // It may be about to leave a failed transaction.
		e.Flags, err = e.Flags|sqltext.Writes|sqltext.Unseen, nil
	}
	c.effect = e
	return err
}

// admit refuses a statement that would not do what its client means by it.
func (c *Conn) admit(user *seat) error {
	v, b, e := c.visit, c.backend, c.effect
	switch {
	case c.unplaced && !c.inside && (e.Has(sqltext.Writes) || mayCommit(e)) && v.unanswered.has(originOf(v.ctx, v.who)):
		return errUnansweredBegin
	case !v.own && needsSession(e, c.statement):
		return v.cannotKeep("makes a transaction, temp objects, locks or settings, and was not run")
	case !v.own && v.seat != nil && e.Has(sqltext.Outlasts) && !e.Has(sqltext.Hides):
		// Outside a transaction, Close would find what it leaves.
		return v.cannotKeep("may leave locks or prepared statements, and was not run")
	case c.outside && b.inTransaction && e.Has(sqltext.Writes|sqltext.Unknown|sqltext.MayKeep):
		return refusal("the statement names no transaction, and the session's connection, which it needs for " +
			"its temp objects or settings, has one open; name that transaction, or end it first")
	case e.Has(sqltext.RunsAfterRollback) && len(b.uncommitted) > 0:
		return refusal("the rollback would undo options that the statements after it need; send it on its own")
	case e.Has(sqltext.StartsWithCommit) && b.inTransaction && !v.canCommit(v.ctx, b):
		return errFailedTransaction
	case e.Has(sqltext.Recalls):
		return v.checkRecall(user, b)
	}
	return nil
}

// pinAhead pins before the statement runs. So it does not run if the pin cannot
// be stored, and a stateless session's new token goes out before any rows do.
func (c *Conn) pinAhead() error {
	v, s, e := c.visit, c.visit.seat, c.effect
	// The transaction's own pin covers whatever a rollback would undo.
	if v.own && e.Has(sqltext.MayKeep) && (!c.inside || e.Has(sqltext.Outlasts|sqltext.Ends)) {
		if err := v.pinState(); err != nil {
			return err
		}
		if c.purpose == toPromise {
			v.promise(c.statement.plan.ID)
		}
	}
	if v.own && c.purpose == toRun {
		s.endPromise(c.statement.plan.ID)
	}
	switch {
	case c.purpose != toRun:
	case c.inside && !s.tx.started:
		return v.startTransaction()
	case v.own && s.tx == nil && e.Has(sqltext.Opens):
		return v.seatSQLTransaction()
	case c.inside && e.Has(sqltext.Ends) && !e.Has(sqltext.IsRollback):
		return v.pinBeforeCommit()
	}
	return nil
}
