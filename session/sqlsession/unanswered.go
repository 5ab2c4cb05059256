package sqlsession

import (
	"context"
	"sync"

	"google.golang.org/grpc/peer"

	"github.com/flightsession/flightsession/session/sqlsession/internal/sqltext"
)

// With StartSessions, a BEGIN starts a session whose cookie may never come back.
// A client with no jar would then send its writes with no session, and each would
// commit by itself. Only the network connection ties those writes to the BEGIN.

// An origin is one principal on one network connection.
type origin struct{ principal, address string }

func originOf(ctx context.Context, who caller) origin {
	from := origin{principal: who.Principal}
	if p, ok := peer.FromContext(ctx); ok && p.Addr != nil {
		from.address = p.Addr.String()
	}
	return from
}

// unansweredBegins has, for each origin, the unclaimed seat of its latest SQL transaction.
type unansweredBegins struct {
	mu    sync.Mutex
	seats map[origin]*seat
}

// add lists s, whose turn the caller has.
func (u *unansweredBegins) add(s *seat, from origin) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.seats == nil {
		u.seats = map[origin]*seat{}
	}
	u.seats[from], s.begunFrom = s, &from
}

// remove undoes add, for a caller that has the turn of s.
func (u *unansweredBegins) remove(s *seat) {
	if s.begunFrom != nil {
		u.forget(*s.begunFrom, s)
		s.begunFrom = nil
	}
}

func (u *unansweredBegins) forget(from origin, s *seat) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.seats[from] == s {
		delete(u.seats, from)
	}
}

func (u *unansweredBegins) find(from origin) *seat {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.seats[from]
}

// checkUnansweredBegin refuses a write with no session from an origin that has an
// unanswered BEGIN. A rollback ends that transaction, and is reported.
func (p *Pool) checkUnansweredBegin(ctx context.Context, who caller, e sqltext.Effect) (rolledBack bool, err error) {
	if !e.Has(sqltext.Writes|sqltext.IsRollback) || e.Has(sqltext.Opens) {
		return false, nil
	}
	from := originOf(ctx, who)
	s := p.unanswered.find(from)
	switch {
	case s == nil:
		return false, nil
	case e.Has(sqltext.IsRollback):
		p.unanswered.forget(from, s)
		p.evict(s, 0, "a ROLLBACK with no session came over the network connection that began it")
		return true, nil
	}
	return false, refusal("the statement was not run, since it would commit by itself after a BEGIN over the same network connection. "+
		"Send ROLLBACK to go on. A transaction in SQL needs a session, and %s", noCookie)
}
