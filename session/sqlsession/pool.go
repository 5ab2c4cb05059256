package sqlsession

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession/internal/sqltext"
)

// A Pool lends a database's connections to sessions. Declare it once, and use
// it by pointer. Its fields must not change after first use. Its methods are
// safe for concurrent use, and take the context of a Flight call.
//
// Its own errors have gRPC statuses. A driver's errors come back as they are.
type Pool struct {
	// DB opens the connections. One that a session has used never goes back to it.
	DB *sql.DB
	// Engine tells what a connection holds. With the zero Engine, a session
	// keeps its connection from its first statement until it ends.
	Engine Engine
	// Apply, if not nil, gives a connection one option, or with a zero v takes
	// it back to its default. It should ignore names that it does not know,
	// and accept a setting that is already in force. Options come in order of
	// name. If it fails, it must leave that option as it was.
	Apply func(ctx context.Context, conn *sql.Conn, name string, v session.Value) error

	// Max caps the connections. Zero means the limit of DB, or 100 if it has none.
	Max int
	// MaxWait is how long a call waits for a connection, or for its session's
	// pinned one. It then fails with [session.ErrLimit]. Zero means 30 seconds.
	MaxWait time.Duration
	// TransactionTimeout rolls back a transaction that has been idle for this
	// long. Zero means 5 minutes.
	TransactionTimeout time.Duration
	// PinnedTimeout closes any other pinned connection that has been idle for
	// this long. Zero means 1 hour.
	PinnedTimeout time.Duration

	// StartSessions lets SQL that makes state, such as BEGIN, start a session
	// for a caller that has none. Otherwise that SQL is refused, because a
	// client that keeps no cookies would lose the state without being told. After
	// such a client's BEGIN, writes over its network connection are refused.
	StartSessions bool

	// Name tells this pool's pins from those of the server's other pools, if it has any.
	Name string
	// Logger gets the causes that clients are not told, such as a failure to
	// connect. Nil means [slog.Default].
	Logger *slog.Logger

	once         sync.Once
	invalid      error         // what is wrong with the fields above
	process      session.Value // tells this pool from those of other replicas
	spent        spentTickets
	dialect      *dialect
	backends     backends
	transactions transactions
	strays       strays
	unanswered   unansweredBegins
	bindings     bindings
	seats        session.Resource[*seat]
	pins         session.Resource[*transactionPin]
}

func (p *Pool) init() {
	switch {
	case p.DB == nil:
		p.invalid = misconfigured("Pool.DB is nil")
		return
	case p.Max < 0 || min(p.MaxWait, p.TransactionTimeout, p.PinnedTimeout) < 0:
		p.invalid = misconfigured("a limit or timeout of the Pool is negative")
		return
	}
	p.dialect = cmp.Or(p.Engine.dialect, &dialect{read: sqltext.Any, rollsBackUnasked: true})
	p.backends.max = cmp.Or(p.Max, p.DB.Stats().MaxOpenConnections, 100)
	p.process = session.NewValue(rand.Text()[:12])
	p.declareResources()
}

func (p *Pool) maxWait() time.Duration { return cmp.Or(p.MaxWait, 30*time.Second) }

func (p *Pool) transactionTimeout() time.Duration { return cmp.Or(p.TransactionTimeout, 5*time.Minute) }

func (p *Pool) pinnedTimeout() time.Duration { return cmp.Or(p.PinnedTimeout, time.Hour) }

func (p *Pool) resourceName(what string) string { return strings.TrimSpace(p.Name + " " + what) }

func (p *Pool) log(ctx context.Context, message string, err error) {
	cmp.Or(p.Logger, slog.Default()).WarnContext(ctx, "sqlsession: "+message, "error", err)
}

// Close rolls back what is open, and closes the connections, but not DB. One
// that is lent closes when it comes back. Call it after the server has stopped.
func (p *Pool) Close() error {
	p.once.Do(p.init)
	for _, s := range p.strays.idleFor(0) {
		p.evict(s, 0, "the server is shutting down")
	}
	p.backends.close()
	return nil
}
