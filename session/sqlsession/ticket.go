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
	plan
	Once string `json:"once,omitempty"` // random, if the statement writes
}

// A plan is what a ticket records of its session, which may change before the ticket is fetched.
type plan struct {
	// ID is random, and finds the pin that was promised to the ticket.
	ID string `json:"id,omitempty"`
	// Outside means that the statement was in no transaction.
	Outside bool `json:"outside,omitempty"`
	// NeedsNoState means that its connection had no temp objects, locks or settings.
	NeedsNoState bool `json:"clean,omitempty"`
	// RolledBack means that it is the rollback of a lost transaction, and has had its effect.
	RolledBack bool `json:"rolledBack,omitempty"`
}

// Ticket returns st as the payload of a ticket, for a DoGet that will run it.
// If st may leave state, Ticket pins the session now, since a stateless
// session may not learn of a pin that a DoGet makes. It ties a write, a commit
// or a rollback to the open transaction. A statement that is outside any
// transaction joins none that begins later.
func (p *Pool) Ticket(ctx context.Context, st Statement) ([]byte, error) {
	who, err := p.identify(ctx)
	if err != nil {
		return nil, err
	}
	ticket := storedTicket{plan: plan{Outside: true, NeedsNoState: true}}
	e, known := p.effectIfKnown(st.SQL)
	if !known || len(st.Transaction) > 0 || e.Has(sqltext.MayKeep|sqltext.Controls|sqltext.Writes) || st.SQL != "" && p.hasPins(who) {
		st.plan = plan{ID: rand.Text()}
		c, err := p.lend(ctx, st, toPromise)
		if err != nil {
			return nil, err
		}
		ticket.plan = plan{
			ID: st.plan.ID, Outside: !c.inside && len(st.Transaction) == 0, RolledBack: c.statement.plan.RolledBack,
			NeedsNoState: !c.backend.mayHaveState(),
		}
		e, _ = c.effect, c.Close() // It fails only after a statement.
		if c.inside && e.Has(sqltext.Writes|sqltext.Ends|sqltext.RollsBack|sqltext.OnlyControls) {
			st.Transaction = []byte(c.transactionID)
		}
	}
	if e.Has(sqltext.Writes) {
		ticket.Once = rand.Text()
	}
	if ticket.storedStatement, err = store(st); err != nil {
		return nil, err
	}
	return json.Marshal(ticket)
}

// hasPins reports whether the caller's session had a transaction or other state when the call began, or has since.
func (p *Pool) hasPins(who caller) bool {
	return who.call.Session().Pins != "" && (who.call.PinCountedOn(p.pins.Name).InForce() || who.call.PinCountedOn(p.seats.Name).InForce())
}

// OpenTicket returns the statement that [Pool.Ticket] was given. Pass that very
// value to [Pool.Conn], since it also says which transaction it must stay out of. A
// client that edits an unsealed ticket gains nothing that plain SQL would not give it.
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
	st, err := stored.load()
	st.plan = stored.plan
	return st, err
}

// effectIfKnown returns what text may do, if that needs no connection to find out.
func (p *Pool) effectIfKnown(text string) (e sqltext.Effect, known bool) {
	if e = p.read(text); p.dialect.code == nil {
		return e, true
	}
	e, err := follow(e, p.dialect.code.known)
	return e, err == nil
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
