package sqlsession

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"sync"

	"github.com/flightsession/flightsession/session/sqlsession/internal/sqltext"
)

type storedTicket struct {
	storedStatement
	Once string `json:"once,omitempty"` // random, if the statement writes
}

// Ticket returns st as the payload of a ticket, for a DoGet that will run it.
// If st may leave state, Ticket pins the session now, since a stateless
// session may not learn of a pin that a DoGet makes. It ties a write to the
// open transaction.
func (p *Pool) Ticket(ctx context.Context, st Statement) ([]byte, error) {
	who, err := p.identify(ctx)
	if err != nil {
		return nil, err
	}
	e, known := p.effectIfKnown(st.SQL)
	if !known || len(st.Transaction) > 0 || e.Has(sqltext.MayKeep|sqltext.Opens|sqltext.Writes) {
		c, err := p.lend(ctx, st, toPromise)
		if err != nil {
			return nil, err
		}
		e, _ = c.effect, c.Close() // It fails only after a statement.
	}
	var ticket storedTicket
	if e.Has(sqltext.Writes) {
		ticket.Once = rand.Text()
		if st, err = p.tieToTransaction(ctx, who, st, e); err != nil {
			return nil, err
		}
	}
	if ticket.storedStatement, err = store(st); err != nil {
		return nil, err
	}
	return json.Marshal(ticket)
}

// OpenTicket returns the statement that [Pool.Ticket] was given. A client that
// edits an unsealed ticket gains nothing that plain SQL would not give it.
//
// A second DoGet would run the statement again, so if that writes, each
// process opens its ticket once.
func (p *Pool) OpenTicket(ticket []byte) (Statement, error) {
	var stored storedTicket
	if json.Unmarshal(ticket, &stored) != nil || len(stored.Once) > maxIDLength {
		return Statement{}, badRequest("the ticket is not this server's")
	}
	if stored.Once != "" && !p.spent.spend(stored.Once) {
		return Statement{}, refusal("the ticket's statement writes, and has been run already; its result can be fetched only once")
	}
	return stored.load()
}

// effectIfKnown returns what text may do, if that needs no connection to find out.
func (p *Pool) effectIfKnown(text string) (e sqltext.Effect, known bool) {
	if e = p.read(text); p.dialect.code == nil {
		return e, true
	}
	e, err := follow(e, p.dialect.code.known)
	return e, err == nil
}

// tieToTransaction has st name the transaction that SQL has begun, if there is
// one, so that it cannot run after that has ended and commit by itself.
func (p *Pool) tieToTransaction(ctx context.Context, who caller, st Statement, e sqltext.Effect) (Statement, error) {
	if !who.inSession || len(st.Transaction) > 0 || e.Has(sqltext.OnlyControls) {
		return st, nil
	}
	s, err := p.seats.Get(ctx)
	if err != nil {
		return st, err
	}
	if tx := s.inSQL.Load(); tx != nil {
		st.Transaction = []byte(tx.id)
	}
	return st, nil
}

// spentTickets remembers the latest tickets whose writes this process has run.
type spentTickets struct {
	mu           sync.Mutex
	newer, older map[string]bool
}

// spend reports whether id is new.
func (s *spentTickets) spend(id string) bool {
	const generation = 10_000
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.newer[id] || s.older[id] {
		return false
	}
	if s.newer == nil || len(s.newer) >= generation {
		s.newer, s.older = map[string]bool{}, s.newer
	}
	s.newer[id] = true
	return true
}
