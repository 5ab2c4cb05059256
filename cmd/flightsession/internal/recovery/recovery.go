// Package recovery turns a handler's panic into an error.
package recovery

import (
	"context"
	"log/slog"
	"runtime/debug"

	"github.com/apache/arrow/go/v16/arrow/flight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// Middleware keeps a panic in one call from ending the server. Arrow's own
// handlers panic on some malformed requests.
func Middleware(logger *slog.Logger) flight.ServerMiddleware {
	guard := func(method string, err *error) {
		if p := recover(); p != nil {
			logger.Error("handler panicked", "method", method, "panic", p, "stack", string(debug.Stack()))
			*err = status.Error(codes.Internal, "the server failed on this request")
		}
	}
	return flight.ServerMiddleware{
		Unary: func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (_ any, err error) {
			defer guard(info.FullMethod, &err)
			return handler(ctx, req)
		},
		Stream: func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) (err error) {
			defer guard(info.FullMethod, &err)
			return handler(srv, stream)
		},
	}
}
