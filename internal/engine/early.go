package engine

import (
	"container/list"
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/peer"

	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/internal/record"
)

// This file starts sessions ahead of their handlers. No client has asked for such a
// session, and one with no jar would leave another behind on each call. So a stateful
// manager counts those that it has started at unary calls, until their tokens come back.

const (
	// unreturnedPerOrigin is how many of them one principal gets on one connection.
	// Any token that comes back there starts the count again.
	unreturnedPerOrigin = 4
	// maxUnreturned bounds the memory that the counting takes. The oldest is forgotten first.
	maxUnreturned = 10_000
)

// StartLogin starts the session of a bearer Handshake, and reports whether it did.
func (c *Call) StartLogin() (bool, error) { return c.ensureSession(c.Parent) }

// StartEarly starts a session ahead of the handler if it can, and reports whether it
// has started one that no other call can know of. If it cannot, the call runs with none.
func (c *Call) StartEarly() (started bool) {
	s := c.Session()
	if s.ID != "" || s.Held || s.Principal == "" && c.m.cfg.Principal != nil || c.transport.Keyed && !c.HasKey() || c.m.mayStart() != nil {
		return false
	}
	ctx := c.Parent
	if deadline, ok := ctx.Deadline(); ok { // A store that stalls must leave the handler some time.
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	if m, ok := c.m.mode.(*stateful); ok && !c.BroughtSession() {
		place := m.reserveEarlyStart(ctx, originOf(c))
		if place == nil {
			return false
		}
		defer func() { m.unreturned.settle(place, c.Session()) }()
	}
	started, err := c.ensureSession(ctx)
	return started && err == nil && !c.HasKey()
}

// An origin is one principal on one network connection.
type origin struct {
	principal  string
	connection any // nil if the call did not come over a network
}

func originOf(c *Call) origin {
	o := origin{principal: c.Session().Principal}
	if p, ok := peer.FromContext(c.Parent); ok && p.Addr != nil {
		// gRPC makes one Peer for each connection, but under ServeHTTP one for each call.
		if o.connection = p; c.Parent.Value(http.ServerContextKey) != nil {
			o.connection = p.Addr.String()
		}
	}
	return o
}

// unreturned holds the sessions that were started early here, and whose tokens have not come back.
type unreturned struct {
	any atomic.Bool // spares most calls the lock

	mu          sync.Mutex
	order       list.List // of *earlyStart, oldest first
	byID        map[string]*earlyStart
	byOrigin    map[origin]int
	byPrincipal map[string]int
}

type earlyStart struct {
	origin
	id      string // empty while the session is being started
	expires int64
	place   *list.Element // nil once it has been removed
}

// reserveEarlyStart counts a session that is about to start, or returns nil if o may have no
// more. Such sessions get only half of each cap, so that a client which makes a new connection
// for each call still leaves room for those that ask for a session.
func (m *stateful) reserveEarlyStart(ctx context.Context, o origin) *earlyStart {
	place, suspect := m.unreturned.reserve(o, &m.cfg)
	if suspect != "" && errors.Is(m.load(ctx, suspect, record.Now(), new(record.Session)), fault.ErrLost) {
		m.unreturned.forget(suspect, origin{})
		place, _ = m.unreturned.reserve(o, &m.cfg)
	}
	return place
}

// reserve is reserveEarlyStart without the store. If a cap is in the way, it names one of
// the sessions that count against it, each in turn, since that may have ended elsewhere.
func (u *unreturned) reserve(o origin, cfg *Config) (_ *earlyStart, suspect string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	for now := record.Now(); u.order.Len() > 0; {
		oldest := u.order.Front().Value.(*earlyStart)
		if now < oldest.expires && u.order.Len() < maxUnreturned {
			break
		}
		u.remove(oldest)
	}
	overHalf := func(count, limit int) bool { return limit > 0 && 2*count >= limit }
	switch total := overHalf(u.order.Len(), cfg.MaxSessions); {
	case o.connection != nil && u.byOrigin[o] >= unreturnedPerOrigin:
		return nil, ""
	case total || o.principal != "" && overHalf(u.byPrincipal[o.principal], cfg.MaxPerPrincipal):
		for place := u.order.Front(); place != nil; place = place.Next() {
			if start := place.Value.(*earlyStart); total || start.principal == o.principal {
				u.order.MoveToBack(place)
				return nil, start.id
			}
		}
	}
	if u.byID == nil {
		u.byID, u.byOrigin, u.byPrincipal = map[string]*earlyStart{}, map[origin]int{}, map[string]int{}
	}
	start := &earlyStart{origin: o, expires: record.Never}
	start.place = u.order.PushBack(start)
	u.byOrigin[o]++
	u.byPrincipal[o.principal]++
	u.any.Store(true)
	return start, ""
}

// settle notes the session that was started for a reservation, or that none was.
func (u *unreturned) settle(start *earlyStart, s *record.Session) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if start.id, start.expires = s.ID, s.Expires; s.ID == "" {
		u.remove(start)
	} else if start.place != nil {
		u.byID[s.ID] = start
	}
}

// forget stops counting session id. o, if it is not zero, has shown that it keeps tokens.
func (u *unreturned) forget(id string, o origin) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if delete(u.byOrigin, o); u.byID[id] != nil {
		u.remove(u.byID[id])
	}
}

// remove stops counting start. The caller holds u.mu.
func (u *unreturned) remove(start *earlyStart) {
	if start.place == nil {
		return
	}
	u.order.Remove(start.place)
	start.place = nil
	delete(u.byID, start.id)
	decrement(u.byOrigin, start.origin)
	decrement(u.byPrincipal, start.principal)
	u.any.Store(u.order.Len() > 0)
}

func decrement[K comparable](counts map[K]int, key K) {
	if counts[key]--; counts[key] <= 0 {
		delete(counts, key)
	}
}

// noteReturn notes that the token of c's session has come back.
func (c *Call) noteReturn() {
	if c.m.unreturned.any.Load() {
		c.m.unreturned.forget(c.Session().ID, originOf(c))
	}
}
