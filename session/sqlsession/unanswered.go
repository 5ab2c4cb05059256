package sqlsession

import (
	"container/list"
	"context"
	"net"
	"sync"

	"google.golang.org/grpc/peer"
)

// With StartSessions, a BEGIN starts a session whose cookie may never come back. A
// client with no jar would then send its writes with no session, and each would commit
// by itself. Only the network connection ties those writes to the BEGIN. So until its
// cookie comes back, a BEGIN is unanswered, and writes with no session from its origin are refused.

// An origin is one principal on one network connection.
type origin struct {
	principal  string
	connection any
	local      *net.TCPAddr // Each connection has its own, which tells it from an earlier one with the same port.
}

func originOf(ctx context.Context, principal string) origin {
	from := origin{principal: principal}
	if p, ok := peer.FromContext(ctx); ok && p.Addr != nil {
		from.local, _ = p.LocalAddr.(*net.TCPAddr)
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

// unansweredBegins lists the origins that have an unanswered BEGIN.
type unansweredBegins struct {
	mu            sync.Mutex
	byOrigin      map[origin]*begins
	byReservation map[*reservation]*begins
	order         list.List // of *begins, the oldest first
}

// begins are the unanswered BEGINs of one origin.
type begins struct {
	from         origin
	place        *list.Element
	reservations map[*reservation]bool
	// outlasted means that the session of another has ended, while its client may still believe in it.
	outlasted bool
	// sawCookie means that the origin has sent some cookie since its latest BEGIN. A
	// client that keeps cookies is told when its session ends, so nothing need outlast that.
	sawCookie bool
}

func (u *unansweredBegins) add(r *reservation, from origin) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.byOrigin == nil {
		u.byOrigin, u.byReservation = map[origin]*begins{}, map[*reservation]*begins{}
	}
	b := u.byOrigin[from]
	if b == nil {
		if u.order.Len() >= maxUnansweredOrigins {
			u.unlist(u.order.Front().Value.(*begins))
		}
		b = &begins{from: from, reservations: map[*reservation]bool{}}
		u.byOrigin[from], b.place = b, u.order.PushBack(b)
	}
	b.reservations[r], b.sawCookie, u.byReservation[r] = true, false, b
}

func (u *unansweredBegins) unlist(b *begins) {
	u.order.Remove(b.place)
	delete(u.byOrigin, b.from)
	for r := range b.reservations {
		delete(u.byReservation, r)
	}
}

func (u *unansweredBegins) unlistIfAnswered(b *begins) {
	if len(b.reservations) == 0 && !b.outlasted {
		u.unlist(b)
	}
}

// remove undoes any add.
func (u *unansweredBegins) remove(r *reservation) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if b := u.byReservation[r]; b != nil {
		delete(u.byReservation, r)
		delete(b.reservations, r)
		u.unlistIfAnswered(b)
	}
}

// outlast keeps the origin of r listed once r, whose session has ended, is removed.
func (u *unansweredBegins) outlast(r *reservation) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if b := u.byReservation[r]; b != nil && !b.sawCookie {
		b.outlasted = true
	}
}

func (u *unansweredBegins) noteCookie(from origin) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if b := u.byOrigin[from]; b != nil {
		b.sawCookie, b.outlasted = true, false
		u.unlistIfAnswered(b)
	}
}

func (u *unansweredBegins) has(from origin) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.byOrigin[from] != nil
}

// rollBackUnanswered ends the transactions of an origin's unanswered BEGINs, and reports whether it had any.
func (p *Pool) rollBackUnanswered(from origin) bool {
	u := &p.unanswered
	u.mu.Lock()
	b := u.byOrigin[from]
	if b != nil {
		u.unlist(b)
	}
	if u.mu.Unlock(); b == nil {
		return false
	}
	for r := range b.reservations {
		p.order(r, func(l *loan) {
			if r.tx != nil {
				p.table.untie(r.tx.id)
			}
			if r.unclaimed {
				l.loseConnection("a ROLLBACK with no session came over the network connection that began it")
			}
		})
	}
	return true
}
