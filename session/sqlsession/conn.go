package sqlsession

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"github.com/flightsession/flightsession/session/sqlsession/internal/conns"
	"github.com/flightsession/flightsession/session/sqlsession/internal/dialect"
)

// Exec runs st for its effect, and returns the driver's count of rows.
func (p *Pool) Exec(ctx context.Context, st Statement) (rows int64, err error) {
	l, err := p.lend(ctx, st, toRun)
	if err != nil {
		return 0, err
	}
	err = l.run(nil, func(ctx context.Context, conn *sql.Conn) error {
		result, err := conn.ExecContext(ctx, st.SQL, st.Arguments...)
		if err == nil {
			rows, err = result.RowsAffected()
		}
		return err
	})
	return rows, err
}

// Write lends f a connection for a write that has no SQL of the client's, such as a
// bulk ingestion. It is inside the transaction with that id, or with none, inside
// the session's if it has one. Afterwards the pool asks what the connection holds,
// so f may make a temp table. f must not begin or end a transaction, or keep conn.
//
// ADBC names no transaction in an ingestion. So Write refuses a call that has none, if its
// network connection has begun one with no cookie: the write would outlast that one's rollback.
func (p *Pool) Write(ctx context.Context, transaction []byte, f func(ctx context.Context, conn *sql.Conn) error) error {
	l, err := p.newLoan(ctx, Statement{Transaction: transaction, plan: plan{follows: true}}, toRun)
	if err != nil {
		return err
	}
	if len(transaction) == 0 && !l.who.call.RecordedPin(p.transactionPin.Name).InForce() && p.table.hasCookieless(originOf(ctx, l.who.Principal)) {
		return precondition("nothing was written, because the request names no transaction, and would be outside the one that its "+
			"network connection has begun with no session cookie. Turn autocommit on, or %s", turnCookiesOn)
	}
	l.reading = dialect.Reading{Effect: dialect.Writes, Leaves: dialect.Traces, Defines: dialect.Tables, Evaluates: true}
	if err := l.setUp(); err != nil {
		return err
	}
	if l.role != owner && l.place == inside {
		l.madeState = l.r.conn.WatchWrite(ctx)
	}
	return l.run(nil, f)
}

// A Conn is a connection on loan for one [Statement]. It is the borrower's alone
// until Close, even after the call has ended. Run no other SQL of the client's on
// it. Close it before the call uses the pool again, or that use may wait for it.
type Conn struct {
	*sql.Conn

	loan    *loan
	pinned  bool
	closing sync.Once
	closed  error
}

// Conn lends a connection on which to run st, once or many times. It has the call's options,
// and is inside the transaction that st names or that SQL has begun. Prefer [Pool.Exec]
// and [Pool.Query], with which the pool also knows how the statement ended, and can stop it.
//
// While a Flight SQL transaction is open, a statement that does not name it
// runs on another connection. If the session's temp objects or settings rule
// that out, it may only read.
func (p *Pool) Conn(ctx context.Context, st Statement) (*Conn, error) {
	if st.SQL == "" {
		return p.Describe(ctx, st)
	}
	return p.borrow(ctx, st, toRun)
}

// Describe lends a connection on which to find the columns and parameters of
// st, without running it.
func (p *Pool) Describe(ctx context.Context, st Statement) (*Conn, error) {
	return p.borrow(ctx, st, toDescribe)
}

func (p *Pool) borrow(ctx context.Context, st Statement, why purpose) (*Conn, error) {
	// The server's own SQL sees what the session's transaction has done.
	st.plan.follows = st.plan.follows || st.SQL == ""
	l, err := p.lend(ctx, st, why)
	// A ticket whose write could not run may be tried again.
	if p.spent.set(st.plan.once, err == nil); err != nil {
		return nil, err
	}
	r := &l.reading
	needsState := l.place == inside || l.place == beside || l.place == clearLoss || l.r.rest == held || l.r.tx != nil && l.joins(l.situation())
	makesState := l.want.User != nil && (r.Controls() || r.Leaves > dialect.Traces)
	return &Conn{Conn: l.r.conn.SQL, loan: l, pinned: needsState || makesState || r.Recalls != dialect.NoRecall}, nil
}

// Pinned reports whether the statement needs this very connection, and so cannot run on another node.
func (c *Conn) Pinned() bool { return c.pinned }

// Close ends the loan, and pins or unpins the connection. Close any Rows first.
// An error means that the statement left something which the pool could not
// keep, and must reach the client. Further calls return the same.
func (c *Conn) Close() error {
	c.closing.Do(func() {
		l := c.loan
		defer l.unlock()
		c.Conn = nil // It may be another session's from now on.
		if l.releaseGuard != nil {
			l.releaseGuard(l.place == inside && l.r.conn.CanCommit(l.ctx))
		}
		if l.place == inside {
			l.r.tx.used = time.Now()
		}
		switch {
		case l.purpose == toRun:
			c.closed = l.observe(conns.Unreported, nil, false)
		case l.st.SQL == "" || l.ctx.Err() != nil:
			l.r.conn.MarkUsed()
			fallthrough
		default:
			l.r.conn.Described(&l.reading)
		}
	})
	return c.closed
}
