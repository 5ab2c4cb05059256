package storefaults

import (
	"context"
	"log/slog"
	"testing"

	"google.golang.org/grpc"

	"github.com/flightsession/flightsession/internal/testkit/sessioncall"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/middleware"
	"github.com/flightsession/flightsession/session"
)

// A Replica is a server's session layer on a store, with no gRPC server.
type Replica struct {
	Manager   *session.Manager
	Intercept grpc.UnaryServerInterceptor
}

// NewReplica returns a replica that logs nothing, and shuts down when t ends.
func NewReplica(t *testing.T, store session.Store, cfg session.Config) Replica {
	t.Helper()
	cfg.Logger = slog.New(slog.DiscardHandler)
	m, err := session.NewStateful(store, cfg)
	testserver.Must(t, err)
	t.Cleanup(func() { testserver.Must(t, m.Shutdown(context.Background())) })
	interceptors, err := middleware.Server(m, middleware.Config{})
	testserver.Must(t, err)
	return Replica{m, interceptors.Unary}
}

// Start starts a session, and returns the context of a call that has its cookie.
func (r Replica) Start(t *testing.T) (client context.Context, id string) {
	t.Helper()
	client, err := sessioncall.Start(t.Context(), r.Intercept, func(s *session.State) error {
		s.SetOption("catalog", session.NewValue("sales"))
		return nil
	})
	testserver.Must(t, err)
	state, err := sessioncall.Get(client, r.Intercept)
	testserver.Must(t, err)
	return client, state.ID
}

// Kill ends a session, which must be live.
func (r Replica) Kill(t *testing.T, id string) {
	t.Helper()
	if killed, err := r.Manager.Kill(t.Context(), id); !killed {
		t.Fatalf("Kill returned false, %v", err)
	}
}
