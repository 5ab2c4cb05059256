package main

import (
	"context"
	"errors"
	"io"

	"github.com/apache/arrow-go/v18/arrow/flight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
)

var plaintext = grpc.WithTransportCredentials(insecure.NewCredentials())

const sampleCookie = "arrow_flight_session_id=0e6ad1f1-7e0c-4b5b-9a3e-6f0d5c1b2a47"

// answering returns an invoker that does only what gRPC does for a jar.
func answering(header metadata.MD) grpc.UnaryInvoker {
	return func(_ context.Context, _ string, _, _ any, _ *grpc.ClientConn, opts ...grpc.CallOption) error {
		for _, opt := range opts {
			if h, ok := opt.(grpc.HeaderCallOption); ok {
				*h.HeaderAddr = header
			}
		}
		return nil
	}
}

// A cannedStream has one message.
type cannedStream struct {
	grpc.ClientStream
	ctx    context.Context
	header metadata.MD
	read   bool
}

func (s *cannedStream) Context() context.Context     { return s.ctx }
func (s *cannedStream) Header() (metadata.MD, error) { return s.header, nil }
func (*cannedStream) Trailer() metadata.MD           { return nil }
func (*cannedStream) SendMsg(any) error              { return nil }
func (*cannedStream) CloseSend() error               { return nil }

func (s *cannedStream) RecvMsg(any) error {
	if s.read {
		return io.EOF
	}
	s.read = true
	return nil
}

// jarTrials returns a unary call and a DoGet through a jar that holds a session.
func jarTrials(jar flight.ClientMiddleware) (unary, stream trial) {
	conn := must(grpc.NewClient("passthrough:///127.0.0.1:1", plaintext)) // It only names the target, and never connects.
	ctx := metadata.AppendToOutgoingContext(context.Background(), extraMetadata...)
	check(jar.Unary(ctx, getFlightInfo.FullMethod, nil, nil, conn, answering(metadata.Pairs("set-cookie", sampleCookie))))
	check(jar.Unary(ctx, getFlightInfo.FullMethod, nil, nil, conn, func(ctx context.Context, _ string, _, _ any, _ *grpc.ClientConn, _ ...grpc.CallOption) error {
		if md, _ := metadata.FromOutgoingContext(ctx); len(md["cookie"]) != 1 || md["cookie"][0] != sampleCookie {
			return errors.New("the jar did not send its cookie")
		}
		return nil
	}))
	header := metadata.Pairs("content-type", "application/grpc")
	invoker, desc := answering(header), &grpc.StreamDesc{ServerStreams: true}
	streamer := func(ctx context.Context, _ *grpc.StreamDesc, _ *grpc.ClientConn, _ string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
		return &cannedStream{ctx: ctx, header: header}, nil
	}
	opts := []grpc.CallOption{grpc.StaticMethod()} // as generated code passes
	return repeat(256, func() { check(jar.Unary(ctx, getFlightInfo.FullMethod, nil, nil, conn, invoker, opts...)) }),
		repeat(256, func() {
			s := must(jar.Stream(ctx, desc, conn, doGet, streamer, opts...))
			check(s.SendMsg(nil))
			check(s.CloseSend())
			for s.RecvMsg(nil) == nil {
			}
		})
}

const doGet = "/arrow.flight.protocol.FlightService/DoGet"

func compareJars() {
	ourUnary, ourStream := jarTrials(ourJar())
	theirUnary, theirStream := jarTrials(flight.NewClientCookieMiddleware())
	compare("client-unary", ourUnary, theirUnary)
	compare("client-stream", ourStream, theirStream)
}
