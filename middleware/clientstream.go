package middleware

import (
	"context"
	"io"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// A clientStream takes cookies from a stream as soon as they can be had
// without waiting.
type clientStream struct {
	grpc.ClientStream
	exchange
	opened    atomic.Bool // publishes ClientStream to onFinish
	finished  atomic.Bool
	sawHeader atomic.Bool
	opts      [3]grpc.CallOption // spares most calls an allocation
}

func (s *clientStream) open(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, streamer grpc.Streamer, opts []grpc.CallOption, hasTurn bool) error {
	opts = append(append(s.opts[:0], opts...), &s.exchange, grpc.OnFinish(s.onFinish))
	err := s.send(ctx, cc, opts, hasTurn, func(ctx context.Context, opts []grpc.CallOption) (err error) {
		s.finished.Store(false) // A start that the TLS guard stopped has finished too.
		s.ClientStream, err = streamer(ctx, desc, cc, method, opts...)
		return err
	})
	if err != nil {
		return err
	}
	s.opened.Store(true)
	if s.finished.Load() {
		s.onFinish(ctx.Err())
	}
	return nil
}

// onFinish covers a stream that is cancelled and never read again; gRPC calls
// it from a goroutine that it has for the stream in any case.
func (s *clientStream) onFinish(err error) {
	s.finished.Store(true)
	if err != nil && s.opened.Load() {
		// Older releases of gRPC call this under a lock that Header takes.
		go s.takeAll(err) //nolint:errcheck // No one is waiting for an error.
	}
}

func (s *clientStream) takeAll(end error) error {
	var header metadata.MD
	if !s.sawHeader.Load() {
		header, _ = s.ClientStream.Header()
	}
	return s.take(trailersTaken, header, s.Trailer(), end)
}

func (s *clientStream) Header() (metadata.MD, error) {
	header, err := s.ClientStream.Header()
	if header == nil { // The stream ended without headers.
		_ = s.take(trailersTaken, nil, s.Trailer(), err) // RecvMsg reports it.
		return nil, err
	}
	full := s.take(headersTaken, header, nil, nil)
	s.sawHeader.Store(true)
	if err != nil {
		return header, err
	}
	return header, full
}

func (s *clientStream) RecvMsg(m any) error {
	err := s.ClientStream.RecvMsg(m)
	if err != nil {
		if full := s.takeAll(err); full != nil && err == io.EOF { //nolint:errorlint // gRPC returns it bare.
			return full
		}
		return err
	}
	if !s.sawHeader.Load() {
		_, err = s.Header()
	}
	if err == nil && s.finished.Load() { // as a call with one response has by now
		err = s.takeAll(nil)
	}
	return err
}
