package sqlsession

import (
	"context"
	"time"

	"github.com/flightsession/flightsession/session/sqlsession/internal/conns"
	"github.com/flightsession/flightsession/session/sqlsession/internal/dialect"
	"github.com/flightsession/flightsession/session/sqlsession/internal/spool"
)

// This file keeps a client's half-read results out of the way of its next statement. On one
// connection they could not be in its way, but in a pool each has a connection of its own.

// spoolOwnResults sends to the spool those of the client's streaming results that its statement
// is known to need: for their locks, or for the connection that remembers the client's last write.
func (l *loan) spoolOwnResults() {
	r, inSQLite := &l.reading, l.dialect == dialect.SQLite
	needsLocks := r.Effect == dialect.Writes && (r.Leaves > dialect.Nothing || inSQLite) || inSQLite && r.Commits
	recalls := (r.Recalls != dialect.NoRecall || r.MayRecall) && l.r.conn == nil
	if !needsLocks && !recalls {
		return
	}
	from := originOf(l.ctx, l.who.Principal)
	patience := 2 * time.Second // A statement that needs locks can wait for them by itself.
	if recalls {
		patience = l.conns.MaxWait // No other connection can answer it.
	}
	ctx, cancel := context.WithTimeout(l.ctx, patience)
	defer cancel()
	for _, now := range l.table.streams() {
		remembers := recalls && l.want.User.LastWroteOn(now.conn)
		if !remembers && (!needsLocks || !now.isFor(&l.want, from)) {
			continue
		}
		if news := now.pipe.Hurry(spool.Preferred); remembers || news && inSQLite {
			now.awaitSpooled(ctx)
		}
	}
}

// awaitSpooled waits for a statement that has been hurried to end, unless its result does not fit in the spool.
func (s *running) awaitSpooled(ctx context.Context) {
	for !s.pipe.IsFull() && ctx.Err() == nil {
		select {
		case <-s.done:
			return
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// slowStatement is how long a statement gives no rows before it may be waiting for its own client.
const slowStatement = time.Second

// spoolWhileSlow sends the client's stalled results to the spool whenever its statement is slow, until stop.
// The statement may be queued behind someone else's, which waits for the locks of such a result.
// The database cannot see that deadlock, since the result waits for the client.
func (l *loan) spoolWhileSlow() (stop func()) {
	p, r, want, ctx := l.Pool, l.r, l.want, l.ctx
	var written int64
	isSlow := func() bool {
		own := r.running.Load()
		if own == nil || own.pipe == nil {
			return true
		}
		before := written
		written = own.pipe.Written()
		return written == before && own.pipe.Stalled() == 0
	}
	stopped := make(chan struct{})
	timer := time.AfterFunc(slowStatement, func() {
		for from := originOf(ctx, want.Principal); ; {
			if isSlow() {
				p.spoolStalled(&want, from)
			}
			select {
			case <-stopped:
				return
			case <-time.After(slowStatement):
			}
		}
	})
	return func() {
		timer.Stop()
		close(stopped)
	}
}

// spoolStalled sends to the spool each result that a request's client has stopped reading.
func (p *Pool) spoolStalled(want *conns.Request, from origin) {
	for _, now := range p.table.streams() {
		if now.isFor(want, from) && now.pipe.Stalled() > slowStatement/2 {
			now.pipe.Hurry(spool.Preferred)
		}
	}
}
