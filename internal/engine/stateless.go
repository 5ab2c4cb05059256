package engine

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"strings"

	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/internal/live"
	"github.com/flightsession/flightsession/internal/record"
	"github.com/flightsession/flightsession/internal/seal"
	"github.com/flightsession/flightsession/internal/storage"
)

// stateless seals each session into its token. All that a call knows is in its
// session, so the mode itself serves as every call's source.
//
// Only a change may send a new token, or a late copy would undo a newer write.
// So the time of last use travels in a second sealed cookie, the idle clock.
type stateless struct {
	ownToken
	*Manager
	ring *seal.Ring
}

// NewStateless returns a manager that seals sessions with ring. revocations may be empty.
func NewStateless(ring *seal.Ring, revocations storage.Store, cfg Config) *Manager {
	m := newManager(revocations, cfg)
	m.mode = &stateless{Manager: m, ring: ring}
	m.checker.BatchSize = max(m.checker.BatchSize/2, 1) // Each session has up to two keys.
	return m
}

func (m *stateless) newCall() *Call                  { return &Call{source: m} }
func (m *stateless) writer() (writer, error)         { return m, nil }
func (*stateless) stop()                             {}
func (*stateless) encodedSize(s *record.Session) int { return seal.Size(s.Size(record.Sealed)) }

func (m *stateless) resume(c *Call, r Request) error {
	if r.Token == "" {
		return nil
	}
	s := new(record.Session)
	if err := m.open(seal.Token, r.Token, s); err != nil {
		if importer, ok := c.Parent.Value(importerKey{}).(Importer); ok && !strings.Contains(r.Token, ".") {
			c.beginWith(&record.Session{Principal: r.Principal})
			return m.importToken(c, r, importer)
		}
		return invalidToken(err)
	}
	var other record.Session
	if r.LastToken != r.Token && m.open(seal.Token, r.LastToken, &other) == nil && other.ID == s.ID && other.Changes > s.Changes {
		*s = other
	}
	now := record.Now()
	m.registry.Join(c.live(), s.ID, live.Owner, now)
	if err := c.admit(s, r.Principal); err != nil {
		return err
	}
	for _, idleClock := range [...]string{r.IdleClock, r.LastIdleClock} {
		if m.cfg.Expiry.Due(s, now) && m.open(seal.Clock, idleClock, &other) == nil && other.ID == s.ID {
			s.Used = max(s.Used, other.Used)
		}
	}
	if err := m.checkExpired(c.Parent, s, now); err != nil {
		return err
	}
	if err := m.checkRevoked(c.Parent, s, now); err != nil {
		return err
	}
	if m.cfg.Expiry.Idle != 0 && m.cfg.Expiry.Due(s, now) {
		s.Used = now
		m.sendIdleClock(c, s.ID, now)
	}
	c.beginWith(s)
	return nil
}

func (m *stateless) open(purpose seal.Purpose, text string, s *record.Session) error {
	plain, err := m.ring.Open(purpose, text)
	if err == nil {
		err = s.Decode(plain)
	}
	if err == nil && s.ID == "" {
		err = seal.ErrInvalid
	}
	return err
}

func invalidToken(cause error) error {
	return &fault.Error{Class: fault.ErrLost, Reason: fault.Unknown, Detail: "the token is not valid: " + cause.Error()}
}

// checkExpired returns why s is lost if it has expired on every replica.
func (m *stateless) checkExpired(ctx context.Context, s *record.Session, now int64) error {
	if !m.hasExpired(s, now) {
		return nil
	}
	if m.hasMarkers() && now < m.cfg.Expiry.LifeEnd(s.Created) {
		if use, err := m.loadMarker(ctx, sharedUse+s.ID, now); err != nil || use != nil && now < m.cfg.Expiry.DeadlineAfter(s.Created, use.Used) {
			return err
		}
	}
	return fault.Lost(m.cfg.Expiry.Cause(s.Created, now))
}

// hasExpired reports whether s has expired, even allowing for the uses that this
// process has seen. A long call sends its idle clock only as it ends, in trailers
// that some clients ignore.
func (m *stateless) hasExpired(s *record.Session, now int64) bool {
	if now < m.cfg.Expiry.Deadline(s) {
		return false
	}
	running, used := m.registry.Activity(s.ID)
	if running > 0 {
		used = now
	}
	return now >= m.cfg.Expiry.DeadlineAfter(s.Created, used)
}

func (m *stateless) sendIdleClock(c *Call, id string, now int64) {
	idleClock := record.Session{ID: id, Used: now}
	c.reply().addIdleClock(m.ring.Seal(seal.Clock, idleClock.Encode(record.Sealed)))
}

func (m *stateless) finish(c *Call, s *record.Session, now int64) {
	if m.noteUse(c, s, c.Joined(), now) {
		m.sendIdleClock(c, s.ID, now)
	}
}

// noteUse remembers that c has used s until now, and reports whether it did. checkedAt is
// when s was last known not to be revoked.
func (m *stateless) noteUse(c *Call, s *record.Session, checkedAt, now int64) bool {
	if m.cfg.Expiry.Idle == 0 {
		return false
	}
	// A new use of a revoked session would make its tokens outlast its marker.
	ctx := context.WithoutCancel(c.Parent)
	err := m.checkRevoked(ctx, s, now)
	if errors.Is(err, fault.ErrLost) || err != nil && checkIsOld(checkedAt, now) {
		return false
	}
	// A session lasts a fifth longer than its timeout, which covers a short call.
	if m.registry.Remember(s, now); err == nil && m.hasMarkers() && now-c.Joined() > m.cfg.Expiry.Refresh/5 {
		_ = m.shareUse(ctx, s, now) // The store has logged any failure.
	}
	return true
}

func (*stateless) newID() string {
	var id [record.IDLength / 2]byte
	rand.Read(id[:]) //nolint:errcheck // It never fails.
	return hex.EncodeToString(id[:])
}

func (m *stateless) create(ctx context.Context, c *Call, s *record.Session) error {
	c.accept(ctx, s, m.token(s))
	return nil
}

func (m *stateless) token(s *record.Session) string {
	var room [512]byte // spares most sessions an allocation
	return m.ring.Seal(seal.Token, s.Append(room[:0], record.Sealed))
}

// tokenToSend adds the pins that other calls have made or ended since s was
// sealed. This token may reach the client after theirs, and replace them.
func (m *stateless) tokenToSend(s *record.Session, token string) string {
	next := *s
	if next.Pins = m.registry.LocalPins(s); next.Pins != s.Pins {
		return m.token(&next)
	}
	return token
}

func (m *stateless) replace(ctx context.Context, c *Call, base, next *record.Session) error {
	if next.SameContents(base) {
		return nil
	}
	if checkIsOld(c.Joined(), next.Used) {
		if err := m.checkRevoked(ctx, base, next.Used); err != nil {
			return err
		}
	}
	c.accept(ctx, next, m.token(next))
	c.reply().watchToken(m.registry.CountToken(next.ID))
	return nil
}

func (m *stateless) renew(ctx context.Context, c *Call, base, next *record.Session) error {
	next.ID = m.newID() // Resources go by id, so whoever has the old token must not share it.
	if err := m.revokeForRenewal(ctx, base, next); err != nil {
		return err
	}
	m.registry.Rename(c.live(), next, next.Used)
	c.accept(ctx, next, m.token(next))
	m.registry.CountToken(next.ID)
	return nil
}
