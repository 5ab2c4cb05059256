package engine

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/flightsession/flightsession/internal/event"
	"github.com/flightsession/flightsession/internal/flightmsg"
	"github.com/flightsession/flightsession/internal/record"
)

// A Change is what the client must learn from a call.
type Change struct {
	Token, IdleClock string
	// Clear tells the client to forget its token, and Hold to replace it with the
	// marker of a lost session.
	Clear, Hold bool

	of *record.Session // the state that Token was issued for
}

// A reply holds a call's change until the headers leave. gRPC can add to headers
// but not replace them, so waiting is what gives many writes one cookie.
type reply struct {
	state      atomic.Int32 // empty, pending or flushed
	expectsPin atomic.Bool  // see [Access.ExpectPin]

	mu       sync.Mutex
	change   Change
	rendered metadata.MD // change, as it was last flushed
	// isLatest, if not nil, reports whether the token is still the latest that this
	// process has issued. If the reply is conditional, any other is not sent.
	isLatest    func() bool
	conditional bool
	spare       bool // An idle clock or an offer alone goes only in the trailers.
	late        bool // The headers lack the latest token or deletion.
}

const (
	empty = iota
	pending
	flushed
)

// set replaces what the client will be told.
func (r *reply) set(change Change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.change, r.late, r.isLatest, r.conditional = change, true, nil, false
	r.state.Store(pending)
}

// offer is set for a change that a later call would make again, so it does no harm if the client misses it.
func (r *reply) offer(change Change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.change = change
	r.state.Store(pending)
}

// addIdleClock adds to what the client will be told.
func (r *reply) addIdleClock(idleClock string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.change.IdleClock = idleClock
	r.state.Store(pending)
}

func (r *reply) watchToken(isLatest func() bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isLatest = isLatest
}

func (r *reply) sendOnlyWhileLatest() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.conditional = r.isLatest != nil
}

func (r *reply) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.change, r.late = Change{}, false
	r.state.Store(empty)
}

func (r *reply) spareHeaders() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.spare = true
}

func (r *reply) pendingChange() Change {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.change
}

// flush puts a pending change in c's headers, and returns what its trailers need.
func (r *reply) flush(c *Call) (trailer metadata.MD, late bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// A token of a session that has since ended would bring that session back.
	if c.Ended() || c.transport.Render == nil || r.conditional && !r.isLatest() {
		return nil, false
	}
	if r.change.Token != "" {
		if token := c.m.mode.tokenToSend(r.change.of, r.change.Token); token != r.change.Token {
			r.change.Token = token
			r.state.Store(pending)
		}
	}
	if r.state.CompareAndSwap(pending, flushed) {
		r.rendered = c.transport.Render(r.change)
		if (r.late || !r.spare) && grpc.SetHeader(c.Parent, r.rendered) == nil {
			r.late = false
			c.announcePin(grpc.SetHeader)
		}
	}
	return r.rendered, r.late
}

func (c *Call) reply() *reply { return &c.writeState().reply }

// replyState makes no reply for a call that has none.
func (c *Call) replyState() int32 {
	if w := c.writes.Load(); w != nil {
		return w.reply.state.Load()
	}
	return empty
}

// Tell replaces what the call will tell its client.
func (c *Call) Tell(change Change) { c.reply().set(change) }

// AllowRetry prepares a call that is ending with UNAVAILABLE. gRPC's clients retry
// one only if it sends no headers, so the call sends none unless the handler has
// changed the session. started says that [Call.StartEarly] started the session.
func (c *Call) AllowRetry(started bool) {
	// The retry will start a session of its own.
	if s := c.Session(); started && c.replyState() == pending && s.Changes == 1 && c.Close(context.WithoutCancel(c)) == nil {
		c.m.unreturned.forget(s.ID, origin{})
		c.reply().forget()
	}
	c.reply().spareHeaders()
}

// Flush puts any change in the headers. Call it just before they leave.
func (c *Call) Flush() {
	if c.replyState() == pending {
		c.reply().flush(c)
	}
}

func (c *Call) sendTrailers() {
	if c.replyState() == empty {
		return
	}
	if trailer, late := c.reply().flush(c); trailer != nil && grpc.SetTrailer(c.Parent, trailer) == nil && late {
		c.emit(c.Parent, event.Event{Kind: event.LateCookie}, c.Session())
	}
	c.announcePin(grpc.SetTrailer)
}

// announcePin tells the client if the call has started a session for pinned state. A jar
// keeps only one of two sessions that start at once, and must learn if the other mattered.
func (c *Call) announcePin(send func(context.Context, metadata.MD) error) {
	if !c.BroughtSession() && (c.reply().expectsPin.Load() || c.Session().HasPinInForce()) {
		_ = send(c.Parent, metadata.MD{flightmsg.PinnedKey: {"true"}})
	}
}

// interceptHeaders returns a value of the call's context. grpc.SendHeader finds
// its stream there, so while a change is pending, the stream is one that flushes first.
func (c *Call) interceptHeaders(value any) any {
	if c.replyState() == pending {
		if stream, ok := value.(grpc.ServerTransportStream); ok && !callerNeedsOwnStream() {
			return flushingStream{stream, c}
		}
	}
	return value
}

type flushingStream struct {
	grpc.ServerTransportStream
	call *Call
}

func (s flushingStream) SendHeader(md metadata.MD) error {
	s.call.Flush()
	return s.ServerTransportStream.SendHeader(md)
}

// callerNeedsOwnStream reports whether the stream is for one of the two gRPC
// functions that refuse any type but gRPC's own. They look it up exactly as
// grpc.SendHeader does, so only the stack tells them apart.
func callerNeedsOwnStream() bool {
	var stack [32]uintptr
	frames := runtime.CallersFrames(stack[:runtime.Callers(2, stack[:])])
	for {
		switch frame, more := frames.Next(); frame.Function {
		case "google.golang.org/grpc.SetSendCompressor", "google.golang.org/grpc.ClientSupportedCompressors":
			return true
		default:
			if !more {
				return false
			}
		}
	}
}
