package sqlsession

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/flightsession/flightsession/internal/engine"
	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/internal/record"
	"github.com/flightsession/flightsession/session/sqlsession/internal/conns"
	"github.com/flightsession/flightsession/session/sqlsession/internal/dialect"
	"github.com/flightsession/flightsession/session/sqlsession/internal/spool"
)

// A reservation is what one session has of the pool in this process. A transaction with
// no session has one too, and so has a statement that runs apart from both. Every
// connection that is not idle belongs to a reservation.
type reservation struct {
	// These never change.
	turn chan struct{} // full while a loan has the reservation
	user *conns.User   // nil unless it is a session's

	// These are safe without the turn.
	waiting  atomic.Int32            // calls that want the turn
	running  atomic.Pointer[running] // the statement that has the turn
	prepared atomic.Bool             // A statement has been prepared in its transaction, which has no session.
	mu       sync.Mutex
	orders   []func(*loan) // what the next holder of the turn must do first

	// The rest need the turn.
	principal, sessionID string
	conn                 *conns.Conn
	tx                   *transaction // the open one, or one that is lost and not yet rolled back
	rest                 restState
	whyLost              string
	timer                *time.Timer  // for the next timeout
	work                 *engine.Work // set while it has a connection and no session

	promises map[string]time.Time // by id, the tickets that need the state pinned, and until when
	pinned   bool                 // The session records the pin on its state.
	pass     engine.Pass          // to the session, for a timeout that must give up a pin
	options  conns.Options        // the session's, for a guest
	carried  carriedSettings      // the latest that this process has stored
	// unclaimed means that the call which made it had started the session, and none has come back with that.
	unclaimed bool
	// flightPins are the first and last pin numbers of the latest run of transactions that Flight SQL began.
	flightPins [2]uint64
}

// A txState is the state of a reservation's transaction.
type txState uint8

const (
	noTransaction txState = iota
	pending               // The client has begun it, and the database has not had its BEGIN.
	open
	failed // A statement has failed, so it can only roll back.
	lost   // It was rolled back without its client's leave.
)

// A restState is the state of all that a connection holds outside its transaction.
type restState uint8

const (
	clean    restState = iota
	held               // The session would miss the connection. [conns.Conn.Holds] says why.
	restLost           // That connection is gone.
)

// A beginner is the way in which a transaction began.
type beginner uint8

const (
	byFlightSQL beginner = iota
	bySQL
)

// A transaction is one that Flight SQL or plain SQL has begun. It needs its reservation's turn.
type transaction struct {
	id      string
	made    time.Time
	begunBy beginner
	origin  origin // of the call that began it
	state   txState
	whyLost string
	used    time.Time // when its last statement ended

	pinnedIn *reservation // nil until its session has pinned it
	pin      record.Pin
	pass     engine.Pass // to its session, under the login that began it

	unrun dialect.Set[string] // the tickets of its writes that have not run to their end
}

// A running is what other calls may know of the statement that has a reservation's turn.
type running struct {
	cancel      context.CancelCauseFunc
	pipe        *spool.Pipe // nil unless its result is streaming
	transaction string      // the id of the one that it is inside
	user        *conns.User
	origin      origin
	conn        *conns.Conn // only for comparing
	done        chan struct{}
}

// isFor reports whether the statement is that of the client which makes a request.
func (s *running) isFor(want *conns.Request, from origin) bool {
	return s.user == want.User && (s.user != nil || s.origin == from)
}

func newReservation(user *conns.User) *reservation {
	return &reservation{turn: make(chan struct{}, 1), user: user}
}

func (r *reservation) tryTurn() bool {
	select {
	case r.turn <- struct{}{}:
		return true
	default:
		return false
	}
}

func (r *reservation) yield() { <-r.turn }

var errRolledBack = pinLost("the query's transaction was rolled back before its rows were read")

// awaitTurn waits for the calls ahead of this one. A result that is streaming
// goes to the spool, unless this call is about to roll its transaction back.
func (l *loan) awaitTurn(r *reservation) error {
	if r.tryTurn() {
		return nil
	}
	r.waiting.Add(1)
	defer r.waiting.Add(-1)
	if now := r.running.Load(); now != nil && now.pipe != nil {
		rollsBack := l.reading.Command == dialect.Rollback && l.purpose != toDescribe && now.transaction != ""
		if rollsBack && (string(l.st.Transaction) == now.transaction || len(l.st.Transaction) == 0 && l.aim < outside) {
			now.cancel(errRolledBack)
		}
		now.pipe.Hurry(spool.Needed)
	}
	timeout := time.NewTimer(l.maxWait())
	defer timeout.Stop()
	select {
	case r.turn <- struct{}{}:
		return nil
	case <-l.ctx.Done():
		return fault.OfContext(l.ctx)
	case <-timeout.C:
		return fault.OverLimit(fault.Cap, "another call has kept the pinned connection busy for %v; finish reading its result, or cancel it", l.maxWait())
	}
}

// order has f run in r's turn, before any other statement: at once if the turn is free.
func (p *Pool) order(r *reservation, f func(*loan)) {
	r.mu.Lock()
	r.orders = append(r.orders, f)
	r.mu.Unlock()
	p.serveOrders(r)
}

// serveOrders carries out r's orders, unless someone has its turn, who then does so.
func (p *Pool) serveOrders(r *reservation) {
	r.mu.Lock()
	ordered := len(r.orders) > 0
	r.mu.Unlock()
	if ordered && r.tryTurn() {
		(&loan{Pool: p, ctx: context.Background(), r: r}).unlock()
	}
}

// obey carries out the orders of a reservation whose turn l has, and applies its timeouts.
func (l *loan) obey() {
	r := l.r
	r.mu.Lock()
	orders := r.orders
	r.orders = nil
	r.mu.Unlock()
	for _, f := range orders {
		f(l)
	}
	if r.conn != nil && r.tx != nil && r.tx.isBegun() && l.hasTimedOut(r.tx) {
		l.loseTransaction("it was idle for " + l.transactionTimeout().String())
	}
	for id, until := range r.promises {
		if !time.Now().Before(until) {
			delete(r.promises, id)
		}
	}
}

func (p *Pool) hasTimedOut(tx *transaction) bool {
	return time.Since(tx.used) >= p.transactionTimeout()
}

// setTimer has r's next timeout wake it.
func (l *loan) setTimer() {
	r, next := l.r, time.Time{}
	if r.conn != nil && r.tx != nil && r.tx.isBegun() {
		next = r.tx.used.Add(l.transactionTimeout())
	}
	for _, until := range r.promises {
		if next.IsZero() || until.Before(next) {
			next = until
		}
	}
	switch p := l.Pool; {
	case r.timer != nil && next.IsZero():
		r.timer.Stop()
	case r.timer != nil:
		r.timer.Reset(time.Until(next))
	case !next.IsZero():
		r.timer = time.AfterFunc(time.Until(next), func() { p.order(r, func(*loan) {}) })
	}
}

// end stops r's statement, and closes its connection. Its client is told why.
func (p *Pool) end(r *reservation, why string) {
	p.order(r, func(l *loan) { l.loseConnection(why) })
	if now := r.running.Load(); now != nil {
		now.cancel(pinLost("the statement was stopped, because %s", why))
	}
}

func (tx *transaction) isBegun() bool { return tx.state == open || tx.state == failed }

func (tx *transaction) markLost(why string) {
	if tx.state != lost {
		tx.state, tx.whyLost = lost, why
	}
}

// loseConnection closes the reservation's connection, and notes the loss of all that was in it.
func (l *loan) loseConnection(why string) {
	r := l.r
	if r.conn == nil {
		return
	}
	if r.rest == held {
		r.rest, r.whyLost = restLost, why
	}
	if r.tx != nil && r.tx.isBegun() {
		r.tx.markLost(why)
	}
	c := r.conn
	r.conn = nil
	c.Close(l.ctx)
}

var rollback = dialect.Unknown.Read("ROLLBACK")

// loseTransaction rolls back the reservation's transaction without its client's leave.
// The session keeps its other state.
func (l *loan) loseTransaction(why string) {
	if c := l.r.conn; c != nil && c.Transaction != conns.Idle {
		err := conns.ErrBroken
		if l.r.rest == held && c.Exec(l.ctx, "ROLLBACK") == nil {
			_, err = c.Observe(l.ctx, &rollback, conns.Succeeded)
		}
		if err != nil {
			l.loseConnection(why)
		}
	}
	l.r.tx.markLost(why)
}

// forgetTransaction ends the reservation's transaction, which the database no longer has.
func (l *loan) forgetTransaction() {
	if tx := l.r.tx; tx != nil {
		l.table.removeTransaction(tx.id)
		l.unanswered.remove(l.r)
		l.r.tx = nil
	}
}

// tidy derives the state of the rest from the connection, and gives back one that holds nothing.
func (l *loan) tidy() {
	r := l.r
	if r.tx != nil && r.tx.state == pending && r.tx.begunBy == bySQL { // Its BEGIN did not run.
		l.forgetTransaction()
	}
	switch c := r.conn; {
	case r.rest == restLost:
	case c == nil:
		r.rest = clean
	case c.Holds() != conns.Nothing && r.user != nil:
		r.rest = held
	case c.Transaction == conns.Idle:
		if r.rest, r.conn = clean, nil; c.Holds() == conns.Nothing {
			c.Release(l.ctx)
		} else {
			c.Close(l.ctx)
		}
	}
	if r.work != nil && r.conn == nil {
		r.work.Finish()
		r.work = nil
	}
}
