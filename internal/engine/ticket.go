package engine

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/internal/live"
	"github.com/flightsession/flightsession/internal/record"
	"github.com/flightsession/flightsession/internal/seal"
)

// A ticketSource is the source of a DoGet whose sealed ticket holds a snapshot
// of the session. The call needs no token, and cannot change the session.
type ticketSource struct{}

// A ticketMode is what each mode does about the session behind a snapshot.
type ticketMode interface {
	// joinTicket joins c to session s as a guest.
	joinTicket(c *Call, s *record.Session, now int64)
	// finishTicket is a source's finish.
	finishTicket(c *Call, s *record.Session, now int64)
}

var (
	errSnapshot = status.Error(codes.FailedPrecondition,
		"session: a call made with a sealed ticket has a snapshot, and cannot change the session")
	errTicketPrincipal = status.Error(codes.PermissionDenied, "the ticket was issued to another principal")
)

func newTicketCall() *Call { return &Call{source: ticketSource{}} }

func (ticketSource) writer() (writer, error) { return nil, errSnapshot }

func (ticketSource) resume(c *Call, s *record.Session) error {
	if c.request.Bearer && c.request.Token != "" { // The token is needed only to learn who the caller is.
		login, err := c.m.begin(c.Parent, c.m.mode.newCall(), &Request{Token: c.request.Token, Bearer: true})
		if err != nil {
			return err
		}
		c.request.Principal = login.request.Principal
		login.End()
	}
	if err := c.ReadSnapshot(c.request.Snapshot, s); err != nil {
		return err
	}
	c.m.mode.joinTicket(c, s, record.Now())
	return nil
}

func (ticketSource) finish(c *Call, s *record.Session, now int64) { c.m.mode.finishTicket(c, s, now) }

// ReadSnapshot decodes the session of a ticket into s, if the ticket is the caller's.
func (c *Call) ReadSnapshot(snapshot string, s *record.Session) error {
	if err := s.Decode(snapshot); err != nil {
		return fault.Invalid("the ticket is unreadable: %v", err)
	}
	if s.Principal != c.request.Principal {
		return errTicketPrincipal
	}
	return nil
}

// Snapshot returns the call's session as a ticket carries it.
func (c *Call) Snapshot() ([]byte, error) {
	s, err := c.Current()
	if err != nil {
		return nil, err
	}
	return s.Encode(record.Sealed), nil
}

func (m *stateful) joinTicket(c *Call, s *record.Session, now int64) {
	m.registry.Join(c.live(), s.ID, live.Guest, now)
	if !s.Unclaimed {
		return
	}
	// A token that has come back beside the ticket claims the session.
	var latest record.Session
	if selector, _, ok := splitToken(c.request.Token); ok && record.Digest(selector) == s.ID &&
		m.load(c.Parent, s.ID, now, &latest) == nil && latest.Unclaimed {
		m.refresh(c.Parent, &latest, true)
	}
}

func (m *stateful) finishTicket(c *Call, s *record.Session, now int64) { m.finish(c, s, now) }

func (m *stateless) joinTicket(c *Call, s *record.Session, now int64) {
	standing := live.Guest
	if m.hasExpired(s, now) {
		standing = live.StaleGuest
	}
	m.registry.Join(c.live(), s.ID, standing, now)
}

func (m *stateless) finishTicket(c *Call, s *record.Session, now int64) {
	const neverChecked = 0
	// The ticket's holder gets an idle clock only for a session whose token it has.
	var presented record.Session
	if m.noteUse(context.WithoutCancel(c.Parent), s, neverChecked, now) &&
		m.open(seal.Token, c.request.Token, &presented) == nil && presented.ID == s.ID {
		m.sendIdleClock(c, s.ID, now)
	}
}

type snapshotKey struct{}

// WithSnapshot returns a context that holds the [Request.Snapshot] of a DoGet.
// It is how package flightsql, which opens tickets, tells package middleware.
func WithSnapshot(ctx context.Context, snapshot string) context.Context {
	return context.WithValue(ctx, snapshotKey{}, snapshot)
}

// SnapshotIn returns what [WithSnapshot] put in ctx, or "".
func SnapshotIn(ctx context.Context) string {
	snapshot, _ := ctx.Value(snapshotKey{}).(string)
	return snapshot
}
