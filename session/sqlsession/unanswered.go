package sqlsession

import (
	"container/list"
	"context"
	"net"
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
		if _, unnamed := p.Addr.(*net.UnixAddr); unnamed { // Only the pointer tells one such connection from another.
			from.connection = p.Addr
		} else {
			from.connection = p.Addr.String()
		}
	}
	return from
}

// maxUnansweredOrigins bounds what is remembered, since nothing reports that a network connection has closed.
const maxUnansweredOrigins = 10_000

// unansweredBegins lists the origins that have begun a SQL transaction in a session that is unclaimed.
type unansweredBegins struct {
	mu       sync.Mutex
	byOrigin map[origin]*begins
	order    list.List // of *begins, the oldest first
}

// begins are the unanswered BEGINs of one origin.
type begins struct {
	from  origin
	place *list.Element
	seats map[*seat]bool
	// outlasted means that the session of another has ended, while its client may still believe in it.
	outlasted bool
	// sawCookie means that the origin has sent some cookie since its latest BEGIN. A
	// client that keeps cookies is told when its session ends, so nothing need outlast that.
	sawCookie bool
}

// add lists s, whose turn the caller has.
func (u *unansweredBegins) add(s *seat, from origin) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.byOrigin == nil {
		u.byOrigin = map[origin]*begins{}
	}
	b := u.byOrigin[from]
	if b == nil {
		if u.order.Len() >= maxUnansweredOrigins {
			u.unlist(u.order.Front().Value.(*begins))
		}
		b = &begins{from: from, seats: map[*seat]bool{}}
		u.byOrigin[from], b.place = b, u.order.PushBack(b)
	}
	b.seats[s], b.sawCookie, s.begunFrom = true, false, &from
}

// change runs f on an origin that is listed, and unlists it if that leaves it no BEGIN.
func (u *unansweredBegins) change(from origin, f func(*begins)) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if b := u.byOrigin[from]; b != nil {
		if f(b); len(b.seats) == 0 && !b.outlasted {
			u.unlist(b)
		}
	}
}

func (u *unansweredBegins) unlist(b *begins) {
	u.order.Remove(b.place)
	delete(u.byOrigin, b.from)
}

// remove undoes add, for a caller that has the turn of s.
func (u *unansweredBegins) remove(s *seat) {
	if s.begunFrom != nil {
		u.change(*s.begunFrom, func(b *begins) { delete(b.seats, s) })
		s.begunFrom = nil
	}
}

// outlast keeps the origin of s listed once s, whose session has ended, is removed.
func (u *unansweredBegins) outlast(s *seat) {
	if s.begunFrom != nil {
		u.change(*s.begunFrom, func(b *begins) { b.outlasted = b.outlasted || b.seats[s] && !b.sawCookie })
	}
}

func (u *unansweredBegins) noteCookie(from origin) {
	u.change(from, func(b *begins) { b.sawCookie, b.outlasted = true, false })
}

func (u *unansweredBegins) has(from origin) (listed bool) {
	u.change(from, func(*begins) { listed = true })
	return listed
}

// rollBackUnanswered ends the transactions of an origin's unanswered BEGINs, and reports whether it had any.
func (p *Pool) rollBackUnanswered(from origin) (listed bool) {
	var seats map[*seat]bool
	p.unanswered.change(from, func(b *begins) {
		listed, seats = true, b.seats
		b.seats, b.outlasted = nil, false
	})
	for s := range seats {
		p.evict(s, 0, "a ROLLBACK with no session came over the network connection that began it")
	}
	return listed
}
