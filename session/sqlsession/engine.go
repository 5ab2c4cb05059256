package sqlsession

import (
	"context"
	"database/sql"
	"time"

	"github.com/flightsession/flightsession/session/sqlsession/internal/sqltext"
)

// An Engine holds the hooks that let sessions share connections. Start from
// [PostgreSQL] or [SQLite], whose hooks run only after SQL that needs them, or
// from the zero Engine, whose hooks run after every statement.
type Engine struct {
	// InTransaction reports whether conn has a transaction open. If it is nil,
	// the pool goes by BEGIN, COMMIT and ROLLBACK in the text. It then follows
	// each COMMIT or ROLLBACK with a ROLLBACK of its own, in case that one failed.
	InTransaction func(ctx context.Context, conn *sql.Conn) (bool, error)
	// HasState reports whether conn, which has no transaction open, holds
	// anything else that its session would miss. In doubt, say yes. If it is
	// nil, every statement is taken to leave something.
	HasState func(ctx context.Context, conn *sql.Conn) (bool, error)
	// Reset removes every trace of a session from conn before another gets it.
	// If it is nil or fails, the connection is closed and a new one opened.
	Reset func(ctx context.Context, conn *sql.Conn) error

	dialect *dialect
}

// A dialect is what the pool knows of a built-in engine beyond its hooks.
// Every function but read may be nil.
type dialect struct {
	read func(text string) sqltext.Effect
	// code adds the effect of the functions, views and triggers that SQL reaches.
	code *storedCode

	// rollsBackUnasked means that a failed statement may end its transaction.
	rollsBackUnasked bool
	// remembersWrites means that Reset cannot remove the counts that a write leaves.
	remembersWrites bool
	// failureAborts means that after any failure a transaction can only roll back.
	failureAborts bool

	// hasSettings reports whether any of the settings still differs from its default.
	hasSettings func(ctx context.Context, conn *sql.Conn, names []string) (bool, error)
	// saveSettings returns SQL that gives the settings their present values again.
	saveSettings func(ctx context.Context, conn *sql.Conn, names []string) (string, error)
}

// choreTimeout bounds each of the pool's own exchanges with the database.
const choreTimeout = 10 * time.Second

// forChore returns a context for the pool's own SQL. It outlives ctx, because
// many drivers answer a cancel by closing the connection.
func forChore(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), choreTimeout)
}

// chore runs the pool's own SQL.
func chore(ctx context.Context, conn *sql.Conn, text string) error {
	ctx, cancel := forChore(ctx)
	defer cancel()
	_, err := conn.ExecContext(ctx, text)
	return err
}

// queryOne returns the one value that a query yields.
func queryOne[T any](ctx context.Context, conn *sql.Conn, query string, args ...any) (value T, err error) {
	err = conn.QueryRowContext(ctx, query, args...).Scan(&value)
	return value, err
}
