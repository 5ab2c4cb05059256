package sqlsession

import (
	"errors"
	"maps"

	"github.com/flightsession/flightsession/internal/engine"
	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession/internal/conns"
	"github.com/flightsession/flightsession/session/sqlsession/internal/dialect"
)

// This file finds a call's reservation, and takes its turn. What is lost does not
// make that fail, since a rollback must get through.

// lock sets l.r, whose turn the loan then has even if lock fails.
func (l *loan) lock() error {
	adopts, err := l.startSessionIfNeeded()
	if err != nil {
		return err
	}
	var has *reservation // the one that has the transaction which the statement names
	if len(l.st.Transaction) > 0 {
		has = l.table.findTransaction(l.st.Transaction, l.who.Principal)
	}
	switch sessionless := has != nil && has.user == nil; {
	case l.st.plan.RolledBack, !l.who.inSession && len(l.st.Transaction) == 0:
		l.r = newReservation(nil)
		l.r.tryTurn()
		l.r.principal = l.who.Principal
	case !l.who.inSession, sessionless && !adopts:
		err = l.lockByID(has)
	default:
		err = l.lockOwn(has)
	}
	if err == nil {
		l.noteWants()
	}
	return err
}

// startSessionIfNeeded starts a session if the statement needs one and may have it. It
// reports whether a transaction that has no session should move to the caller's.
func (l *loan) startSessionIfNeeded() (adopts bool, err error) {
	who, r := l.who, &l.reading
	if l.StartSessions && who.keepsSession() {
		l.unanswered.noteCookie(originOf(l.ctx, who.Principal))
	}
	mayStart := l.StartSessions && !who.call.BroughtSession() || who.call.HasKey() && who.ID == ""
	if !mayStart || !l.runs() || l.purpose == toBegin || l.purpose == toEnd {
		return who.keepsSession() && l.purpose != toEnd, nil
	}
	if l.unplaced = len(l.st.Transaction) == 0; l.unplaced && r.Command == dialect.Rollback && !l.st.plan.RolledBack {
		l.st.plan.RolledBack = l.rollBackUnanswered(originOf(l.ctx, who.Principal))
	}
	if r.Leaves < dialect.Settings && (!r.Opens || !l.unplaced) {
		return false, nil
	}
	l.who, err = l.startSession(l.ctx, who)
	return true, err
}

// lockByID takes the turn of the reservation that has the statement's transaction, which is not the caller's own.
func (l *loan) lockByID(r *reservation) error {
	for r != nil {
		if err := l.awaitTurn(r); err != nil {
			return err
		}
		if r.tx != nil && r.tx.id == string(l.st.Transaction) {
			l.r = r
			break
		}
		r.yield()
		l.serveOrders(r)
		r = l.table.findTransaction(l.st.Transaction, l.who.Principal) // A session may have just adopted it.
	}
	if r == nil || r.user == nil && !l.who.mayHaveMade(r.tx.made) {
		return l.noSuchTransaction()
	}
	if r.user != nil {
		l.role = guest
		l.visit(r.tx.pass) // Using the session's pins keeps them from timing out.
	}
	if l.obey(); r.tx == nil {
		return l.noSuchTransaction()
	}
	return nil
}

// lockOwn takes the turn of the session's reservation. has is the one that has the transaction which the statement names.
func (l *loan) lockOwn(has *reservation) error {
	if err := l.awaitOwn(); err != nil {
		return err
	}
	r, who := l.r, l.who
	l.role, l.session = owner, &l.who.call
	r.principal, r.sessionID = who.Principal, who.ID
	// Only now, since a call ahead of this one may have begun or ended a transaction.
	if err := l.findSlot(has); err != nil {
		return err
	}
	l.obey()
	if !who.call.BroughtSession() {
		r.unclaimed = true
	} else if r.unclaimed && who.keepsSession() {
		l.claim()
	}
	if l.st.plan.beside != 0 && r.tx != nil && r.tx.begunBy == byFlightSQL && r.tx.pin.Number == l.st.plan.beside {
		l.aim = unnamed
	}
	switch sessionless := has != nil && has.user == nil; {
	case len(l.st.Transaction) == 0, l.isSessionsTransaction(l.st.Transaction):
	case r.rest == restLost, sessionless && l.missing: // The decision reports the loss, and this id cannot clear it.
		l.aim = outside
	case sessionless:
		return l.adopt(has)
	case !l.st.plan.outlives || r.tx == nil && !l.missing:
		return l.noSuchTransaction()
	}
	return nil
}

// claim notes that the cookie of the reservation's session has come back.
func (l *loan) claim() {
	l.r.unclaimed = false
	if l.unanswered.remove(l.r); l.r.tx != nil {
		l.table.untie(l.r.tx.id)
	}
}

// awaitOwn sets l.r to the session's reservation, or to a lost one in place of one that is missing.
func (l *loan) awaitOwn() error {
	find := func() (*reservation, error) { return l.currentReservation(l.who.call) }
	if l.who.call.HasSealedTicket() && !l.st.plan.NeedsNoState { // It must not run without the state that it was planned on.
		find = func() (*reservation, error) { return l.connectionPin.Get(l.ctx) }
	}
	for {
		r, err := find()
		if isMissing(err) {
			l.r = newReservation(new(conns.User))
			l.r.tryTurn()
			l.r.rest, l.r.whyLost = restLost, elsewhere
			return nil
		} else if err != nil {
			return err
		}
		if err := l.awaitTurn(r); err != nil {
			return err
		}
		// A call ahead of this one may have unpinned the reservation, or discarded it.
		if again, _ := find(); again == r {
			l.r = r
			return nil
		}
		r.yield()
		l.serveOrders(r)
	}
}

// currentReservation returns a session's reservation, even if another call has unpinned it since
// this one began. That loses nothing, because only a reservation that holds no state is unpinned.
func (p *Pool) currentReservation(call engine.Access) (*reservation, error) {
	r, err := p.connectionPin.Get(call)
	if errors.Is(err, fault.ErrPinEnded) {
		call.ForgetEndedPin(p.connectionPin.Name)
		return p.connectionPin.Get(call)
	}
	return r, err
}

// findSlot compares the session's pinned transaction with the reservation's. It fails if the
// call was meant for a transaction that has ended since, whatever the session has now.
func (l *loan) findSlot(has *reservation) (err error) {
	r, call, name := l.r, l.who.call, l.transactionPin.Name
	if r.tx == nil && !call.RecordedPin(name).InForce() && !call.CountedPin(name).InForce() {
		return nil
	}
	if l.slot, err = l.transactionPin.Get(call); errors.Is(err, fault.ErrPinEnded) {
		number := call.CountedPin(name).Number
		switch wasFlightSQL := r.flightPins[0] <= number && number <= r.flightPins[1]; {
		case has != nil, l.aim >= outside:
		case wasFlightSQL && !l.onlyEnds() && (l.aim == unnamed || l.st.plan.beside == number || !l.runs() && len(l.st.Transaction) == 0): // That transaction took only the statements that named it.
			l.aim = outside
		case call.HasSealedTicket():
			return err
		case len(l.st.Transaction) > 0:
			return l.noSuchTransaction()
		default:
			return pinLost("another call has ended the transaction that this one was sent in, so this one was not run")
		}
		call.ForgetEndedPin(name)
		l.slot, err = l.transactionPin.Get(call)
	}
	switch {
	case isMissing(err): // Any node can run a ticket that was planned outside the transaction.
		l.missing = !l.st.plan.Outside || r.tx != nil
		return nil
	case err != nil:
		return err
	}
	pinned := l.slot.Load()
	if r.tx != nil && r.tx != pinned { // The client has rolled it back on another replica.
		l.loseTransaction(elsewhere)
		l.forgetTransaction()
	}
	l.missing = pinned != nil && pinned.pinnedIn != r // Its reservation has been discarded.
	return nil
}

// isMissing reports whether err says that a pinned value is gone or on another
// replica, and not just that the call is out of date.
func isMissing(err error) bool {
	return errors.Is(err, session.ErrPinLost) && !errors.Is(err, fault.ErrPinEnded)
}

// adopt moves a transaction that has no session, with its connection, to the caller's session.
func (l *loan) adopt(from *reservation) error {
	if err := l.awaitTurn(from); err != nil {
		return err
	}
	giver := &loan{Pool: l.Pool, ctx: l.ctx, r: from}
	defer giver.unlock()
	giver.obey()
	switch r := l.r; {
	case from.tx == nil || !l.who.mayHaveMade(from.tx.made):
		return l.noSuchTransaction()
	case r.tx != nil:
		return errSecondTransaction
	case from.conn != nil && (r.conn != nil || len(l.sessionSettings()) > 0):
		return precondition("the transaction began before this session, and cannot see its temp objects or settings; roll it back")
	}
	if err := l.pinNewTransaction(from.tx); err != nil {
		return err
	}
	if from.conn != nil {
		l.r.conn = from.conn
		from.conn.Adopt(l.r.user)
	}
	from.tx, from.conn = nil, nil
	return nil
}

// noteWants says what the loan's connection must have.
func (l *loan) noteWants() {
	r := l.r
	l.want = conns.Request{Principal: l.who.Principal, User: r.user, Options: maps.Collect(l.who.Options())}
	switch {
	case l.role == guest: // A session's transaction keeps the session's options.
		maps.Copy(l.want.Options, r.options)
		l.want.Settings = r.carried.settings
	case l.role == owner:
		l.want.Settings = l.sessionSettings()
		if l.noteWriter(); !l.who.call.HasSealedTicket() {
			r.options = l.want.Options
		}
	case l.who.ID != "":
		l.want.Settings = decodeSettings(l.who.Data(l.settingsData()))
	}
}
