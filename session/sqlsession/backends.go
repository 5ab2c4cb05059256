package sqlsession

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession/internal/sqltext"
)

const (
	// stayTime is how long an idle backend waits for its last user, while there
	// is room to open another for anyone else.
	stayTime = time.Second
	// maxIdleTime is how long a backend that no one uses stays open, give or take as much again.
	maxIdleTime = 10 * time.Minute
)

// backends counts the open backends, and holds those that no one is using.
type backends struct {
	mu      sync.Mutex
	max     int
	open    int
	idle    []*backend      // the longest idle first
	waiters []chan *backend // in order of arrival; a nil backend is leave to open one
	sweeper *time.Timer     // set while any is idle
	closed  bool
}

// take returns an idle backend, or nil as leave to open one, or else a place in the queue.
func (bs *backends) take(user *seat, preferred *backend) (b *backend, wait chan *backend, err error) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	if bs.closed {
		return nil, nil, fault.ShuttingDown
	}
	switch i := bs.choose(user, preferred); {
	case i >= 0:
		b = bs.idle[i]
		bs.idle = slices.Delete(bs.idle, i, i+1)
	case bs.open < bs.max:
		bs.open++
	default:
		wait = make(chan *backend, 1)
		bs.waiters = append(bs.waiters, wait)
	}
	return b, wait, nil
}

// choose returns the index of the idle backend that suits user best, or -1.
// A user's own needs no reset, and may remember its last write.
func (bs *backends) choose(user *seat, preferred *backend) int {
	own, unowned := -1, -1
	for i, b := range bs.idle {
		switch {
		case b.lastUser == nil:
			unowned = i
		case b.lastUser == user && b == preferred:
			return i
		case b.lastUser == user:
			own = i
		}
	}
	switch {
	case own >= 0:
		return own
	case unowned >= 0:
		return unowned
	case bs.open < bs.max:
		return slices.IndexFunc(bs.idle, func(b *backend) bool {
			return !b.history.Has(sqltext.Writes) && time.Since(b.idleSince) > stayTime
		})
	}
	return min(len(bs.idle)-1, 0)
}

// put gives back a backend that holds nothing, or with nil the place of one that is gone.
func (bs *backends) put(b *backend) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	switch {
	case len(bs.waiters) > 0:
		bs.waiters[0] <- b
		bs.waiters = bs.waiters[1:]
	case b == nil:
		bs.open--
	case bs.closed:
		bs.open--
		go b.destroy()
	default:
		b.idleSince = time.Now()
		if bs.idle = append(bs.idle, b); bs.sweeper == nil {
			bs.sweeper = time.AfterFunc(maxIdleTime, func() { bs.sweep(maxIdleTime) })
		}
	}
}

// leave takes a waiter out of the queue, and passes on what it was given too late.
func (bs *backends) leave(wait chan *backend) {
	bs.mu.Lock()
	i := slices.Index(bs.waiters, wait)
	if i >= 0 {
		bs.waiters = slices.Delete(bs.waiters, i, i+1)
	}
	bs.mu.Unlock()
	if i < 0 {
		bs.put(<-wait)
	}
}

// disown lets anyone have the idle backends of a user that has ended.
func (bs *backends) disown(user *seat) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	for _, b := range bs.idle {
		if b.lastUser == user {
			b.lastUser = nil
		}
	}
}

// sweep closes the backends that have been idle for that long.
func (bs *backends) sweep(age time.Duration) {
	bs.mu.Lock()
	var old []*backend
	for len(bs.idle) > 0 && time.Since(bs.idle[0].idleSince) >= age {
		old, bs.idle = append(old, bs.idle[0]), bs.idle[1:]
	}
	if len(bs.idle) > 0 {
		bs.sweeper.Reset(maxIdleTime)
	} else if bs.sweeper != nil {
		bs.sweeper.Stop()
		bs.sweeper = nil
	}
	bs.mu.Unlock()
	for _, b := range old {
		b.destroy()
		bs.put(nil)
	}
}

func (bs *backends) close() {
	bs.mu.Lock()
	bs.closed = true
	bs.mu.Unlock()
	bs.sweep(0)
}

// borrow returns a live backend in which nothing of another user shows. The
// user is nil for a caller with no session.
func (p *Pool) borrow(ctx context.Context, user *seat, preferred *backend) (*backend, error) {
	b, wait, err := p.backends.take(user, preferred)
	if wait != nil {
		b, err = p.await(ctx, wait)
	}
	if err != nil {
		return nil, err
	}
	if b != nil {
		own := user != nil && b.lastUser == user
		if own && b.isAlive(ctx) || !own && p.handOver(ctx, b) {
			b.lastUser = user
			return b, nil
		}
		b.destroy()
	}
	opening, cancel := context.WithTimeout(ctx, max(p.maxWait(), choreTimeout))
	defer cancel()
	conn, err := p.DB.Conn(opening)
	// A database at its limit may still be counting a connection that has just closed.
	for _, pause := range []time.Duration{25 * time.Millisecond, 250 * time.Millisecond} {
		if err != nil && opening.Err() == nil {
			time.Sleep(pause)
			conn, err = p.DB.Conn(opening)
		}
	}
	if err != nil {
		if p.backends.put(nil); ctx.Err() != nil {
			return nil, fault.OfContext(ctx)
		}
		p.log(ctx, "cannot connect to the database", err)
		return nil, status.Error(codes.Unavailable, "the server cannot connect to its database; its log says why")
	}
	return &backend{conn: conn, lastUser: user, options: map[string]session.Value{}}, nil
}

// await waits in the queue for a backend, or for leave to open one.
func (p *Pool) await(ctx context.Context, wait chan *backend) (*backend, error) {
	timeout, retry := time.NewTimer(p.maxWait()), time.NewTicker(abandonedAfter/10)
	defer timeout.Stop()
	defer retry.Stop()
	for {
		if len(wait) == 0 {
			p.makeRoom()
		}
		select {
		case b := <-wait:
			return b, nil
		case <-retry.C:
		case <-ctx.Done():
			p.backends.leave(wait)
			return nil, fault.OfContext(ctx)
		case <-timeout.C:
			p.backends.leave(wait)
			return nil, fault.OverLimit(fault.Cap, "all %d database connections stayed pinned or busy for %v", p.backends.max, p.maxWait())
		}
	}
}

// drop closes a backend, and frees its place. It frees the locks first, since
// a database may take a while to notice that a connection has closed.
func (p *Pool) drop(ctx context.Context, b *backend) {
	if b.inTransaction {
		_ = chore(ctx, b.conn, "ROLLBACK")
	}
	if b.history.Has(sqltext.MayKeep) && p.Engine.Reset != nil {
		ctx, cancel := forChore(ctx)
		_ = p.Engine.Reset(ctx, b.conn)
		cancel()
	}
	b.destroy()
	p.backends.put(nil)
}
