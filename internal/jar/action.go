package jar

import (
	"context"
	"encoding/base64"
	"io"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/flightsession/flightsession/internal/flightmsg"
)

// maxReadAhead bounds the results kept for a session action, which should have one.
const maxReadAhead = 8

// A deferredStream opens only when its request is sent, because the request
// decides how the jar treats it. Every DoAction is one, since the action's type
// matters. So is a DoGet during a loss, which may go on if its ticket is sealed.
// A proxy reads in a goroutine of its own, which may come first, and so waits.
//
// SetSessionOptions and CloseSession run to their end inside SendMsg, so that
// releasing the action lock never depends on the caller reading the stream.
type deferredStream struct {
	jar    *Jar
	ctx    context.Context
	desc   *grpc.StreamDesc
	method string
	next   nextHop

	once    sync.Once
	decided chan struct{} // closed once the stream has opened, or never will
	stream  clientStream  // It never opens if the jar answers the action itself.
	openErr error

	results []proto.Message // read ahead
	end     error           // what came after them, if the stream ended
}

func (d *deferredStream) open(kind callKind) error {
	d.stream.jar, d.stream.kind = d.jar, kind
	d.openErr = d.stream.open(d.ctx, d.desc, d.method, &d.next)
	return d.openErr
}

// decide runs f, which opens the stream or answers for it, unless that is done.
func (d *deferredStream) decide(f func()) {
	d.once.Do(func() {
		defer close(d.decided)
		f()
	})
}

// ready opens the stream if SendMsg has not, for a call that will send no request.
func (d *deferredStream) ready() (opened bool, err error) {
	d.decide(func() { _ = d.open(callInSession) })
	return d.stream.opened.Load(), d.openErr
}

// awaitRequest is ready, once the caller has sent its request or given up.
func (d *deferredStream) awaitRequest() (opened bool, err error) {
	select {
	case <-d.decided:
	case <-d.ctx.Done():
	}
	return d.ready()
}

func (d *deferredStream) SendMsg(m any) (err error) {
	sent := false
	d.decide(func() {
		switch actionType := flightmsg.TypeOf(m); {
		case actionType == flightmsg.SetSessionOptions || actionType == flightmsg.CloseSession:
			sent, err = true, d.changeSession(m, actionType == flightmsg.CloseSession)
		case actionType == flightmsg.GetSessionOptions:
			_ = d.open(callGetOptions)
		case hasSealedTicket(m):
			_ = d.open(callIndependent)
		default:
			_ = d.open(callInSession)
		}
	})
	switch {
	case sent:
		return err
	case d.openErr != nil:
		return d.openErr
	case !d.stream.opened.Load():
		return io.EOF
	}
	return d.stream.SendMsg(m)
}

func hasSealedTicket(m any) bool {
	ticket, ok := m.(interface{ GetTicket() []byte })
	return ok && isSealed(string(ticket.GetTicket()))
}

// isSealed reports whether text has the form of this library's sealed tokens
// and tickets, which docs/protocol.md describes.
func isSealed(text string) bool {
	const keyIDNonceAndTag = 4 + 24 + 16
	encoded, ok := strings.CutPrefix(text, "v1.")
	if !ok {
		return false
	}
	sealed, err := base64.RawURLEncoding.DecodeString(encoded)
	return err == nil && len(sealed) > keyIDNonceAndTag
}

// changeSession runs a SetSessionOptions or a CloseSession, and records its effect.
func (d *deferredStream) changeSession(action any, closes bool) error {
	j := d.jar
	j.mu.Lock()
	h, _ := j.hostOf(&d.next)
	j.mu.Unlock()
	if d.openErr = h.lockActions(d.ctx); d.openErr != nil {
		return d.openErr
	}
	defer h.unlockActions()
	if closes {
		return d.closeSession(h, action)
	}
	if d.openErr = j.restoreIfDue(d.ctx, h, &d.next); d.openErr != nil {
		return d.openErr
	}
	if err := d.setOptions(action); err != nil {
		return err
	}
	if len(d.results) > 0 {
		j.learnListed(d.ctx, h, &d.next)
	}
	return nil
}

func (d *deferredStream) setOptions(action any) error {
	if err := d.runToEnd(action); err != nil {
		return err
	}
	j, c := d.jar, &d.stream.call
	j.mu.Lock()
	defer j.mu.Unlock()
	switch {
	case len(d.results) == 0 || c.number <= j.resetAfter:
	case c.host.lostDuring(c.number):
		// Success would promise options that the next call will not have.
		d.results, d.end = nil, errLostDuringSet
	default:
		c.rememberSet(flightmsg.ActionBody(action), flightmsg.BodyOf(d.results[0]))
	}
	return nil
}

func (d *deferredStream) closeSession(h *host, action any) error {
	j := d.jar
	j.mu.Lock()
	defer j.mu.Unlock()
	// Some servers refuse to close a session that they do not have, so the jar
	// answers for one that is lost.
	if j.holds(h) && h.token == "" {
		return d.answerClosed(h)
	}
	j.mu.Unlock()
	err := d.runToEnd(action)
	j.mu.Lock()
	switch c := &d.stream.call; {
	case err != nil || c.number <= j.resetAfter:
	case IsSessionLost(d.end) && j.holds(c.host):
		return d.answerClosed(c.host)
	case len(d.results) > 0 && flightmsg.DidClose(flightmsg.BodyOf(d.results[0])):
		// Arrow's C++ server sends no deletion, and then refuses the cookie.
		c.host.forgetSession(j.latestCall)
	}
	return err
}

// answerClosed ends a loss as a successful CloseSession does. The jar must be locked.
func (d *deferredStream) answerClosed(h *host) error {
	result, err := flightmsg.New("Result")
	if err != nil {
		d.end = err
		return err
	}
	flightmsg.Set(result, "body", []byte(flightmsg.Closed))
	d.results, d.end = []proto.Message{result}, io.EOF
	h.forgetSession(d.jar.latestCall)
	return nil
}

// runToEnd sends a session action and reads its response into d.
func (d *deferredStream) runToEnd(action any) error {
	if err := d.open(callAction); err != nil {
		return err
	}
	// io.EOF means that the server has answered already.
	if err := d.stream.SendMsg(action); err != nil && err != io.EOF { //nolint:errorlint // gRPC returns it bare.
		return err
	}
	if err := d.stream.CloseSend(); err != nil {
		return err
	}
	for d.end == nil && len(d.results) < maxReadAhead {
		result, err := flightmsg.New("Result")
		if err != nil {
			return err
		}
		if d.end = d.stream.RecvMsg(result); d.end == nil {
			d.results = append(d.results, result)
		}
	}
	return nil
}

func (d *deferredStream) RecvMsg(m any) error {
	if _, err := d.awaitRequest(); err != nil {
		return err
	}
	if len(d.results) > 0 {
		result := d.results[0]
		d.results = d.results[1:]
		return flightmsg.Copy(m, result)
	}
	if d.end != nil {
		return d.end
	}
	return d.stream.RecvMsg(m)
}

func (d *deferredStream) CloseSend() error {
	if opened, err := d.ready(); !opened {
		return err
	}
	return d.stream.CloseSend()
}

func (d *deferredStream) Header() (metadata.MD, error) {
	if opened, err := d.awaitRequest(); !opened {
		return nil, err
	}
	return d.stream.Header()
}

func (d *deferredStream) Trailer() metadata.MD {
	if !d.stream.opened.Load() {
		return nil
	}
	return d.stream.Trailer()
}

// Context does not open the stream, since an outer interceptor may ask for it
// before the request is sent.
func (d *deferredStream) Context() context.Context {
	if d.stream.opened.Load() {
		return d.stream.Context()
	}
	return d.ctx
}
