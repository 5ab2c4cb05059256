package jar

import (
	"context"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
)

var errPlaintext = status.Error(codes.FailedPrecondition,
	"middleware: the session cookie is Secure and this connection has no TLS, so the call would run without its session")

// A tlsGuard stops a call with Secure cookies before it is written to a
// plaintext connection. Call credentials are the one hook that gRPC runs after
// it has picked the connection, and before it sends.
type tlsGuard struct {
	inner   credentials.PerRPCCredentials // the caller's own, which the guard displaces
	refused atomic.Bool
}

func newTLSGuard(opts []grpc.CallOption) *tlsGuard {
	guard := new(tlsGuard)
	for _, opt := range opts {
		if creds, ok := opt.(grpc.PerRPCCredsCallOption); ok {
			guard.inner = creds.Creds
		}
	}
	return guard
}

func (g *tlsGuard) GetRequestMetadata(ctx context.Context, uri ...string) (map[string]string, error) {
	info, _ := credentials.RequestInfoFromContext(ctx)
	if credentials.CheckSecurityLevel(info.AuthInfo, credentials.PrivacyAndIntegrity) != nil {
		g.refused.Store(true)
		return nil, status.Error(codes.Unauthenticated, "middleware: a Secure cookie needs TLS")
	}
	if g.inner == nil {
		return nil, nil
	}
	return g.inner.GetRequestMetadata(ctx, uri...)
}

func (g *tlsGuard) RequireTransportSecurity() bool {
	return g.inner != nil && g.inner.RequireTransportSecurity()
}
