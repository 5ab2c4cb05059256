package engine

import (
	"context"
	"errors"
	"time"

	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/internal/record"
)

// A stateless session is revoked by a marker in Config.Revocations. A session's
// marker refuses that session. A principal's refuses the sessions that were
// created up to its time. These prefixes tell their keys apart.
const (
	revokedSession   = "r."
	revokedPrincipal = "p."
)

// markerMargin keeps a marker past its tokens' expiry, for replicas whose clocks differ.
const markerMargin = 5 * time.Minute

func (m *stateless) hasRevocations() bool { return m.storage.Store.Load != nil }

// checkIsOld reports whether a session that was live at checkedAt may have been
// revoked so long ago that a token or idle clock made now would outlast the marker.
func checkIsOld(checkedAt, now int64) bool { return now-checkedAt > markerMargin.Milliseconds()/2 }

// checkRevoked returns why s is lost if it has been revoked.
func (m *stateless) checkRevoked(ctx context.Context, s *record.Session, now int64) error {
	if !m.hasRevocations() {
		return nil
	}
	if err := m.checkMarker(ctx, revokedSession+s.ID, 0, now); err != nil { // whenever it was created
		return err
	}
	return m.checkPrincipal(ctx, s, now)
}

func (m *stateless) checkPrincipal(ctx context.Context, s *record.Session, now int64) error {
	if s.Principal == "" {
		return nil
	}
	return m.checkMarker(ctx, revokedPrincipal+record.Digest(s.Principal), s.Created, now)
}

// checkMarker refuses a session created at that time if key has a marker from then or later.
func (m *stateless) checkMarker(ctx context.Context, key string, created, now int64) error {
	var marker record.Session
	switch err := m.storage.Load(ctx, key, now, &marker); {
	case errors.Is(err, fault.ErrNoRecord):
		return nil
	case err != nil:
		return err
	case created > marker.Created:
		return nil
	}
	return fault.Lost(marker.Ended)
}

// revokeForRenewal revokes base in favour of next. It fails if base has ended
// already, since next has a new id and would escape that.
func (m *stateless) revokeForRenewal(ctx context.Context, base, next *record.Session) error {
	if !m.hasRevocations() {
		return nil
	}
	if err := m.checkRevoked(ctx, base, next.Used); err != nil {
		return err
	}
	// A kill of the new principal, between the session's start and this login,
	// was not meant for it.
	if err := m.checkPrincipal(ctx, next, next.Used); errors.Is(err, fault.ErrLost) {
		next.Created = next.Used
	} else if err != nil {
		return err
	}
	first, err := m.revoke(ctx, revokedSession+base.ID, base.Created, fault.Closed)
	if err == nil && !first {
		return fault.Lost(fault.Closed)
	}
	return err
}

// revoke writes a marker that outlasts every token of a session created at that
// time, and reports whether there was none before.
func (m *stateless) revoke(ctx context.Context, key string, created int64, reason fault.Reason) (first bool, err error) {
	marker := record.Session{ID: key, Created: created, Used: record.Now(), Ended: reason}
	if marker.Expires = m.cfg.Expiry.Deadline(&marker); marker.Expires != record.Never {
		marker.Expires += markerMargin.Milliseconds()
	}
	for attempt := 0; ; attempt++ {
		if err := m.storage.Save(ctx, &marker, true, marker.Used); !errors.Is(err, fault.ErrConflict) {
			return marker.Rev == 1, err
		}
		var old record.Session
		if err := m.storage.Load(ctx, key, marker.Used, &old); err != nil && !errors.Is(err, fault.ErrNoRecord) {
			return false, err
		}
		if old.Created >= created {
			return false, nil
		}
		marker.Rev, marker.Expires = old.Rev, max(marker.Expires, old.Expires)
		if err := backOff(ctx, attempt); err != nil {
			return false, err
		}
	}
}

func (m *stateless) close(ctx context.Context, s *record.Session) (err error) {
	if m.hasRevocations() {
		_, err = m.revoke(ctx, revokedSession+s.ID, s.Created, fault.Closed)
	}
	return err
}
