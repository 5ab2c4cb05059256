package middleware

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/internal/engine"
	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/internal/flightmsg"
	"github.com/flightsession/flightsession/session"
)

// ServerInterceptors is assignable to flight.ServerMiddleware of every Arrow
// major. Its fields are also plain gRPC interceptors.
type ServerInterceptors = struct {
	Stream grpc.StreamServerInterceptor
	Unary  grpc.UnaryServerInterceptor
}

// Server returns interceptors that give each Flight call its session. Install
// them after authentication. Calls to other services pass untouched.
//
// A handler's panic goes on to outer interceptors, with the session intact.
func Server(m *session.Manager, cfg Config) (ServerInterceptors, error) {
	manager := (*engine.Manager)(m)
	traits, valid := manager.Traits()
	if !valid {
		return ServerInterceptors{}, errors.New("middleware: the manager must come from session.NewStateful or session.NewStateless")
	}
	carrier, err := cfg.carrier(traits)
	if err != nil {
		return ServerInterceptors{}, err
	}
	s := &server{cfg: cfg, manager: manager, carrier: carrier, render: carrier.render}
	return ServerInterceptors{Stream: s.stream, Unary: s.unary}, nil
}

type server struct {
	cfg     Config
	manager *engine.Manager
	carrier carrier
	render  func(engine.Change) metadata.MD
}

func (s *server) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if !strings.HasPrefix(info.FullMethod, flightmsg.Service) {
		return handler(ctx, req)
	}
	call, err := s.begin(ctx, info.FullMethod, true)
	if err != nil {
		return nil, s.refuse(ctx, err)
	}
	defer call.End()
	if s.cfg.Start == StartOnUnary {
		if _, err := call.Start(); err != nil {
			return nil, err
		}
	}
	response, err := handler(call, req)
	if cause := call.Interrupted(); cause != nil { // See runStream.
		return nil, cause
	}
	return response, err
}

func (s *server) stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if !strings.HasPrefix(info.FullMethod, flightmsg.Service) {
		return handler(srv, stream)
	}
	if info.FullMethod == flightmsg.Handshake {
		return s.handshake(srv, stream, handler)
	}
	ctx := stream.Context()
	call, err := s.begin(ctx, info.FullMethod, true)
	if err != nil {
		if info.FullMethod == flightmsg.DoAction && errors.Is(err, session.ErrLost) {
			return s.refuseAction(stream, err)
		}
		return s.refuse(ctx, err)
	}
	defer call.End()
	return runStream(srv, stream, call, handler)
}

func runStream(srv any, stream grpc.ServerStream, call *engine.Call, handler grpc.StreamHandler) error {
	err := handler(srv, &serverStream{stream, call})
	// Even if err is nil: a handler that stops at its context's end and reports
	// success has sent only part of its result.
	if cause := call.Interrupted(); cause != nil {
		return cause
	}
	return err
}

// begin starts a call, with the token that it carries or without.
func (s *server) begin(ctx context.Context, method string, withToken bool) (*engine.Call, error) {
	r := engine.Request{Render: s.render, Bearer: s.cfg.Bearer != nil, Handshake: method == flightmsg.Handshake}
	if withToken {
		r.Token, r.IdleClock = s.carrier.read(ctx)
	}
	if method == flightmsg.DoGet {
		r.Snapshot = engine.SnapshotIn(ctx)
	}
	if r.Bearer && r.Token == "" {
		var err error
		if r.Principal, err = s.cfg.Bearer(ctx); err != nil {
			return nil, fault.Unauthenticated(err)
		}
	}
	return s.manager.Begin(ctx, r)
}

// handshake lets a client with a lost session log in again.
func (s *server) handshake(srv any, stream grpc.ServerStream, handler grpc.StreamHandler) (err error) {
	ctx := stream.Context()
	call, err := s.begin(ctx, flightmsg.Handshake, true)
	if errors.Is(err, session.ErrLost) {
		if call, err = s.begin(ctx, flightmsg.Handshake, false); err == nil {
			call.Clear()
		}
	}
	if err != nil {
		return err
	}
	defer call.End()
	var started bool
	if s.cfg.Start != StartOnWrite || s.cfg.Bearer != nil {
		if started, err = call.Start(); err != nil {
			return err
		}
	}
	if err = runStream(srv, stream, call, handler); err != nil && started {
		// A failed login keeps no session. If the store fails too, it expires.
		_ = session.Close(context.WithoutCancel(call))
	}
	return err
}

// refuse returns the answer to a call that could not begin.
func (s *server) refuse(ctx context.Context, err error) error {
	if !errors.Is(err, session.ErrLost) {
		return err
	}
	if s.cfg.Bearer != nil {
		loggedOut := status.Convert(err).Proto()
		loggedOut.Code = int32(codes.Unauthenticated)
		return status.ErrorProto(loggedOut)
	}
	if !s.cfg.KeepRefusing {
		s.clear(ctx)
	}
	return err
}

// refuseAction is refuse, except that closing a lost session succeeds.
func (s *server) refuseAction(stream grpc.ServerStream, lost error) error {
	action, _, err := flightmsg.Peek(stream, "Action")
	if err != nil || flightmsg.TypeOf(action) != flightmsg.CloseSession {
		return s.refuse(stream.Context(), lost)
	}
	s.clear(stream.Context())
	return flightmsg.SendResult(stream, []byte(flightmsg.Closed))
}

func (s *server) clear(ctx context.Context) {
	deletion := s.render(engine.Change{Clear: true})
	// These fail only if the headers have left or the client has.
	_ = grpc.SetHeader(ctx, deletion)
	_ = grpc.SetTrailer(ctx, deletion)
}

// A serverStream puts the session's cookie in the headers just before they leave.
type serverStream struct {
	grpc.ServerStream
	call *engine.Call
}

func (s *serverStream) Context() context.Context { return s.call }

func (s *serverStream) SendHeader(md metadata.MD) error {
	s.call.Flush()
	return s.ServerStream.SendHeader(md)
}

func (s *serverStream) SendMsg(m any) error {
	if err := s.call.Interrupted(); err != nil {
		return err
	}
	s.call.Flush()
	return s.ServerStream.SendMsg(m)
}

func (s *serverStream) RecvMsg(m any) error {
	if err := s.call.Interrupted(); err != nil {
		return err
	}
	return s.ServerStream.RecvMsg(m)
}
