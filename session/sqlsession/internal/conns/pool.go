// Package conns keeps a pool's connections. It caps them, holds the idle ones,
// resets them between users, gives them options, and asks them what they hold.
// It knows nothing of Flight calls or of pins.
package conns

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession/internal/dialect"
)

// Config has the fields of sqlsession.Pool and sqlsession.Engine that have the same names, with their defaults filled in.
type Config struct {
	DB        *sql.DB
	Connector func(context.Context, string) (driver.Connector, error)
	Dialect   *dialect.Dialect

	InTransaction, HasState func(context.Context, *sql.Conn) (bool, error)
	Reset                   func(context.Context, *sql.Conn) error
	ReadSettings            func(context.Context, *sql.Conn) (map[string]string, error)
	ApplySettings           func(context.Context, *sql.Conn, map[string]string) error
	ReadOptions             func(context.Context, *sql.Conn) (Options, error)
	ApplyOptions            func(context.Context, *sql.Conn, Options) error
	Apply                   func(context.Context, *sql.Conn, string, session.Value) error

	Dedicated            bool
	Max, MaxPerPrincipal int
	MaxWait, Lifetime    time.Duration

	// MakeRoom is called now and then while a request waits. If capped, only a connection of its own principal will help.
	MakeRoom func(ctx context.Context, want *Request, capped bool, waited time.Duration)
	Log      func(ctx context.Context, message string, err error)
}

// Options are a session's options, by name.
type Options = map[string]session.Value

// A Request says whom a connection is for, and what it must have.
type Request struct {
	Principal string
	User      *User // nil for a caller with no session
	Options   Options
	Settings  map[string]string   // that the session carries
	Sets      dialect.Set[string] // the settings that its statement may change
}

// A Pool is safe for concurrent use. Each connection that it gives out has one user at a time.
type Pool struct {
	Config
	catalog *dialect.Catalog
	places  *semaphore.Weighted // one for each connection that is out of the idle list
	counts  counts
	direct  atomic.Bool // The database is known not to be a pooler that shares connections.

	mu         sync.Mutex
	open       int // connections that are idle, out, or being opened
	crowded    crowding
	idle       []*Conn
	principals map[string]*share
	sweeper    *time.Timer // set while any is idle
	dbWaits    int64       // DB's count of waits, as of the last sweep
	closed     bool
}

// A share is the places of one principal, under MaxPerPrincipal.
type share struct {
	places   *semaphore.Weighted
	requests int // that have a place or are waiting for one
}

type counts struct{ ids, waiting, waits, waited, timeouts, loggedAt atomic.Int64 }

// New returns a pool with no connections yet.
func New(cfg Config) *Pool {
	cfg.recoverHooks()
	return &Pool{
		Config: cfg, catalog: dialect.NewCatalog(cfg.Dialect), places: semaphore.NewWeighted(int64(cfg.Max)),
		principals: map[string]*share{},
	}
}

// Acquire returns a live connection in which nothing of another user shows. It
// waits in order for a place. The caller must then [Conn.Configure] the connection.
func (p *Pool) Acquire(ctx context.Context, want *Request) (*Conn, error) {
	return p.acquire(ctx, want, p.MaxWait)
}

func (p *Pool) acquire(ctx context.Context, want *Request, patience time.Duration) (c *Conn, err error) {
	if err := p.takePlace(ctx, want, patience); err != nil {
		return nil, err
	}
	defer func() {
		if c == nil {
			p.freePlace(want.Principal)
		}
	}()
	idle, err := p.takeIdle(want)
	if err != nil {
		return nil, err
	}
	defer func() {
		if c == nil {
			p.forgetOne()
		}
	}()
	if idle != nil && idle.handTo(ctx, want) {
		return idle, nil
	}
	return p.connect(ctx, want)
}

// takePlace waits for a place of the principal's, and then for one of the pool's.
func (p *Pool) takePlace(ctx context.Context, want *Request, patience time.Duration) error {
	var deadline time.Time // With none, the request does not wait.
	if patience > 0 {
		deadline = time.Now().Add(patience)
	}
	own := p.joinShare(want.Principal)
	if own != nil && !p.await(ctx, own.places, want, true, deadline) {
		p.leaveShare(want.Principal)
		return p.exhausted(ctx, patience, "all %d database connections that one user may have stayed pinned or busy for %v", p.MaxPerPrincipal)
	}
	if !p.await(ctx, p.places, want, false, deadline) {
		if own != nil {
			own.places.Release(1)
			p.leaveShare(want.Principal)
		}
		return p.exhausted(ctx, patience, "all %d database connections stayed pinned or busy for %v", p.Max)
	}
	return nil
}

// roomInterval is how often a request that waits asks for room.
const roomInterval = 100 * time.Millisecond

func (p *Pool) await(ctx context.Context, places *semaphore.Weighted, want *Request, capped bool, deadline time.Time) bool {
	if took := places.TryAcquire(1); took || deadline.IsZero() {
		return took
	}
	start := time.Now()
	p.counts.waits.Add(1)
	p.counts.waiting.Add(1)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer func() {
		cancel()
		p.counts.waiting.Add(-1)
		p.counts.waited.Add(int64(time.Since(start)))
	}()
	wanted := *want
	go func() {
		ticker := time.NewTicker(roomInterval)
		defer ticker.Stop()
		for ctx.Err() == nil {
			p.MakeRoom(ctx, &wanted, capped, time.Since(start))
			select {
			case <-ticker.C:
			case <-ctx.Done():
			}
		}
	}()
	return places.Acquire(ctx, 1) == nil
}

func (p *Pool) exhausted(ctx context.Context, patience time.Duration, format string, limit int) error {
	if ctx.Err() != nil {
		return fault.OfContext(ctx)
	}
	if patience > 0 {
		p.counts.timeouts.Add(1)
	}
	return fault.OverLimit(fault.Cap, format, limit, patience)
}

func (p *Pool) capsPrincipal(principal string) bool { return p.MaxPerPrincipal > 0 && principal != "" }

func (p *Pool) joinShare(principal string) *share {
	if !p.capsPrincipal(principal) {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.principals[principal] == nil {
		p.principals[principal] = &share{places: semaphore.NewWeighted(int64(p.MaxPerPrincipal))}
	}
	p.principals[principal].requests++
	return p.principals[principal]
}

func (p *Pool) leaveShare(principal string) *share {
	p.mu.Lock()
	defer p.mu.Unlock()
	own := p.principals[principal]
	if own.requests--; own.requests == 0 {
		delete(p.principals, principal)
	}
	return own
}

func (p *Pool) freePlace(principal string) {
	if p.places.Release(1); p.capsPrincipal(principal) {
		p.leaveShare(principal).places.Release(1)
	}
}

func (p *Pool) forgetOne() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.open--
}

// Counts are the figures of sqlsession.Stats that this package has.
type Counts struct {
	Idle, Waiting   int
	Waits, Timeouts int64
	Waited          time.Duration
}

// Counts returns the pool's figures.
func (p *Pool) Counts() Counts {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := &p.counts
	return Counts{len(p.idle), int(n.waiting.Load()), n.waits.Load(), n.timeouts.Load(), time.Duration(n.waited.Load())}
}

// Close closes the idle connections, and each of the others as it comes back.
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.sweep()
}
