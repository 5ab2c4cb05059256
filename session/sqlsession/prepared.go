package sqlsession

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/internal/wire"
	"github.com/flightsession/flightsession/session/sqlsession/internal/sqltext"
)

// maxBoundHandle bounds a query with its parameters, which then go in a ticket.
const maxBoundHandle = 256 << 10

// fieldBoundHandle is the one field of a DoPutPreparedStatementResult.
const fieldBoundHandle = 1<<3 | wire.Bytes

// maxIDLength bounds an id that a client may have edited, and that the pool keeps.
const maxIDLength = 64

// A prepared is a prepared statement's handle. It holds the statement itself,
// because drivers prepare every query, also with cookies off and behind a load
// balancer. So a client that edits one gains nothing that plain SQL would not give.
type prepared struct {
	ID         string    `json:"id"`
	Session    string    `json:"session,omitempty"`
	Made       time.Time `json:"made"`
	Parameters int       `json:"parameters,omitempty"`
	storedStatement
}

// Prepare returns the handle of a statement with that many parameters. The
// handle holds the statement, so it works on any replica, and takes no memory
// on any. It is NOT_FOUND in another session, and after the end of the
// transaction that it was prepared in.
//
// One prepared with no session serves the session that its client starts
// later. If st needs a session, as BEGIN does, Prepare starts it: the client's
// next call then shows whether it keeps cookies.
func (p *Pool) Prepare(ctx context.Context, st Statement, parameters int) (handle []byte, err error) {
	who, err := p.identify(ctx)
	if err != nil {
		return nil, err
	}
	e := p.read(st.SQL)
	if who.ID == "" && needsSession(e, st) {
		if who, err = p.startSession(ctx, who); err != nil {
			return nil, err
		}
	}
	if st, err = p.tieToTransaction(ctx, who, st, e); err != nil {
		return nil, err
	}
	stored, err := store(Statement{SQL: st.SQL, Transaction: st.Transaction})
	if err != nil {
		return nil, err
	}
	return json.Marshal(prepared{rand.Text(), who.ID, time.Now().Truncate(time.Millisecond), parameters, stored})
}

// tieToTransaction has st name the transaction that SQL has begun, if there is
// one, so that it cannot run after that has ended and commit by itself.
func (p *Pool) tieToTransaction(ctx context.Context, who caller, st Statement, e sqltext.Effect) (Statement, error) {
	if !who.inSession || len(st.Transaction) > 0 || e.Has(sqltext.OnlyControls) {
		return st, nil
	}
	s, err := p.currentSeat(ctx)
	if err != nil {
		return st, err
	}
	if tx := s.inSQL.Load(); tx != nil {
		st.Transaction = []byte(tx.id)
	}
	return st, nil
}

// Prepared returns the statement of a handle, without arguments. It is for
// GetSchema, and for an update, whose parameters come with it.
func (p *Pool) Prepared(ctx context.Context, handle []byte) (Statement, error) {
	h, _, err := p.openHandle(ctx, handle)
	return Statement{SQL: h.SQL, Transaction: h.Transaction}, err
}

// Bind gives a prepared query its parameters. Its result holds a new handle, which
// has the parameters in it. With Arrow v16, write the result as the DoPut's metadata.
// With v18, return it from DoPutPreparedStatementQuery.
func (p *Pool) Bind(ctx context.Context, handle []byte, arguments []any) (result []byte, err error) {
	h, key, err := p.openHandle(ctx, handle)
	if err != nil {
		return nil, err
	}
	if h.Arguments, err = storeArguments(arguments); err != nil {
		return nil, err
	}
	bound, err := json.Marshal(h)
	if err != nil {
		return nil, err
	}
	if len(bound) > maxBoundHandle {
		return nil, status.Errorf(codes.ResourceExhausted, "a query with its parameters may take %d bytes", maxBoundHandle)
	}
	if !p.bindings.keep(key, h.Arguments, len(bound)) {
		return nil, errNotBound
	}
	return wire.AppendText(nil, fieldBoundHandle, string(bound)), nil
}

var errNotBound = refusal("the statement's parameters are missing. Send them just before each run. " +
	"A client that ignores the new handle which they return, as Arrow's did up to version 16, " +
	"must reach the same replica with both calls, and so needs affinity")

// Bound returns the statement of a handle with the arguments that Bind gave it,
// for one run. For a client that ignores the new handle, they come from this
// process's memory. If they are not there, Bound waits two seconds and fails,
// by which time no replica has them to give to a later run.
func (p *Pool) Bound(ctx context.Context, handle []byte) (Statement, error) {
	h, key, err := p.openHandle(ctx, handle)
	if err != nil {
		return Statement{}, err
	}
	kept := p.bindings.take(key)
	if len(h.Arguments) == 0 {
		h.Arguments = kept
	}
	if len(h.Arguments) > 0 || h.Parameters == 0 {
		return h.load()
	}
	p.bindings.block(key)
	select {
	case <-time.After(bindingLifetime):
		return Statement{}, errNotBound
	case <-ctx.Done():
		return Statement{}, fault.OfContext(ctx)
	}
}

// Unprepare frees what little this process may hold for a handle.
func (p *Pool) Unprepare(ctx context.Context, handle []byte) error {
	_, key, err := p.openHandle(ctx, handle)
	if err == nil {
		p.bindings.take(key)
	}
	return err
}

func (p *Pool) openHandle(ctx context.Context, handle []byte) (h prepared, key bindingKey, err error) {
	who, err := p.identify(ctx)
	if err != nil {
		return h, key, err
	}
	// Arrow v18 takes the whole of Bind's result for the new handle.
	if tag, inner, _, _ := wire.Next(string(handle)); tag == fieldBoundHandle {
		handle = []byte(inner)
	}
	if json.Unmarshal(handle, &h) != nil || h.ID == "" || len(h.ID) > maxIDLength ||
		h.Session != who.ID && (h.Session != "" || !who.mayHaveMade(h.Made)) {
		return prepared{}, key, notFound(who, "prepared statement", "prepare it again")
	}
	return h, bindingKey{who.Principal, h.ID}, nil
}
