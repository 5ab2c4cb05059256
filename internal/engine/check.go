package engine

import (
	"context"
	"errors"

	"github.com/flightsession/flightsession/internal/event"
	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/internal/live"
	"github.com/flightsession/flightsession/internal/memtable"
	"github.com/flightsession/flightsession/internal/record"
)

// This file holds what each mode does when the live.Checker asks about the
// sessions in use here. Nothing ends on a guess: while the store fails, a
// session is taken to be live.

func (m *stateful) check(ctx context.Context, batch []live.Usage) {
	for _, u := range batch {
		var s record.Session
		now := record.Now()
		m.judge(ctx, u, &s, m.storage.Load(ctx, u.ID, now, &s), now)
	}
}

// judge acts on the store's answer about u, to a read that began at readAt.
func (m *stateful) judge(ctx context.Context, u live.Usage, s *record.Session, answer error, readAt int64) {
	now := record.Now()
	ending, ended := live.Ending{Reason: fault.Lifetime, At: m.cfg.Expiry.LifeEnd(u.Created)}, true
	switch missing := errors.Is(answer, fault.ErrNoRecord); {
	case now >= ending.At:
	case missing && now+m.cfg.CheckInterval.Milliseconds() >= u.Expires: // The margin allows for the store's clock.
		ending = live.Ending{Reason: m.cfg.Expiry.Cause(u.Created, max(now, u.Expires)), At: u.Expires}
	case missing:
		ending = live.Ending{Reason: fault.Closed, At: live.Sometime}
	case answer != nil:
		return
	default:
		ending, ended = m.endingOf(s, readAt)
	}
	if !ended {
		m.keepAlive(ctx, u, s, readAt)
		return
	}
	found, _ := m.registry.End(u.ID, ending)
	// Most stores expire a record silently, so this is the only notice.
	if found && m.unsubscribe == nil && (ending.Reason == fault.Idle || ending.Reason == fault.Lifetime) {
		m.events.Emit(ctx, event.Event{Kind: event.Ended, ID: u.ID, Principal: u.Principal, Reason: ending.Reason})
	}
}

func (m *stateful) keepAlive(ctx context.Context, u live.Usage, s *record.Session, readAt int64) {
	if s.Verifier != "" {
		m.registry.EndEarlierLogins(s, live.Sometime)
	}
	if u.Running && m.cfg.Expiry.Due(s, readAt) {
		m.refresh(ctx, s, false)
	}
	m.registry.Confirm(s, readAt)
}

// expired hears of a record that the memory store has freed.
func (m *stateful) expired(b memtable.Block) {
	var s record.Session
	if s.Decode(b.Data()) != nil || s.Ended != "" {
		return
	}
	reason := m.cfg.Expiry.Cause(s.Created, b.Expires())
	m.registry.End(b.Key(), live.Ending{Reason: reason, At: b.Expires()})
	m.events.Emit(context.Background(), event.Event{Kind: event.Ended, ID: b.Key(), Principal: s.Principal, Reason: reason})
}

func (m *stateless) check(ctx context.Context, batch []live.Usage) {
	now := record.Now()
	for _, u := range batch {
		if lifeEnd := m.cfg.Expiry.LifeEnd(u.Created); now >= lifeEnd {
			m.registry.End(u.ID, live.Ending{Reason: fault.Lifetime, At: lifeEnd})
			continue
		}
		if now >= m.cfg.Expiry.DeadlineAfter(u.Created, u.Used) && m.registry.RetireUnused(u) || !m.hasRevocations() {
			continue
		}
		var marker record.Session
		if m.storage.Load(ctx, revokedSession+u.ID, now, &marker) == nil ||
			u.Principal != "" && m.storage.Load(ctx, revokedPrincipal+record.Digest(u.Principal), now, &marker) == nil && u.Created <= marker.Created {
			m.registry.End(u.ID, live.Ending{Reason: marker.Ended, At: marker.Used})
		}
	}
}
