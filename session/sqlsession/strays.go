package sqlsession

import (
	"context"
	"slices"
	"sync"
	"time"
)

// abandonedAfter is how long a stray must be idle to lose its backend to a call that is waiting.
const abandonedAfter = time.Second

// strays are the idle seats that hold a backend for a client that may never
// come back: lone ones, and those of unclaimed sessions. Clients with no jar
// leave these behind as a matter of course, so they must not fill the pool.
type strays struct {
	mu    sync.Mutex
	seats map[*seat]stray
}

type stray struct {
	since   time.Time
	timeout *time.Timer // nil if the session's pins time out instead
}

// leaveStray lists a seat, whose turn the caller is about to yield.
func (p *Pool) leaveStray(s *seat) {
	entry := stray{since: time.Now()}
	if s.lone {
		entry.timeout = time.AfterFunc(p.transactionTimeout(), func() { p.evict(s, p.transactionTimeout(), p.idleTooLong()) })
	}
	p.strays.mu.Lock()
	defer p.strays.mu.Unlock()
	if p.strays.seats == nil {
		p.strays.seats = map[*seat]stray{}
	}
	p.strays.seats[s] = entry
}

func (ss *strays) remove(s *seat) { ss.removeIfIdle(s, 0) }

// removeIfIdle takes s off the list if it has been there that long, and reports whether it did.
func (ss *strays) removeIfIdle(s *seat, age time.Duration) bool {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	entry, listed := ss.seats[s]
	if !listed || time.Since(entry.since) < age {
		return false
	}
	if entry.timeout != nil {
		entry.timeout.Stop()
	}
	delete(ss.seats, s)
	return true
}

// idleFor returns the seats that have been idle for that long, the longest first.
func (ss *strays) idleFor(age time.Duration) (old []*seat) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	for s, entry := range ss.seats {
		if time.Since(entry.since) >= age {
			old = append(old, s)
		}
	}
	slices.SortFunc(old, func(a, b *seat) int { return ss.seats[a].since.Compare(ss.seats[b].since) })
	return old
}

// evict closes the backend of a stray that is still idle, and reports whether it did.
func (p *Pool) evict(s *seat, age time.Duration, why string) bool {
	if !s.tryTurn() {
		return false
	}
	defer s.yield()
	if !p.strays.removeIfIdle(s, age) || s.backend == nil {
		return false
	}
	p.lose(context.Background(), s, why)
	return true
}

// makeRoom frees one backend for the queue, if any seems abandoned.
func (p *Pool) makeRoom() {
	for _, s := range p.strays.idleFor(abandonedAfter) {
		if p.evict(s, abandonedAfter, "it was idle while others waited for a connection, and "+noCookieYet) {
			return
		}
	}
}
