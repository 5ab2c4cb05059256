package session

import (
	"context"
	"time"

	"github.com/flightsession/flightsession/internal/event"
)

// A Reason says why a session ended or was refused. Later releases may add more.
type Reason string

// Why a session, or its resources in this process, ended. A token of such a
// session is refused for the same reason where that is still known.
const (
	ReasonClosed   Reason = "closed"
	ReasonIdle     Reason = "idle"
	ReasonLifetime Reason = "lifetime"
	ReasonKilled   Reason = "killed"
	ReasonShutdown Reason = "shutdown"
)

// Further reasons why one value of a [Resource] was closed. A value that reaches
// its own timeout has [ReasonIdle].
const (
	ReasonEvicted   Reason = "evicted"   // another session needed its room
	ReasonDiscarded Reason = "discarded" // the server's code found it broken
	// ReasonDisconnected means that the value was pinned, and its client has gone.
	// See DisconnectTimeout in package middleware.
	ReasonDisconnected Reason = "disconnected"
	// ReasonPinLost means that the value's pin was given up on another replica.
	// It is also the reason for a refusal with [ErrPinLost].
	ReasonPinLost Reason = "pin_lost"
)

// Further reasons for a refusal.
const (
	ReasonUnknown   Reason = "unknown"   // the token is malformed, edited or names nothing
	ReasonPrincipal Reason = "principal" // the session is someone else's
	ReasonCap       Reason = "cap"       // there are too many sessions, or values of a resource
	ReasonSize      Reason = "size"      // the session would be too large
	ReasonStore     Reason = "store"     // the store failed
)

// An EventKind says what happened. Later releases may add more.
type EventKind string

// The kinds of [Event], with the fields that each sets.
const (
	// EventStarted: a session was created. ID, Principal.
	EventStarted EventKind = "started"
	// EventResumed: a call arrived with a live session. ID, Principal.
	EventResumed EventKind = "resumed"
	// EventEnded: a session ended. ID, Principal, Reason. Closes and kills
	// are reported by the process that made them. Expiry is always reported from a
	// [MemoryStore], from another store by each replica that has a call or a resource
	// of the session, and never in stateless mode.
	EventEnded EventKind = "ended"
	// EventRefused: a call or a change was refused. Principal, Reason, Err.
	EventRefused EventKind = "refused"
	// EventConflict: an update lost a race and runs again. ID, Principal.
	EventConflict EventKind = "conflict"
	// EventStore: a store operation returned. Op, Duration, and Err if the
	// store failed.
	EventStore EventKind = "store"
	// EventToken: a token was issued. ID, Principal, Size.
	EventToken EventKind = "token"
	// EventLateCookie: a token changed after the headers had left, so a
	// client that reads only headers missed it. ID, Principal.
	EventLateCookie EventKind = "late_cookie"
	// EventFinalizerFailed: a resource's Close failed, panicked or overran.
	// ID, Principal, Resource, Reason, Err.
	EventFinalizerFailed EventKind = "finalizer_failed"
	// EventResource: something happened to a value of a resource. ID, Principal,
	// Resource, and Op, which is "open", "close", "pin", "unpin", or "lose" for a
	// pin that ended because its value was closed. "close" and "lose" have a Reason.
	EventResource EventKind = "resource"
)

// An Event is something that an operator may want to count. It never holds a
// token or a value.
type Event struct {
	Kind          EventKind
	ID, Principal string
	Reason        Reason
	Op            string // "load", "save", "delete", "list" or "count"; or see EventResource
	Duration      time.Duration
	Size          int // in bytes
	Err           error
	Resource      string // the Name of a [Resource]
}

// Observe has f called for each later event, with the call's context if there
// is one. f runs concurrently and in line with the call, so it must be quick,
// and must not change the session. A panic in f is logged. stop removes f,
// which may still get an event that is under way.
func (m *Manager) Observe(f func(context.Context, Event)) (stop func()) {
	if f == nil {
		return func() {}
	}
	return m.engine().Events().Observe(func(ctx context.Context, e event.Event) {
		f(ctx, Event{
			Kind: EventKind(e.Kind), ID: e.ID, Principal: e.Principal, Reason: Reason(e.Reason),
			Op: e.Op, Duration: e.Duration, Size: e.Size, Err: e.Err, Resource: e.Resource,
		})
	})
}
