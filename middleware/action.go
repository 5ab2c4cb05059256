package middleware

import (
	"context"
	"io"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/internal/flightmsg"
)

// maxReadAhead bounds the results kept for a session action, which should have one.
const maxReadAhead = 8

// An actionStream is a DoAction. It opens only when the action is sent, since
// the action's type decides whether it must wait its turn for the cookies.
//
// An action that changes the session runs to its end inside SendMsg, so the
// turn never depends on the caller reading the stream.
type actionStream struct {
	jar      *Jar
	ctx      context.Context
	desc     *grpc.StreamDesc
	cc       *grpc.ClientConn
	streamer grpc.Streamer
	opts     []grpc.CallOption

	once    sync.Once
	stream  clientStream
	openErr error

	results []proto.Message // read ahead
	end     error           // what came after them, if the stream ended
}

func (a *actionStream) open(hasTurn bool) {
	a.stream.jar = a.jar
	a.openErr = a.stream.open(a.ctx, a.desc, a.cc, flightmsg.DoAction, a.streamer, a.opts, hasTurn)
}

// ready opens the stream if SendMsg has not.
func (a *actionStream) ready() error {
	a.once.Do(func() { a.open(false) })
	return a.openErr
}

func (a *actionStream) SendMsg(m any) (err error) {
	if kind := flightmsg.TypeOf(m); kind == flightmsg.SetSessionOptions || kind == flightmsg.CloseSession {
		ran := false
		a.once.Do(func() { ran, err = true, a.runInTurn(m, kind == flightmsg.CloseSession) })
		if ran {
			return err
		}
	}
	if err := a.ready(); err != nil {
		return err
	}
	return a.stream.SendMsg(m)
}

func (a *actionStream) runInTurn(action any, closes bool) error {
	j := a.jar
	j.mu.Lock()
	s := j.siteFor(a.cc.Target())
	j.mu.Unlock()
	if a.openErr = s.await(a.ctx); a.openErr != nil {
		return a.openErr
	}
	defer func() { <-s.turn }()
	if a.open(true); a.openErr != nil {
		return a.openErr
	}
	// io.EOF means that the server has answered already.
	if err := a.stream.SendMsg(action); err != nil && err != io.EOF { //nolint:errorlint // gRPC returns it bare.
		return err
	}
	if err := a.stream.CloseSend(); err != nil {
		return err
	}
	for a.end == nil && len(a.results) < maxReadAhead {
		result, err := flightmsg.New("Result")
		if err != nil {
			return err
		}
		if a.end = a.stream.RecvMsg(result); a.end == nil {
			a.results = append(a.results, result)
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	switch x := &a.stream.exchange; {
	case len(a.results) == 0 || x.call <= j.reset:
	case closes && flightmsg.DidClose(flightmsg.BodyOf(a.results[0])):
		// Arrow's C++ server sends no deletion, and then refuses the cookie.
		x.site.dropSession(j.clock)
	case !closes && x.site.lostDuring(x.call):
		// Success would promise options that the next call will not have.
		a.results, a.end = nil, errLostDuringSet
	}
	return nil
}

var errLostDuringSet = fault.Status(codes.NotFound, fault.InfoLost,
	"session lost: it ended while its options were being set; set them again").Err()

func (a *actionStream) RecvMsg(m any) error {
	if err := a.ready(); err != nil {
		return err
	}
	if len(a.results) > 0 {
		result := a.results[0]
		a.results = a.results[1:]
		return flightmsg.Copy(m, result)
	}
	if a.end != nil {
		return a.end
	}
	return a.stream.RecvMsg(m)
}

func (a *actionStream) CloseSend() error {
	if err := a.ready(); err != nil {
		return err
	}
	return a.stream.CloseSend()
}

func (a *actionStream) Header() (metadata.MD, error) {
	if err := a.ready(); err != nil {
		return nil, err
	}
	return a.stream.Header()
}

func (a *actionStream) Trailer() metadata.MD {
	if a.ready() != nil {
		return nil
	}
	return a.stream.Trailer()
}

// Context does not open the stream: an outer interceptor may ask before the
// action is sent, and must not cost it its turn.
func (a *actionStream) Context() context.Context {
	if a.stream.opened.Load() {
		return a.stream.Context()
	}
	return a.ctx
}
