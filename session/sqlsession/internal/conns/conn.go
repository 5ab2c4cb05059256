package conns

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"time"

	"github.com/flightsession/flightsession/session/sqlsession/internal/dialect"
)

// A Conn is one connection to the database, and what is known to be in it. It has one user at a time.
type Conn struct {
	// These never change.
	SQL      *sql.Conn
	ID       int64
	pool     *Pool
	db       *sql.DB // its own, if it came from a Connector
	native   native
	opened   time.Time
	initial  map[string]string // PostgreSQL's settings, as the connection opened
	canProbe bool

	// These say who has it, or had it last.
	principal string
	user      *User
	idleSince time.Time
	freshAt   time.Time // when it was seen to be alive, if it has run nothing since

	// These say who may have it next. A reset clears only the first two.
	reach    reach
	wrote    bool
	defined  dialect.Set[string] // custom settings, which PostgreSQL never forgets
	compiled *compiled           // nil until it has run code that is not plain

	given    // its options and settings; see options.go
	contents // what SQL has left in it; see observe.go
}

// A reach says who may have a connection next. A higher one allows fewer.
type reach uint8

const (
	unused     reach = iota // Anyone may, as it is.
	anyone                  // Anyone may, after a reset.
	ownSession              // No other session may.
	noOne                   // It must close once it holds nothing.
)

// compiled says whose code a connection has run. Code leaves traces that no reset removes, such as the types that a
// function has found, and an extension's memory. So the connection serves only that principal, with those options.
type compiled struct {
	principal string
	options   Options
	user      *User // nil if there were several, or it had no session
}

// choreTimeout bounds each of the pool's own exchanges with the database.
const choreTimeout = 10 * time.Second

// ForChore returns a context for the pool's own work. It outlives ctx, because
// many drivers answer a cancel by closing the connection.
func ForChore(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), choreTimeout)
}

// Exec runs the pool's own SQL.
func (c *Conn) Exec(ctx context.Context, text string) error {
	ctx, cancel := ForChore(ctx)
	defer cancel()
	_, err := c.SQL.ExecContext(ctx, text)
	return err
}

// ask runs a hook. It tries twice, because a client's DEALLOCATE ALL makes the
// driver's next use of each statement that it had prepared fail.
func ask[T any](ctx context.Context, c *Conn, hook func(context.Context, *sql.Conn) (T, error)) (T, error) {
	ctx, cancel := ForChore(ctx)
	defer cancel()
	if answer, err := hook(ctx, c.SQL); err == nil {
		return answer, nil
	}
	return hook(ctx, c.SQL)
}

// isPostgres reports whether c leads to PostgreSQL, whatever hooks the pool has.
func (c *Conn) isPostgres() bool { return c.native != nil || c.pool.Dialect == dialect.PostgreSQL }

// freshFor is how long the check that came before a description still stands
// for the run that follows it. A connection can die just after any check.
const freshFor = 2 * time.Millisecond

// IsAlive asks the database, unless that has just been done and nothing has run since.
func (c *Conn) IsAlive(ctx context.Context) bool {
	if time.Since(c.freshAt) < freshFor && (c.native == nil || !c.native.IsClosed()) {
		return true
	}
	ctx, cancel := ForChore(ctx)
	defer cancel()
	if c.SQL.PingContext(ctx) != nil {
		return false
	}
	c.freshAt = time.Now()
	return true
}

func (c *Conn) canReset() bool {
	return c.reach == unused || c.reach < ownSession && c.pool.Reset != nil && (!c.wrote || c.pool.Dialect != dialect.SQLite)
}

// handTo makes an idle connection fit for a request, and sees that it is alive. Otherwise it closes it.
func (c *Conn) handTo(ctx context.Context, want *Request) (ok bool) {
	switch f := c.fit(want); {
	case f == mustClose:
	case f >= own || c.reach == unused:
		ok = c.IsAlive(ctx)
	default:
		ok = c.reset(ctx) == nil
	}
	if c.principal, c.user = want.Principal, want.User; !ok {
		c.destroy()
	}
	return ok
}

func (c *Conn) reset(ctx context.Context) error {
	ctx, cancel := ForChore(ctx)
	defer cancel()
	if err := c.pool.Reset(ctx, c.SQL); err != nil {
		return err
	}
	if c.user != nil {
		c.user.lastWrite.CompareAndSwap(c, nil)
	}
	c.reach, c.wrote, c.contents, c.freshAt = unused, false, contents{}, time.Now()
	return c.noteReset(ctx)
}

// Close closes a connection that is out of the idle list, and frees its place. It frees
// the locks first, since a database may take a while to notice that a connection has closed.
func (c *Conn) Close(ctx context.Context) {
	defer c.pool.freePlace(c.principal)
	defer c.pool.forgetOne()
	defer c.destroy()
	if c.Transaction != Idle && c.Exec(ctx, "ROLLBACK") != nil {
		return
	}
	if c.MayHold() && c.pool.Reset != nil {
		ctx, cancel := ForChore(ctx)
		defer cancel()
		_ = c.pool.Reset(ctx, c.SQL)
	}
}

// destroy closes the connection. A plain Close would put it in the DB's own pool as it is.
func (c *Conn) destroy() {
	_ = c.SQL.Raw(func(any) error {
		if c.native != nil { // If the DB draws on pgx's own pool, that would take it back too.
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			_ = c.native.Close(ctx)
		}
		return driver.ErrBadConn
	})
	if _ = c.SQL.Close(); c.db != nil {
		_ = c.db.Close()
	}
}
