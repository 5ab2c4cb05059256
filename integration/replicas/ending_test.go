package replicas

import (
	"context"
	"errors"
	"net"
	"testing"
	"time"

	"github.com/apache/arrow/go/v16/arrow/flight"
	"google.golang.org/grpc/codes"

	sessionsql "github.com/flightsession/flightsession/flightsql"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/session"
)

// A node is a Flight server in this process, with a manager and connections to
// the store of its own. Unlike serve, it tells when its resources close and why.
type node struct {
	flight.BaseFlightServer
	addr     string
	manager  *session.Manager
	resource session.Resource[string]
	opened   chan string // a session's id
	closed   chan session.Reason
}

func newNode(t *testing.T, storeURL string, keys []session.Key, cfg session.Config) *node {
	t.Helper()
	store := openStore(t, storeURL)
	var err error
	n := &node{opened: make(chan string, 10), closed: make(chan session.Reason, 10)}
	n.resource.Open = func(ctx context.Context) (string, error) {
		state, err := session.Get(ctx)
		n.opened <- state.ID
		return state.ID, err
	}
	n.resource.Close = func(_ context.Context, _ string, why session.Reason) error {
		n.closed <- why
		return nil
	}
	cfg.CheckInterval = 100 * time.Millisecond
	cfg.Principal = func(context.Context) (string, error) { return "reader", nil }
	if keys == nil {
		n.manager, err = session.NewStateful(store, cfg)
	} else {
		cfg.Revocations = store
		n.manager, err = session.NewStateless(keys, cfg)
	}
	must(t, err)
	interceptors, err := sessionsql.Server(n.manager, sessionsql.Config{})
	must(t, err)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	n.addr = listener.Addr().String()
	server := flight.NewServerWithMiddleware([]flight.ServerMiddleware{interceptors})
	server.InitListener(listener)
	server.RegisterFlightService(n)
	served := inBackground(server.Serve)
	t.Cleanup(func() {
		err := n.manager.Shutdown(context.Background())
		server.Shutdown()
		must(t, errors.Join(err, <-served))
	})
	return n
}

// GetSchema opens the session's resource, and waits to be cancelled if the
// descriptor has a command.
func (n *node) GetSchema(ctx context.Context, d *flight.FlightDescriptor) (*flight.SchemaResult, error) {
	_, err := n.resource.Get(ctx)
	if err == nil && len(d.Cmd) > 0 {
		<-ctx.Done()
		err = ctx.Err()
	}
	return &flight.SchemaResult{}, err
}

func (c *client) useResource(command string) error {
	ctx, cancel := c.context()
	defer cancel()
	_, err := c.GetSchema(ctx, &flight.FlightDescriptor{Cmd: []byte(command)})
	return err
}

// An ending is a way for one node to end a session that two others are using.
type ending struct {
	name string
	cfg  session.Config
	want session.Reason
	end  func(c *client, manager *session.Manager, id string) error
}

var endings = []ending{
	{"close", session.Config{}, session.ReasonClosed, func(c *client, _ *session.Manager, _ string) error {
		return c.closeSession()
	}},
	{"kill", session.Config{}, session.ReasonKilled, func(c *client, m *session.Manager, id string) error {
		_, err := m.Kill(c.t.Context(), id)
		return err
	}},
	{"lifetime", session.Config{Lifetime: 4 * time.Second}, session.ReasonLifetime, nil},
	{"kill principal", session.Config{}, session.ReasonKilled, func(c *client, m *session.Manager, _ string) error {
		_, err := m.KillPrincipal(c.t.Context(), "reader")
		return err
	}},
}

func TestEndReachesOtherReplicas(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, store *testserver.Store) {
		t.Parallel() // It is mostly waiting.
		for mode, keys := range map[string][]session.Key{"stateful": nil, "stateless": {session.NewKey()}} {
			for _, e := range endings {
				if e.end == nil && keys != nil {
					continue // A token's lifetime does not involve the store.
				}
				t.Run(mode+" "+e.name, func(t *testing.T) { testEnding(t, store.URL, keys, e) })
			}
		}
		t.Run("idle", func(t *testing.T) { testIdle(t, store.URL) })
	})
}

func testEnding(t *testing.T, storeURL string, keys []session.Key, e ending) {
	home, busy, quiet := newNode(t, storeURL, keys, e.cfg), newNode(t, storeURL, keys, e.cfg), newNode(t, storeURL, keys, e.cfg)
	c := startSession(t, home.addr)
	caller, old := c.copyTo(busy.addr), c.copyTo(quiet.addr)
	must(t, old.useResource(""))
	running := inBackground(func() error { return caller.useResource("wait") })
	id := await(t, "the call to start", busy.opened)

	if e.end != nil {
		select {
		case err := <-running:
			t.Fatalf("the call ended early: %v", err)
		case why := <-quiet.closed:
			t.Fatalf("a resource closed early: %v", why)
		case <-time.After(300 * time.Millisecond):
		}
		must(t, e.end(c, home.manager, id))
	}

	expectCode(t, "the running call", <-running, codes.NotFound)
	for _, n := range []*node{busy, quiet} {
		if why := await(t, "a resource to close", n.closed); why != e.want {
			t.Errorf("a resource closed as %q, want %q", why, e.want)
		}
	}
	expectCode(t, "the old cookie", old.has("app.name", "first"), codes.NotFound)
}

// A call on one node keeps a session alive for another, which hears nothing.
func testIdle(t *testing.T, storeURL string) {
	const idle = 3 * time.Second
	cfg := session.Config{IdleTimeout: idle}
	busy, quiet := newNode(t, storeURL, nil, cfg), newNode(t, storeURL, nil, cfg)
	c := startSession(t, quiet.addr)
	must(t, c.useResource(""))

	ctx, cancel := context.WithTimeout(t.Context(), idle*3/2)
	defer cancel()
	_, err := c.copyTo(busy.addr).GetSchema(ctx, &flight.FlightDescriptor{Cmd: []byte("wait")})
	expectCode(t, "the long call", err, codes.DeadlineExceeded)
	if len(quiet.closed) > 0 {
		t.Fatal("a resource closed while its session was in use elsewhere")
	}
	for _, n := range []*node{busy, quiet} {
		if why := await(t, "a resource to close", n.closed); why != session.ReasonIdle {
			t.Errorf("a resource closed as %q, want idle", why)
		}
	}
	expectCode(t, "the old cookie", c.has("app.name", "first"), codes.NotFound)
}
