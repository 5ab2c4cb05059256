package sqlsession

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/flightsession/flightsession/internal/engine"
	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/session/sqlsession/internal/conns"
	"github.com/flightsession/flightsession/session/sqlsession/internal/dialect"
)

// A loan is one call's hold on the turn of a reservation. Every loan takes the same steps:
//
//	lock      find the reservation, wait for its turn, and see what it has    find.go
//	decide    choose where the statement runs, by its text and its stored code  decide.go
//	carryOut  get a connection, give it the options, and pin                    this file
//	run       run the statement                                                 run.go
//	observe   ask the connection what it holds, and pin that                    run.go
//	unlock    give up what is no longer needed, and yield the turn              this file and pins.go
type loan struct {
	*Pool
	ctx context.Context
	who caller
	st  Statement
	request
	action

	r    *reservation // It changes if the statement runs apart.
	role role
	want conns.Request

	// session is a call in r's session: the owner's own, or one that a pass has begun, which endVisit ends.
	session  *engine.Access
	endVisit func()
	slot     *transactionSlot // nil if the session has never had a transaction, or its pinned one is missing
	// missing means that the session has a transaction pinned, and that r does not have it.
	missing bool
	// unplaced means that the call came with no session and no transaction, to a pool with StartSessions.
	unplaced bool

	madeState    func() bool     // nil unless the statement has no text to show whether it makes state
	stopSpooling func()          // nil until it has a connection; see spoolWhileSlow
	releaseGuard func(keep bool) // nil unless a savepoint protects the transaction from this statement
}

// lend returns a loan that is ready for st. The caller must finish it.
func (p *Pool) lend(ctx context.Context, st Statement, why purpose) (*loan, error) {
	l, err := p.newLoan(ctx, st, why)
	if err != nil {
		return nil, err
	}
	return l, l.setUp()
}

func (p *Pool) newLoan(ctx context.Context, st Statement, why purpose) (*loan, error) {
	who, err := p.identify(ctx)
	if err != nil {
		return nil, err
	}
	l := &loan{Pool: p, ctx: ctx, who: who, st: st, request: request{purpose: why, aim: st.aim()}}
	l.reading = p.dialect.Read(st.SQL)
	return l, nil
}

// setUp takes the steps that come before the statement. If it fails, the loan is over.
func (l *loan) setUp() (err error) {
	defer func() {
		if err != nil && l.r != nil {
			l.unlock()
		}
	}()
	if err := l.lock(); err != nil {
		return err
	}
	if err := l.check(); err != nil {
		return err
	}
	// The text alone may be enough for a refusal, which then need not wait for the catalog.
	l.action = decide(l.situation(), &l.request)
	if l.refusal == 0 && l.runs() && len(l.reading.Names) > 0 {
		if err := l.conns.Follow(l.ctx, &l.reading, l.st.SQL, l.st.Arguments, &l.want, l.r.conn); err != nil {
			return err
		}
		l.action = decide(l.situation(), &l.request)
	}
	if l.refusal != 0 {
		return l.explain(l.refusal)
	}
	l.purpose = l.resolved()
	if l.place == clearLoss && l.runs() && !l.st.plan.RolledBack {
		if err := l.clearTransactionLoss(); err != nil {
			return err
		}
	}
	return l.carryOut()
}

// check brings the reservation up to date with its connection, before a decision.
func (l *loan) check() error {
	r := l.r
	if r.conn != nil && l.purpose != toPlan && !r.conn.IsAlive(l.ctx) {
		l.loseConnection(brokenConnection)
	}
	if !l.reading.Commits || !l.joins(l.situation()) || l.purpose == toDescribe || l.purpose == toPlan || r.tx == nil || r.tx.state == lost {
		return nil
	}
	if l.reading.CommitsFirst && r.tx.state == open && !r.conn.CanCommit(l.ctx) {
		r.tx.state = failed
	}
	return l.confirmTransaction()
}

// situation returns what a decision depends on.
func (l *loan) situation() situation {
	r := l.r
	s := situation{
		role: l.role, rest: r.rest, mayHold: r.conn != nil && r.conn.MayHold(), dedicated: l.conns.Dedicated,
		carries:    l.CarrySettings && l.purpose != toPlan && !l.who.call.HasSealedTicket(),
		unanswered: l.unplaced && l.unanswered.has(originOf(l.ctx, l.who.Principal)),
		newOptions: l.reading.RunsAfterRollback && r.conn != nil && r.conn.NeedsOptions(l.want.Options),
	}
	if r.tx != nil {
		s.tx, s.begunBy, s.unrunWrite = r.tx.state, r.tx.begunBy, len(r.tx.unrun) > 0 && !r.tx.unrun[l.st.plan.once]
	}
	if l.missing || l.st.plan.RolledBack {
		s.tx = lost
	}
	return s
}

// carryOut acts on the decision, up to the statement itself.
func (l *loan) carryOut() error {
	if l.needsConnection() {
		if l.place == apart || l.place == clearLoss {
			l.stepAside()
		}
		if err := l.connect(); err != nil {
			return err
		}
	}
	// Neither a statement from outside the transaction, nor the server's own SQL, may fail it.
	if l.place == beside && l.purpose == toRun || l.purpose == toDescribe && (l.place == beside || l.st.SQL == "") {
		l.releaseGuard = l.r.conn.Guard(l.ctx)
	}
	if !l.runs() {
		return nil
	}
	if err := l.noteWrite(); err != nil {
		return err
	}
	if err := l.pinAhead(); err != nil || l.purpose != toRun {
		return err
	}
	switch r := l.r; {
	case l.place == clearLoss: // Without a transaction to roll back, the engine may report an error.
		return r.conn.Begin(l.ctx)
	case l.place == inside && r.tx.state == pending:
		if err := r.conn.Begin(l.ctx); err != nil {
			return err
		}
		r.tx.state, r.tx.used = open, time.Now()
	}
	return nil
}

func (l *loan) needsConnection() bool {
	return l.purpose == toRun || !l.runs() || l.purpose == toEnd && l.place == inside && l.r.tx.isBegun()
}

// stepAside moves the loan to a reservation of its own, so that the session's other calls go on.
func (l *loan) stepAside() {
	own := newReservation(nil)
	own.tryTurn()
	own.principal, own.sessionID = l.r.principal, l.r.sessionID
	l.unlock()
	l.r, l.role, l.session, l.slot, l.missing = own, stranger, nil, nil, false
}

// connect gives the reservation a connection, and that the call's options and settings.
func (l *loan) connect() (err error) {
	r := l.r
	if r.work != nil {
		l.who.call.Join(r.work)
	} else if l.want.User == nil {
		p := l.Pool
		r.work = l.who.call.BeginWork(func(why fault.Reason) { p.end(r, whyEnded(why)) })
	}
	if l.runs() {
		l.spoolOwnResults()
	}
	recalls := l.purpose == toRun && l.reading.Recalls != dialect.NoRecall && (!l.conns.Dedicated || l.want.User == nil)
	if r.conn == nil {
		l.want.Sets = l.reading.Sets
		if r.conn, err = l.conns.Acquire(l.ctx, &l.want); err != nil {
			return err
		}
	}
	l.publish(true)
	l.stopSpooling = l.spoolWhileSlow()
	// A statement that only controls the transaction needs no options, and must get through whatever they are.
	if r.conn.Transaction == conns.Idle || !l.reading.OnlyControls() {
		refused := r.conn.Configure(l.ctx, l.want.Options, l.want.Settings)
		if err := refused[""]; err != nil {
			return precondition("the settings that this session made earlier cannot be made again: %v. Close the session to go on without them", err)
		}
		if len(refused) > 0 && l.purpose != toConfigure { // A client must be able to replace an option that no longer applies.
			name := slices.Min(slices.Collect(maps.Keys(refused)))
			return l.who.call.CannotApply(name, refused[name])
		}
	}
	if recalls && !r.conn.CanRecall(l.ctx, l.reading.Recalls) {
		if l.want.User == nil && r.tx == nil {
			return l.cannotKeep("asks about an earlier write, and was not run")
		}
		return precondition("the statement asks about an earlier write, and the session has no connection that remembers it; " +
			"put both in a transaction, or use RETURNING")
	}
	return nil
}

// unlock ends the loan. It gives up the connection and the pins that the reservation no longer needs.
func (l *loan) unlock() {
	r := l.r
	defer l.serveOrders(r) // One may have come too late for this turn.
	defer r.yield()
	if l.stopSpooling != nil {
		l.stopSpooling()
		l.stopSpooling = nil
	}
	l.obey()
	l.tidy()
	l.releasePins()
	l.publish(false)
	l.setTimer()
}
