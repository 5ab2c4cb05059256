package engine

import (
	"context"
	"errors"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/internal/event"
	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/internal/live"
	"github.com/flightsession/flightsession/internal/record"
	"github.com/flightsession/flightsession/internal/wire"
)

// Tokens are the cookies of a request, or its header or bearer token.
type Tokens struct {
	// Token names or holds the session. IdleClock is the second cookie of a
	// stateless session, which holds the time of its last use.
	Token, IdleClock string
	// These are the last copies, if several came. Arrow C++ 22 sends every copy that
	// it was ever given, with the newest at one end or the other.
	LastToken, LastIdleClock string
}

// A Request is what a call carried.
type Request struct {
	Tokens
	// Bearer makes Token the credential, so that its session names the caller.
	// With no Token, Principal does.
	Bearer    bool
	Principal string
	// Key is the server's own name for the session, if it has one.
	Key string
	// Handshake says that the caller may still have to log in.
	Handshake bool
	// HoldOnLoss is middleware.Config's. Held says that the call has the marker of
	// a lost session in place of a token.
	HoldOnLoss, Held bool
	// Render turns a change into response metadata.
	Render func(Change) metadata.MD

	// snapshot is the session from a sealed ticket, which stands in for Token's.
	// headers are the options that the ticket's own request had in its headers.
	snapshot    string
	headers     wire.Map
	setsOptions bool // See EndHoldOnWrite.
	// onlyNames says that the token only names the caller of a ticket's DoGet. JDBC
	// logs in again for each such read and never comes back, so that must not claim the session.
	onlyNames bool
}

// A Call is one RPC, and its handler's context. [Manager.Begin] makes it.
type Call struct {
	live.Call
	// Tickets opens this server's sealed tickets, and is nil if it seals none.
	Tickets interface {
		Open(ticket []byte) (payload []byte, snapshot string, err error)
	}

	m       *Manager
	request Request // Its Principal is the caller.
	reply   reply
	first   record.Session // room for the session that the call begins with

	writing sync.Mutex // held throughout an Update, Renew or Close; it covers the rest
	source  source
	aside   *Request // see setAside
}

// A source is where a call's session comes from: a stateful token, a stateless
// token, or a ticket. Each call has its own, which holds what only it needs.
type source interface {
	// resume reads the session that the call's request names into s, and joins
	// the call to it.
	resume(c *Call, s *record.Session) error
	// finish records, when that is due, that the ending call has used s.
	finish(c *Call, s *record.Session, now int64)
	// writer returns what changes the session, or why nothing can.
	writer() (writer, error)
	// asOwner runs f with a call that can write the pins of c's session.
	asOwner(ctx context.Context, c *Call, f func(owner *Call) error) error
}

// ownToken is part of each source whose call has the session's token.
type ownToken struct{}

func (ownToken) asOwner(_ context.Context, c *Call, f func(*Call) error) error { return f(c) }

// Begin starts a call, with the session that r names, if any. Unless it fails,
// the caller must end the call.
func (m *Manager) Begin(ctx context.Context, r *Request) (*Call, error) {
	if !r.Bearer && m.cfg.Principal != nil {
		if principal, err := m.cfg.Principal(ctx); err == nil {
			r.Principal = principal
		} else if !r.Handshake {
			return nil, fault.Unauthenticated(err)
		}
	}
	c, err := m.begin(ctx, m.newCall(r), r)
	if r.Handshake && errors.Is(err, errUnnamed) {
		c, err = m.setAside(ctx, *r)
	}
	if err != nil {
		return nil, m.events.Refused(ctx, r.Principal, err)
	}
	c.carrySession()
	return c, nil
}

func (m *Manager) newCall(r *Request) *Call {
	if r.snapshot != "" {
		return newTicketCall()
	}
	return m.mode.newCall()
}

// begin takes a new call from its Beginning phase to Running, or else abandons it.
func (m *Manager) begin(ctx context.Context, c *Call, r *Request) (*Call, error) {
	c.m, c.Parent, c.request = m, ctx, *r
	c.first.Principal, c.first.Held = r.Principal, r.Held
	c.SetSession(&c.first)
	defer c.abandonUnlessRunning()
	if r.Token != "" || r.snapshot != "" {
		if err := c.source.resume(c, &c.first); err != nil {
			return nil, err
		}
	}
	// This comes after joining, so that Shutdown either finds the call or stops it.
	if m.state.Load() == stopped {
		return nil, fault.ShuttingDown
	}
	if c.FoundPins() && r.Render != nil && r.snapshot == "" {
		c.catchUpPins()
	}
	c.Run()
	if s := c.Session(); s.ID != "" {
		if m.checker.Wake(); m.events.Observed() {
			c.emit(ctx, event.Event{Kind: event.Resumed}, s)
		}
	}
	return c, nil
}

// abandonUnlessRunning ends a call that could not begin, with nothing for its client.
func (c *Call) abandonUnlessRunning() {
	if c.Phase() == live.Beginning {
		c.m.registry.Leave(c.live(), 0)
		c.SetPhase(live.Over)
		c.m.registry.Values.Release(c.live())
	}
}

// errUnnamed refuses someone's session to a call that has no principal.
var errUnnamed = fault.Lost(fault.Principal)

// admit checks that s, which the call's token names, is the caller's.
func (c *Call) admit(s *record.Session) error {
	if c.request.Bearer {
		c.request.Principal = s.Principal
	}
	switch c.request.Principal {
	case s.Principal:
		return nil
	case "":
		return errUnnamed
	}
	return fault.Lost(fault.Principal)
}

// End tells the client of any change, and gives up all that the call holds.
func (c *Call) End() {
	c.writing.Lock() // This waits for a write on another goroutine, so that its cookie gets out.
	c.SetPhase(live.Over)
	c.writing.Unlock() //nolint:staticcheck // Nothing changes the call from here on.

	var usedAt int64
	if s := c.Session(); s.ID != "" && c.KeepsAlive() {
		if usedAt = record.Now(); c.m.cfg.Expiry.Due(s, usedAt) {
			c.source.finish(c, s, usedAt)
		}
	}
	c.sendTrailers()
	c.carrySession() // The call may have pinned a value since its connection closed.
	c.m.registry.Values.Release(c.live())
	c.m.registry.Leave(c.live(), usedAt)
}

func (c *Call) live() *live.Call { return &c.Call }

// emit reports e as an event of s.
func (c *Call) emit(ctx context.Context, e event.Event, s *record.Session) {
	e.ID, e.Principal = s.ID, s.Principal
	c.m.events.Emit(ctx, e)
}

type callKey struct{}

var errNoCall = status.Error(codes.Internal,
	"session: the context has no session middleware; install it, or use session.NewContext in a test")

// From returns the call that ctx belongs to.
func From(ctx context.Context) (*Call, error) {
	if c, ok := ctx.Value(callKey{}).(*Call); ok {
		return c, nil
	}
	return nil, errNoCall
}

// Value implements [context.Context].
func (c *Call) Value(key any) any {
	if _, ok := key.(callKey); ok {
		return c
	}
	return c.interceptHeaders(c.Call.Value(key))
}

// BeginAlone returns a call for session.NewContext, with a new session that has
// the contents of s. The call and its manager end with ctx.
func (m *Manager) BeginAlone(ctx context.Context, s *record.Session) *Call {
	m.checker.Stop() // The session never expires, and no one else can end it.
	// As a bearer call, it lets Renew name anyone.
	c, _ := m.begin(ctx, m.mode.newCall(), &Request{Principal: s.Principal, Bearer: true, Handshake: true})
	if err := c.write(ctx, func(w writer, none *record.Session) error { return c.commit(ctx, w, none, s) }); err != nil {
		c.Fail(&fault.Error{Class: fault.ErrLimit, Reason: fault.Size, Detail: "the seeded state is too large", Cause: err})
	}
	context.AfterFunc(ctx, func() {
		c.End()
		_ = m.Shutdown(context.Background())
	})
	return c
}
