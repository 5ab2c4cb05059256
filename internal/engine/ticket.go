package engine

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/internal/live"
	"github.com/flightsession/flightsession/internal/record"
	"github.com/flightsession/flightsession/internal/seal"
	"github.com/flightsession/flightsession/internal/wire"
)

// A ticketSource is the source of a DoGet whose sealed ticket holds a snapshot
// of the session. The call needs no token, and can change nothing in the
// session but its pins.
type ticketSource struct {
	token     string // what came beside the ticket, or its successor from this call
	idleClock string
	hasKey    bool
}

// A ticketMode is what each mode does about the session behind a snapshot.
type ticketMode interface {
	// joinTicket joins c to session s as a guest.
	joinTicket(c *Call, s *record.Session, token string, now int64)
	// finishTicket is a source's finish.
	finishTicket(c *Call, s *record.Session, token string, now int64)
	// beginOwner begins a call that has c's session as it now is, and can write it.
	beginOwner(c *Call, src *ticketSource) (*Call, error)
}

var (
	errSnapshot = status.Error(codes.FailedPrecondition,
		"session: a call made with a sealed ticket has a snapshot, and cannot change the session")
	errNoToken = status.Error(codes.FailedPrecondition, "session: this call must record a pin in its stateless session, and the "+
		"session's latest cookie did not come with the ticket; run the statement as an update, or read the result from the server that planned it")
	errTicketPrincipal = status.Error(codes.PermissionDenied, "the ticket was issued to another principal")
)

func newTicketCall() *Call {
	both := new(struct {
		Call
		ticketSource
	})
	both.source = &both.ticketSource
	return &both.Call
}

func (*ticketSource) writer() (writer, error) { return nil, errSnapshot }

func (src *ticketSource) resume(c *Call, r Request) error {
	if c.transport.Bearer && r.Token != "" { // The token is needed only to learn who the caller is.
		login, err := c.m.begin(c.Parent, c.m.mode.newCall(), noClientBearer, Request{Tokens: r.Tokens, onlyNames: true})
		if err != nil {
			return err
		}
		r.Principal = login.first.Principal
		login.End()
	}
	if err := checkSnapshot(r.snapshot, r.Principal); err != nil {
		return err
	}
	c.first = r.snapshot
	c.SetSession(c.first)
	src.token, src.idleClock, src.hasKey = r.Token, r.IdleClock, r.Key != ""
	c.SetHeaders(live.Headers{Options: r.headers})
	c.m.mode.joinTicket(c, c.first, r.Token, record.Now())
	return nil
}

func (src *ticketSource) finish(c *Call, s *record.Session, now int64) {
	c.m.mode.finishTicket(c, s, src.token, now)
}

// asOwner lends f a second call, and takes over the pins and any token that it makes.
func (src *ticketSource) asOwner(ctx context.Context, c *Call, f func(owner *Call) error) error {
	if err := c.lock(ctx); err != nil {
		return err
	}
	defer c.unlock()
	snapshot, err := c.Current()
	if err != nil {
		return err
	} else if snapshot.ID == "" {
		return errSnapshot
	}
	owner, err := c.m.mode.beginOwner(c, src)
	if err != nil {
		return err
	}
	defer owner.End()
	before := owner.Session()
	if err := f(owner); err != nil {
		return err
	}
	if change := owner.reply().pendingChange(); change.Token != "" {
		src.token = change.Token
		c.reply().set(change)
	}
	// The snapshot takes only this change, and goes on counting on its other pins.
	next := *snapshot
	for name, pin := range before.Pins.Changes(owner.Session().Pins) {
		next.Pins = next.Pins.With(name, pin)
	}
	c.SetSession(&next)
	return nil
}

// CheckSnapshot returns an error unless the session of a ticket is the caller's.
func (c *Call) CheckSnapshot(snapshot *record.Session) error {
	return checkSnapshot(snapshot, c.first.Principal)
}

func checkSnapshot(snapshot *record.Session, caller string) error {
	if snapshot.Principal != caller {
		return errTicketPrincipal
	}
	return nil
}

// Snapshot returns the call's session as a ticket carries it, which is with the
// options that the call's headers give.
func (c *Call) Snapshot() (*record.Session, error) {
	s, err := c.Current()
	if err != nil || c.Headers().Options == "" {
		return s, err
	}
	snapshot := *s
	snapshot.Options = c.Options(s)
	return &snapshot, nil
}

func (m *stateful) joinTicket(c *Call, s *record.Session, token string, now int64) {
	m.registry.Join(c.live(), s.ID, live.Guest, now)
	if m.registry.HasValues(s.ID) {
		m.confirmGuest(c, s, now)
	}
	if !s.Unclaimed {
		return
	}
	// A token that has come back beside the ticket claims the session.
	var latest record.Session
	if selector, _, ok := splitToken(token); ok && record.Digest(selector) == s.ID &&
		m.load(c.Parent, s.ID, now, &latest) == nil && latest.Unclaimed {
		m.refresh(c.Parent, &latest, true)
	}
}

// confirmGuest looks up the session of a guest that will share its values. A
// close leaves no record of its time, so only a look now can tell whether a close
// that a check finds later came before the call or during it.
func (m *stateful) confirmGuest(c *Call, snapshot *record.Session, now int64) {
	ctx := c.Parent
	if m.storage.Store.Memory == nil { // A ticket has to work while the store does not.
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, 250*time.Millisecond)
		defer cancel()
	}
	var latest record.Session
	if err := m.load(ctx, snapshot.ID, now, &latest); err == nil && latest.SameLogin(snapshot) || err != nil && !errors.Is(err, fault.ErrLost) {
		c.Confirm()
	}
}

func (m *stateful) finishTicket(c *Call, s *record.Session, _ string, now int64) { m.finish(c, s, now) }

// A statefulOwner finds its session by a ticket's word, in place of a token.
type statefulOwner struct {
	statefulSource
	snapshot *record.Session
}

func (m *stateful) beginOwner(c *Call, _ *ticketSource) (*Call, error) {
	owner := &Call{source: &statefulOwner{statefulSource{stateful: m}, c.Session()}}
	return m.begin(c.Parent, owner, noClient, Request{Principal: c.first.Principal})
}

func (src *statefulOwner) resume(c *Call, _ Request) error {
	s, now := new(record.Session), record.Now()
	src.registry.Join(c.live(), src.snapshot.ID, live.Owner, now)
	if err := src.load(c.Parent, src.snapshot.ID, now, s); err != nil {
		return err
	}
	if !s.SameLogin(src.snapshot) {
		return fault.Lost(fault.Unknown)
	}
	c.beginWith(s)
	return nil
}

func (m *stateless) joinTicket(c *Call, s *record.Session, _ string, now int64) {
	standing := live.Guest
	if m.hasExpired(s, now) {
		standing = live.StaleGuest
	}
	m.registry.Join(c.live(), s.ID, standing, now)
}

func (m *stateless) finishTicket(c *Call, s *record.Session, token string, now int64) {
	const neverChecked = 0
	// The ticket's holder gets an idle clock only for a session whose token it has.
	var presented record.Session
	if m.noteUse(c, s, neverChecked, now) &&
		m.open(seal.Token, token, &presented) == nil && presented.ID == s.ID {
		m.sendIdleClock(c, s.ID, now)
	}
}

func (m *stateless) beginOwner(c *Call, src *ticketSource) (*Call, error) {
	var presented record.Session
	if snapshot := c.Session(); m.open(seal.Token, src.token, &presented) != nil || presented.ID != snapshot.ID || presented.Changes < snapshot.Changes {
		return nil, errNoToken
	}
	return m.begin(c.Parent, m.newCall(), noClient, Request{Tokens: Tokens{Token: src.token, IdleClock: src.idleClock}, Principal: c.first.Principal})
}

// A ticketContext is how package flightsql, which opens a DoGet's ticket, gets
// what the ticket holds past package middleware, which begins the call.
type ticketContext struct {
	context.Context
	snapshot *record.Session
	headers  wire.Map
}

type ticketKey struct{}

// WithTicket returns a context in which [Request.ReadTicket] finds a ticket's contents.
func WithTicket(ctx context.Context, snapshot *record.Session, headers wire.Map) context.Context {
	return &ticketContext{ctx, snapshot, headers}
}

func (t *ticketContext) Value(key any) any {
	if _, ok := key.(ticketKey); ok {
		return t
	}
	return t.Context.Value(key)
}

// String keeps the session's values out of a printed context.
func (t *ticketContext) String() string { return "session.ticket" }

// ReadTicket adds to r what [WithTicket] put in ctx, if anything.
func (r *Request) ReadTicket(ctx context.Context) {
	if t, ok := ctx.Value(ticketKey{}).(*ticketContext); ok {
		r.snapshot, r.headers = t.snapshot, t.headers
	}
}
