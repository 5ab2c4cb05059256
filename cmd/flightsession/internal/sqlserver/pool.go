package sqlserver

import (
	"cmp"
	"context"
	"database/sql"
	"time"

	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession"
)

const never = 100 * 365 * 24 * time.Hour

// newPool returns the pool that gives sessions their connections, transactions and handles.
func newPool(c *catalogs, cfg Config) *sqlsession.Pool {
	// A connection knows what it holds without running SQL, which would have to
	// wait for a query that is searching for its next row.
	ask := func(question func(*connection) bool) func(context.Context, *sql.Conn) (bool, error) {
		return func(_ context.Context, conn *sql.Conn) (answer bool, err error) {
			err = with(conn, func(c *connection) error {
				answer = question(c)
				return nil
			})
			return answer, err
		}
	}
	engine := sqlsession.SQLite()
	engine.InTransaction, engine.HasState = ask((*connection).inTransaction), ask((*connection).hasTemp)
	return &sqlsession.Pool{
		DB:     sql.OpenDB(connector{c}),
		Engine: engine,
		Apply: func(ctx context.Context, conn *sql.Conn, name string, v session.Value) error {
			return with(conn, func(c *connection) error { return c.apply(ctx, name, v) })
		},
		Max:                cmp.Or(cfg.MaxConnections, defaultMaxConnections()),
		TransactionTimeout: cfg.TransactionTimeout,
		PinnedTimeout:      never, // Temp tables last as long as their session.
		StartSessions:      true,
		Logger:             cfg.Session.Logger,
	}
}

// defaultMaxConnections leaves three quarters of the process's file descriptors
// to clients, since a connection takes two.
func defaultMaxConnections() int { return int(min(max(maxOpenFiles()/8, 4), 1000)) }

// A lender is the pool's Conn or Describe.
type lender func(context.Context, sqlsession.Statement) (*sqlsession.Conn, error)

// borrow runs f with a connection for st. It reports whether st needs that very
// connection, for its temp tables or its transaction.
func (s *service) borrow(ctx context.Context, lend lender, st sqlsession.Statement, f func(*connection) error) (pinned bool, err error) {
	conn, err := lend(ctx, st)
	if err != nil {
		return false, s.sqlError(err)
	}
	defer func() { err = s.sqlError(explainNoSession(ctx, cmp.Or(err, conn.Close()))) }()
	return conn.Pinned(), with(conn.Conn, f)
}
