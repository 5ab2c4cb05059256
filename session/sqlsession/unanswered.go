package sqlsession

import (
	"container/list"
	"context"
	"net"
	"slices"
	"sync"

	"google.golang.org/grpc/peer"
)

// With StartSessions, a BEGIN starts a session whose cookie may never come back.
// A client with no jar would then send its writes with no session, and each would
// commit by itself. Only the network connection ties those writes to the BEGIN.

var errUnansweredBegin = refusal("the statement was not run, since it would be outside the transaction that a BEGIN over the same "+
	"network connection began. Send ROLLBACK to go on. A transaction in SQL needs a session, and %s", noCookie)

// An origin is one principal on one network connection.
type origin struct {
	principal  string
	connection any
}

func originOf(ctx context.Context, who caller) origin {
	from := origin{principal: who.Principal}
	if p, ok := peer.FromContext(ctx); ok && p.Addr != nil {
		switch p.Addr.(type) {
		case *net.TCPAddr, *net.UnixAddr:
			// Each connection has its own pointer, but may have the address of another.
			from.connection = p.Addr
		default:
			from.connection = p.Addr.String()
		}
	}
	return from
}

// These bound what is remembered, since nothing reports that a network connection has closed.
const (
	maxUnansweredOrigins = 10_000
	maxUnansweredSeats   = 8 // of one origin
)

// unansweredBegins has, for each origin, the unclaimed seats in which it has begun a SQL transaction.
type unansweredBegins struct {
	mu       sync.Mutex
	byOrigin map[origin]*list.Element
	order    list.List // of *originSeats, the oldest first
}

type originSeats struct {
	from  origin
	seats []*seat // the oldest first
}

// add lists s, whose turn the caller has.
func (u *unansweredBegins) add(s *seat, from origin) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.byOrigin == nil {
		u.byOrigin = map[origin]*list.Element{}
	}
	if u.byOrigin[from] == nil {
		if u.order.Len() >= maxUnansweredOrigins {
			u.unlist(u.order.Front())
		}
		u.byOrigin[from] = u.order.PushBack(&originSeats{from: from})
	}
	// The oldest stay, since a client that keeps cookies soon takes its own off the list.
	if listed := u.byOrigin[from].Value.(*originSeats); len(listed.seats) < maxUnansweredSeats {
		listed.seats, s.begunFrom = append(listed.seats, s), &from
	}
}

// remove undoes add, for a caller that has the turn of s.
func (u *unansweredBegins) remove(s *seat) {
	if s.begunFrom == nil {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if e := u.byOrigin[*s.begunFrom]; e != nil {
		listed := e.Value.(*originSeats)
		if listed.seats = slices.DeleteFunc(listed.seats, func(other *seat) bool { return other == s }); len(listed.seats) == 0 {
			u.unlist(e)
		}
	}
	s.begunFrom = nil
}

func (u *unansweredBegins) has(from origin) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.byOrigin[from] != nil
}

// take forgets an origin, and returns its seats.
func (u *unansweredBegins) take(from origin) []*seat {
	u.mu.Lock()
	defer u.mu.Unlock()
	if e := u.byOrigin[from]; e != nil {
		return u.unlist(e).seats
	}
	return nil
}

func (u *unansweredBegins) unlist(e *list.Element) *originSeats {
	listed := u.order.Remove(e).(*originSeats)
	delete(u.byOrigin, listed.from)
	return listed
}

// rollBackUnanswered ends the transactions of an origin's unanswered BEGINs, and reports whether it had any.
func (p *Pool) rollBackUnanswered(from origin) bool {
	seats := p.unanswered.take(from)
	for _, s := range seats {
		p.evict(s, 0, "a ROLLBACK with no session came over the network connection that began it")
	}
	return len(seats) > 0
}
