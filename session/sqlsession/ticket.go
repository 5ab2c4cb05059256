package sqlsession

import (
	"context"
	"crypto/rand"
	"encoding/json"

	"github.com/flightsession/flightsession/session/sqlsession/internal/dialect"
)

// A storedTicket is the ticket of a statement that has yet to run. Replicas of
// different releases read each other's, so a field must keep its meaning.
type storedTicket struct {
	storedStatement
	plan
	Once string `json:"once,omitempty"` // random, if the statement writes
}

// A plan is what a statement brings from its ticket or its handle. A ticket
// records the exported fields, since the session may change before its DoGet.
type plan struct {
	// ID is random, and finds the pin that was promised to the ticket.
	ID string `json:"id,omitempty"`
	// Outside means that the statement was in no transaction.
	Outside bool `json:"outside,omitempty"`
	// NeedsNoState means that its connection had no temp objects, locks or settings.
	NeedsNoState bool `json:"clean,omitempty"`
	// RolledBack means that it is the rollback of a lost transaction, and has had its effect.
	RolledBack bool `json:"rolledBack,omitempty"`
	// Reads means that Query found that it only reads.
	Reads bool `json:"reads,omitempty"`
	// Session is the id of the session whose options or state it needs, if any.
	Session string `json:"session,omitempty"`

	once string // the ticket's Once

	follows  bool   // It runs in the session's present transaction, whichever way that began.
	outlives bool   // It was prepared in the transaction that it names, and follows once that has ended.
	beside   uint64 // It was prepared outside the transaction with this pin, while that was open.
}

func newID() string { return rand.Text() }

// aim returns which transaction st is meant for.
func (st *Statement) aim() aim {
	switch {
	case st.plan.Outside && !st.plan.RolledBack && st.plan.NeedsNoState:
		return outsideClean
	case st.plan.Outside && !st.plan.RolledBack:
		return outside
	case len(st.Transaction) > 0 || st.plan.follows:
		return present
	}
	return unnamed
}

// ticket ends a loan that has planned its statement, and returns the ticket.
func (l *loan) ticket(fromQuery bool) ([]byte, error) {
	defer l.unlock()
	r, reading, st := l.r, &l.reading, l.st
	t := storedTicket{plan: plan{
		ID: st.plan.ID, Outside: l.place != inside, RolledBack: l.place == clearLoss, Reads: fromQuery,
		NeedsNoState: r.conn == nil || !r.conn.MayHold(),
	}}
	if fromQuery && l.who.keepsSession() && l.place != inside && (!t.NeedsNoState || len(l.want.Options)+len(l.want.Settings) > 0) {
		t.Session = l.who.ID
	}
	if reading.Effect == dialect.Writes || reading.Effect == dialect.InDoubt && reading.CallsUnknownCode() {
		t.Once = newID()
	}
	switch {
	case l.place != inside:
		st.Transaction = nil
	case fromQuery || t.Once != "" || reading.Controls() || l.aim == present:
		st.Transaction = []byte(r.tx.id)
	}
	var err error
	if t.storedStatement, err = store(st); err != nil {
		return nil, err
	}
	if l.place == inside && t.Once != "" {
		r.tx.unrun.Add(t.Once)
	}
	return marshal(t)
}

// Ticket returns st as the payload of a ticket, for a DoGet that will run it.
// If st may leave state, Ticket pins the session now, since a stateless
// session may not learn of a pin that a DoGet makes. A statement that is outside
// any transaction joins none that begins later. A write is tied to the open
// transaction, which cannot commit until the write has run to its end.
//
// Deprecated: A client that fetches nothing never runs the statement. Use [Pool.Query].
func (p *Pool) Ticket(ctx context.Context, st Statement) ([]byte, error) {
	st.plan.ID = newID()
	l, err := p.lend(ctx, st, toPlan)
	if err != nil {
		return nil, err
	}
	return l.ticket(false)
}

// OpenTicket returns the statement that [Pool.Ticket] was given. Pass that very
// value to [Pool.Conn], since it also says which transaction it must stay out of. If
// the statement writes, each process lends it a connection once.
//
// Deprecated: Use [Pool.Fetch], which also opens these tickets.
func (p *Pool) OpenTicket(ticket []byte) (Statement, error) { return p.openTicket(ticket) }

// openTicket trusts its input, since a client that edits an unsealed ticket gains nothing that plain SQL would not give it.
func (p *Pool) openTicket(ticket []byte) (Statement, error) {
	var stored storedTicket
	if json.Unmarshal(ticket, &stored) != nil || len(stored.Once) > maxIDLength {
		return Statement{}, badRequest("the ticket is not this server's")
	}
	if !p.spent.set(stored.Once, true) {
		return Statement{}, precondition("the ticket's statement writes, and has been run already; its result can be fetched only once")
	}
	st, err := stored.load()
	st.plan, st.plan.once = stored.plan, stored.Once
	st.plan.RolledBack = stored.RolledBack && dialect.Unknown.Read(st.SQL).Command == dialect.Rollback
	return st, err
}
