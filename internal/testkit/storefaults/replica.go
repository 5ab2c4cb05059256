package storefaults

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/flightsession/flightsession/internal/flightmsg"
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

// Call runs handler as a call of the client.
func (r Replica) Call(client context.Context, handler func(context.Context) error) error {
	_, err := r.Intercept(client, nil, &grpc.UnaryServerInfo{FullMethod: flightmsg.GetFlightInfo}, func(ctx context.Context, _ any) (any, error) {
		return nil, handler(ctx)
	})
	return err
}

// A Holder is a session that has a resource open on a replica.
type Holder struct {
	ID string
	// Closed gets the reason when the resource closes.
	Closed <-chan session.Reason
}

// HoldResources starts n sessions, and leaves each idle with a resource open.
func (r Replica) HoldResources(t *testing.T, n int) []Holder {
	t.Helper()
	resource := &session.Resource[chan session.Reason]{
		Open: func(context.Context) (chan session.Reason, error) { return make(chan session.Reason, 1), nil },
		Close: func(_ context.Context, closed chan session.Reason, why session.Reason) error {
			closed <- why
			return nil
		},
	}
	holders := make([]Holder, n)
	var running errgroup.Group
	running.SetLimit(64)
	for i := range holders {
		running.Go(func() error {
			return r.Call(t.Context(), func(ctx context.Context) error {
				closed, openErr := resource.Get(ctx)
				state, err := session.Get(ctx)
				holders[i] = Holder{state.ID, closed}
				return errors.Join(openErr, err)
			})
		})
	}
	testserver.Must(t, running.Wait())
	return holders
}

// ExpectClosed waits for the resource to close.
func (h Holder) ExpectClosed(t *testing.T, want session.Reason) {
	t.Helper()
	select {
	case why := <-h.Closed:
		if why != want {
			t.Errorf("the resource closed as %q, want %q", why, want)
		}
	case <-time.After(30 * time.Second):
		t.Fatal("the resource is still open after 30 seconds")
	}
}
