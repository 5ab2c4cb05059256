package record

import (
	"cmp"
	"math"
	"time"

	"github.com/flightsession/flightsession/internal/fault"
)

// Never is the deadline of what does not expire.
const Never = math.MaxInt64

// Now returns the time as records hold it.
func Now() int64 { return time.Now().UnixMilli() }

// Millis returns a deadline as records hold it. The zero time is [Never].
func Millis(t time.Time) int64 {
	if t.IsZero() {
		return Never
	}
	return t.UnixMilli()
}

// Time is the inverse of [Millis].
func Time(millis int64) time.Time {
	if millis == Never {
		return time.Time{}
	}
	return time.UnixMilli(millis)
}

// An Expiry says when sessions expire. Its spans are milliseconds, and 0 turns
// one off.
//
// Writing down every use would make every read a write. Instead a call
// refreshes Session.Used once that is a sixth of the idle timeout old, and a
// session lasts 1.2 timeouts from then.
type Expiry struct {
	Idle, Lifetime, Unclaimed int64
	Refresh                   int64 // the age at which Session.Used is refreshed
}

// NewExpiry returns the rules for those timeouts. One that is not positive is off.
func NewExpiry(idleTimeout, lifetime, unclaimed time.Duration) Expiry {
	idle := max(idleTimeout.Milliseconds(), 0)
	return Expiry{
		Idle:      idle + idle/5,
		Lifetime:  max(lifetime.Milliseconds(), 0),
		Unclaimed: unclaimed.Milliseconds(),
		Refresh:   cmp.Or(idle/6, (20 * time.Minute).Milliseconds()),
	}
}

// LifeEnd returns when a session created at that time reaches its lifetime.
func (e Expiry) LifeEnd(created int64) int64 {
	if e.Lifetime == 0 {
		return Never
	}
	return created + e.Lifetime
}

// DeadlineAfter returns when a session with those times ends if it is not used again.
func (e Expiry) DeadlineAfter(created, used int64) int64 {
	if e.Idle == 0 {
		return e.LifeEnd(created)
	}
	return min(e.LifeEnd(created), used+e.Idle)
}

// Deadline returns when s ends if it is not used again.
func (e Expiry) Deadline(s *Session) int64 {
	deadline := e.DeadlineAfter(s.Created, s.Used)
	if s.Unclaimed && e.Unclaimed != 0 {
		return min(deadline, s.Used+e.Unclaimed+e.Unclaimed/5)
	}
	return deadline
}

// Due reports whether a use at now must refresh s.Used.
func (e Expiry) Due(s *Session, now int64) bool {
	age := now - s.Used
	return age > e.Refresh || s.Unclaimed && e.Unclaimed != 0 && age > e.Unclaimed/6
}

// Cause returns why a session that has expired by now did so.
func (e Expiry) Cause(created, now int64) fault.Reason {
	if now >= e.LifeEnd(created) {
		return fault.Lifetime
	}
	return fault.Idle
}
