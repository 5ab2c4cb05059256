package sqlsession_test

import (
	"context"
	"strings"
	"sync/atomic"

	"github.com/apache/arrow/go/v16/arrow/flight"
	"google.golang.org/grpc"
)

// A gate stops one call on the server, so that a test can order others around it.
type gate struct{ arrived, open chan struct{} }

func newGate() gate { return gate{make(chan struct{}), make(chan struct{})} }

func (g gate) wait() {
	close(g.arrived)
	<-g.open
}

// stop runs f until its call reaches the gate. resume lets it through, and returns its error.
func (g gate) stop(f func() error) (resume func() error) {
	ended := make(chan error)
	go func() { ended <- f() }()
	<-g.arrived
	return func() error {
		close(g.open)
		return <-ended
	}
}

// paused begins a call, whose handler goes on with f when resume is called.
func (c client) paused(f func(context.Context) error) (resume func() error) {
	g := newGate()
	return g.stop(func() error {
		return c.Do(func(ctx context.Context) error {
			g.wait()
			return f(ctx)
		}).Err
	})
}

// gateFirst puts a gate ahead of the session middleware, for the first call of one method.
func (c *cluster) gateFirst(method string) gate {
	g := newGate()
	var used atomic.Bool
	wait := func(fullMethod string) {
		if strings.HasSuffix(fullMethod, method) && !used.Swap(true) {
			g.wait()
		}
	}
	c.cfg.Outer = []flight.ServerMiddleware{{
		Unary: func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			wait(info.FullMethod)
			return handler(ctx, req)
		},
		Stream: func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			wait(info.FullMethod)
			return handler(srv, stream)
		},
	}}
	return g
}
