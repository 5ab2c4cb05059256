// Package sessioncall runs calls through the session interceptor with no gRPC
// server, to fill a store or to time the interceptor alone.
package sessioncall

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/flightsession/flightsession/internal/flightmsg"
	"github.com/flightsession/flightsession/session"
)

var info = &grpc.UnaryServerInfo{FullMethod: flightmsg.GetFlightInfo}

// Start starts a session that update fills in. It returns ctx with the
// session's cookie added, as a server would receive it.
func Start(ctx context.Context, intercept grpc.UnaryServerInterceptor, update func(*session.State) error) (context.Context, error) {
	var reply replyStream
	_, err := intercept(grpc.NewContextWithServerTransportStream(ctx, &reply), nil, info, func(ctx context.Context, _ any) (any, error) {
		return nil, session.Update(ctx, update)
	})
	return metadata.NewIncomingContext(ctx, metadata.MD{"cookie": reply.trailer.Get("set-cookie")}), err
}

// Get returns the session that a handler sees, given a context from [Start].
func Get(ctx context.Context, intercept grpc.UnaryServerInterceptor) (state session.State, err error) {
	_, err = intercept(ctx, nil, info, func(ctx context.Context, _ any) (_ any, err error) {
		state, err = session.Get(ctx)
		return nil, err
	})
	return state, err
}

type replyStream struct{ trailer metadata.MD }

func (*replyStream) Method() string               { return info.FullMethod }
func (*replyStream) SetHeader(metadata.MD) error  { return nil }
func (*replyStream) SendHeader(metadata.MD) error { return nil }

func (s *replyStream) SetTrailer(md metadata.MD) error {
	s.trailer = metadata.Join(s.trailer, md)
	return nil
}
