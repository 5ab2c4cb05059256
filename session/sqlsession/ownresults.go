package sqlsession

import (
	"context"
	"sync"
	"time"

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
	recalls := r.Recalls != dialect.NoRecall || r.MayRecall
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
			select {
			case <-now.done:
			case <-ctx.Done():
			}
		}
	}
}

// slowStatement is how long a statement runs before it may be waiting for its own client.
const slowStatement = time.Second

// spoolWhileSlow sends the client's stalled results to the spool once its statement is slow, until stop.
// The statement may be queued behind someone else's, which waits for the locks of such a result.
// The database cannot see that deadlock, since the result waits for the client.
func (l *loan) spoolWhileSlow() (stop func()) {
	table, want, ctx := &l.table, l.want, l.ctx
	stopped := make(chan struct{})
	timer := time.AfterFunc(slowStatement, func() {
		for from := originOf(ctx, want.Principal); ; {
			for _, now := range table.streams() {
				if now.isFor(&want, from) && now.pipe.Stalled() > slowStatement/2 {
					now.pipe.Hurry(spool.Preferred)
				}
			}
			select {
			case <-stopped:
				return
			case <-time.After(slowStatement):
			}
		}
	})
	return sync.OnceFunc(func() {
		timer.Stop()
		close(stopped)
	})
}
