package jar

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/flightsession/flightsession/internal/flightmsg"
)

// A callKind says what a call has to do with the session.
type callKind int8

const (
	// callInSession runs on the session's options. Most calls do.
	callInSession callKind = iota
	// callGetOptions is GetSessionOptions, which a lost session answers with the defaults.
	callGetOptions
	// callLogin is Handshake, which may have to come before a session can be restored.
	callLogin
	// callIndependent needs no session: it is to another service, or has a sealed ticket.
	callIndependent
	// callAction is made while its caller holds the host's action lock.
	callAction
)

func kindOf(method string) callKind {
	switch {
	case method == flightmsg.Handshake:
		return callLogin
	case strings.HasPrefix(method, flightmsg.Service):
		return callInSession
	}
	return callIndependent
}

// A nextHop is the rest of the interceptor chain, with the caller's options.
// It has the invoker of a unary call, or the streamer of a stream.
type nextHop struct {
	conn     *grpc.ClientConn
	opts     []grpc.CallOption
	invoker  grpc.UnaryInvoker
	streamer grpc.Streamer
}

// A call is one call's dealings with a jar. It is also a call option, by
// which a second copy of the jar's interceptor knows to stand aside.
type call struct {
	grpc.EmptyCallOption
	jar *Jar

	// admit sets these, before the call is sent.
	host   *host
	to     *destination
	number uint64
	token  string // the session's name=value as the call carries it, or ""

	// failure is set if the jar fails a call that the server did not.
	failure atomic.Pointer[error]

	// The jar's lock guards these three.
	taken   *[]cookie // the cookies of its stage, or nil
	stage   responseStage
	started bool // The call left with no token, and was given one.

	kind callKind
	// unconfirmed is set for a login if the jar could not check beforehand that
	// the session is alive.
	unconfirmed bool
}

func (j *Jar) installedIn(opts []grpc.CallOption) bool {
	for _, opt := range opts {
		if c, ok := opt.(*call); ok && c.jar == j {
			return true
		}
	}
	return false
}

// hostOf returns what the jar holds for a call's destination. j must be locked.
func (j *Jar) hostOf(next *nextHop) (*host, *destination) {
	h, to := j.hosts.find(next.conn, next.opts, func(h *host) bool { return h.token != "" || j.holds(h) })
	h.dropExpired()
	return h, to
}

// Unary is a gRPC client interceptor.
func (j *Jar) Unary(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	if j.installedIn(opts) {
		return invoker(ctx, method, req, reply, cc, opts...)
	}
	return j.newCall(kindOf(method)).invoke(ctx, &nextHop{conn: cc, opts: opts, invoker: invoker}, method, req, reply)
}

// A unaryCall is a call with one response.
type unaryCall struct {
	call
	header, trailer metadata.MD
}

func (j *Jar) newCall(kind callKind) *unaryCall { return &unaryCall{call: call{jar: j, kind: kind}} }

func (c *unaryCall) invoke(ctx context.Context, next *nextHop, method string, req, reply any) error {
	cookies, err := c.admit(ctx, next)
	if err != nil {
		return err
	}
	opts := append(slices.Clip(next.opts), &c.call, grpc.Header(&c.header), grpc.Trailer(&c.trailer))
	err = c.jar.send(ctx, &cookies, opts, func(ctx context.Context, opts []grpc.CallOption) error {
		return next.invoker(ctx, method, req, reply, next.conn, opts...)
	})
	c.take(stageTrailers, c.header, c.trailer, err)
	return c.outcome(err)
}

// admit waits until the call may go, numbers it, and returns its cookies.
func (c *call) admit(ctx context.Context, next *nextHop) (outgoing, error) {
	j := c.jar
	j.mu.Lock()
	h, to := j.hostOf(next)
	// A call that overtook the action which starts a session could start a
	// second one, and lose the first.
	starting := h.actionRunning() && (h.token == "" || h.actionIsFirst || h.state != sessionLive)
	restores := c.kind == callInSession || c.kind == callGetOptions
	if c.kind != callAction && (starting || restores && h.state == sessionRestoreDue) {
		j.mu.Unlock()
		err := h.lockActions(ctx)
		if err != nil {
			return outgoing{}, err
		}
		if restores {
			err = j.restoreIfDue(ctx, h, next)
		}
		j.mu.Lock()
		h.actionIsFirst = false
		h.unlockActions() // under the jar's lock, so that the next action gets a later number
		if err != nil {
			j.mu.Unlock()
			return outgoing{}, err
		}
		h, to = j.hostOf(next)
	}
	defer j.mu.Unlock()
	if c.kind == callInSession && j.holds(h) {
		return outgoing{}, h.refusal()
	}
	if c.kind == callAction {
		h.actionIsFirst = h.token == ""
	}
	j.latestCall++
	h.latestCall = j.latestCall
	c.host, c.to, c.number, c.token = h, to, j.latestCall, h.token
	return h.outgoing, nil
}
