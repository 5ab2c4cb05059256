package sqlsession

import (
	"cmp"
	"context"
	"database/sql"
	"sync"
	"time"

	"github.com/flightsession/flightsession/session/sqlsession/internal/sqltext"
)

// A Conn is a connection on loan for one [Statement]. It is the borrower's alone
// until Close, even after the call has ended, so a handler can pass it to the
// goroutine that produces a result. Run no other SQL of the client's on it: the
// pool goes by the statement's text.
//
// Close it before the call uses the pool again, or that use may wait for it.
type Conn struct {
	*sql.Conn

	visit     *visit // with no seat if the loan needs no turn
	backend   *backend
	effect    sqltext.Effect
	statement Statement
	purpose   purpose
	pinned    bool
	// A statement is inside its seat's transaction, or outside it, or there is none.
	inside, outside bool
	transactionID   string // of the one that it is inside
	unplaced        bool   // It came with no session and no transaction, to a pool with StartSessions.
	failed          bool   // It is known to have failed.

	closing sync.Once
	closed  error
}

// Conn lends a connection on which to run st, once or many times. It has the
// call's options, and is inside the transaction that st names or that SQL has begun.
//
// While a Flight SQL transaction is open, a statement that does not name it
// runs on another connection. If the session's temp objects or settings rule
// that out, it may only read.
func (p *Pool) Conn(ctx context.Context, st Statement) (*Conn, error) { return p.lend(ctx, st, toRun) }

// Describe lends a connection on which to find the columns and parameters of
// st, without running it.
func (p *Pool) Describe(ctx context.Context, st Statement) (*Conn, error) {
	return p.lend(ctx, st, toDescribe)
}

// Exec runs st for its effect, and returns the driver's count of rows.
func (p *Pool) Exec(ctx context.Context, st Statement) (rows int64, err error) {
	c, err := p.Conn(ctx, st)
	if err != nil {
		return 0, err
	}
	defer func() { err = cmp.Or(err, c.Close()) }()
	result, err := c.ExecContext(ctx, st.SQL, st.Arguments...)
	if c.failed = err != nil; c.failed {
		return 0, err
	}
	return result.RowsAffected()
}

// Pinned reports whether the statement needs this very connection. It then
// cannot run on another node, and the session's other calls wait for Close.
func (c *Conn) Pinned() bool { return c.pinned }

// Close ends the loan, and pins or unpins the connection. Close any Rows first.
// An error means that the statement left something which the pool could not
// keep, and must reach the client. Further calls return the same.
func (c *Conn) Close() error {
	c.closing.Do(func() {
		defer c.visit.leave()
		c.Conn = nil // It may be another session's from now on.
		b := c.backend
		b.onlyDescribed = c.purpose == toDescribe && c.visit.ctx.Err() == nil
		switch {
		case c.purpose == toRun && c.statement.SQL == "":
			b.used = true
			c.visit.release(b, false)
		case c.purpose == toRun:
			if c.inside {
				c.visit.seat.tx.used = time.Now()
			}
			c.closed = c.visit.settle(c.effect, b, c.failed)
		case c.effect.Has(sqltext.ActsWhenPrepared):
			b.used, b.history = true, b.history|sqltext.Unseen
			c.visit.release(b, !b.isPinned())
		default:
			c.visit.release(b, false)
		}
	})
	return c.closed
}
