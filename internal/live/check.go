package live

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/flightsession/flightsession/internal/record"
)

// A Usage is what this process knows of a session that it holds something for.
type Usage struct {
	ID, Principal          string
	Created, Used, Expires int64
	Running                bool // A call is keeping the session alive.
}

// Usages lists the sessions that have an entry, or a call that joined by that time.
// It first drops the entries that no longer hold anything, which spares their checks.
func (r *Registry) Usages(joinedBy int64) (all []Usage) {
	for i := range r.shards {
		for _, u := range r.shards[i].usages(&r.Values, joinedBy) {
			all = append(all, u)
		}
	}
	return all
}

func (sh *shard) usages(vs *Values, joinedBy int64) map[string]Usage {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	found := make(map[string]Usage, len(sh.entries))
	for id, e := range sh.entries {
		if !e.remembered && (e.holder == nil || vs.holdsNothing(e.holder)) && sh.running(id) == 0 {
			sh.take(id)
			continue
		}
		found[id] = Usage{ID: id, Principal: e.login.Principal, Created: e.login.Created, Used: e.used, Expires: e.expires}
	}
	for c := sh.calls; c != nil; c = c.next {
		s, err := c.Current()
		// A call that is starting its session joins before the store has it.
		if c.Phase() == Beginning || err != nil || s.ID != c.id {
			continue
		}
		u, listed := found[c.id]
		if !listed && c.joined > joinedBy {
			continue
		} else if !listed {
			u = Usage{ID: s.ID, Principal: s.Principal, Created: s.Created}
		}
		u.Used, u.Expires, u.Running = max(u.Used, s.Used), max(u.Expires, s.Expires, c.expires), u.Running || c.KeepsAlive()
		found[c.id] = u
	}
	return found
}

// Confirm notes that the store held s when it was asked, at readAt.
func (r *Registry) Confirm(s *record.Session, readAt int64) {
	if h := r.shardOf(s.ID).confirm(s, readAt); h != nil && s.Pins != "" {
		r.Values.followAll(h, s)
	}
}

func (sh *shard) confirm(s *record.Session, readAt int64) (h *holder) {
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if e := sh.entries[s.ID]; e != nil {
		e.expires, h = s.Expires, e.holder
	}
	for c := range sh.callsOf(s.ID) {
		if c.expires = s.Expires; c.joined < readAt {
			c.standing.CompareAndSwap(int32(Guest), int32(ConfirmedGuest))
		}
	}
	return h
}

// A Checker hands the sessions of a registry to Check, at each Interval. That
// is how this process learns that one has expired, or that another replica has
// ended it. While the registry is empty, the Checker has no timer and no goroutine.
type Checker struct {
	Registry  *Registry
	Interval  time.Duration
	BatchSize int // the most that Check takes at once
	Check     func(context.Context, []Usage)

	armed   atomic.Bool  // The timer is set, or its function is running.
	workers atomic.Int64 // goroutines
	// Sessions with a running call have a lane of their own, so that they are
	// kept alive however many idle ones are waiting for a slow store.
	running, idle lane

	mu      sync.Mutex
	timer   *time.Timer
	cancel  context.CancelFunc
	ctx     context.Context
	stopped bool
}

// A lane is true while it is starting the checks of one round.
type lane = atomic.Bool

const (
	// youngCall is the age below which a call's own read is check enough.
	youngCall = 50 * time.Millisecond
	// A lane runs concurrentChecks at once. One that takes slowCheck gives its
	// place to the next, so that a node that stalls does not hold up the others.
	concurrentChecks = 32
	slowCheck        = 100 * time.Millisecond
)

// Wake makes sure that a round is coming. Call it after joining a session.
func (c *Checker) Wake() {
	if c.armed.Load() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx == nil {
		c.ctx, c.cancel = context.WithCancel(context.Background())
	}
	if ctx := c.ctx; !c.stopped && c.armed.CompareAndSwap(false, true) {
		c.timer = time.AfterFunc(c.Interval, func() { c.round(ctx) })
	}
}

func (c *Checker) round(ctx context.Context) {
	var running, idle []Usage
	for _, u := range c.Registry.Usages(record.Now() - youngCall.Milliseconds()) {
		if u.Running {
			running = append(running, u)
		} else {
			idle = append(idle, u)
		}
	}
	c.start(ctx, &c.running, running)
	c.start(ctx, &c.idle, idle)
	c.armed.Store(false)
	if calls, entries := c.Registry.Busy(); calls || entries {
		c.Wake()
	}
}

// start checks all in the background, unless l is still on its previous round.
func (c *Checker) start(ctx context.Context, l *lane, all []Usage) {
	if len(all) == 0 || !l.CompareAndSwap(false, true) {
		return
	}
	c.spawn(func() {
		defer l.Store(false)
		places := make(chan struct{}, concurrentChecks)
		for batch := range slices.Chunk(all, c.BatchSize) {
			if places <- struct{}{}; ctx.Err() != nil {
				return
			}
			c.spawn(func() {
				leave := sync.OnceFunc(func() { <-places })
				defer leave()
				defer time.AfterFunc(slowCheck, leave).Stop()
				c.Check(ctx, batch)
			})
		}
	})
}

func (c *Checker) spawn(f func()) {
	c.workers.Add(1)
	go func() {
		defer c.workers.Add(-1)
		f()
	}()
}

// Stop cancels the checks that are running, and prevents more.
func (c *Checker) Stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped = true; c.cancel != nil {
		c.cancel()
	}
	if c.timer != nil && c.timer.Stop() {
		c.armed.Store(false)
	}
}

// Done reports whether a stopped Checker has no goroutine left.
func (c *Checker) Done() bool { return !c.armed.Load() && c.workers.Load() == 0 }
