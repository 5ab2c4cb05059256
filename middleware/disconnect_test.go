package middleware_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/apache/arrow/go/v16/arrow/flight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/middleware"
	"github.com/flightsession/flightsession/session"
)

const patience = 2 * time.Second

// A watchedResource tells why its values have closed.
type watchedResource struct {
	*session.Resource[int]
	closed chan session.Reason
}

func newWatchedResource(name string) watchedResource {
	closed := make(chan session.Reason, 16)
	return watchedResource{&session.Resource[int]{
		Name:  name,
		Open:  func(context.Context) (int, error) { return 0, nil },
		Close: func(_ context.Context, _ int, why session.Reason) error { closed <- why; return nil },
	}, closed}
}

// closedAfter lets fake time pass, and returns why a value has closed, or "".
func (r watchedResource) closedAfter(d time.Duration) session.Reason {
	time.Sleep(d)
	synctest.Wait()
	select {
	case why := <-r.closed:
		return why
	default:
		return ""
	}
}

func TestAClientThatHasGoneLosesOnlyItsPins(t *testing.T) {
	ft.BothModesOnFakeTime(t, func(t *testing.T, cfg ft.Config) {
		cfg.DisconnectTimeout = patience
		s, pinned, plain := ft.Start(t, cfg), newWatchedResource("pinned"), newWatchedResource("plain")
		c := s.Dial()
		back := s.Dial().With("cookie", c.Do(func(ctx context.Context) error {
			return errors.Join(ft.Put(ctx, "a", "x"), ft.Using(plain.Resource)(ctx), pinned.Pin(ctx))
		}).Cookie())
		ft.Equal(t, pinned.closedAfter(time.Minute), "")

		c.Conn.Close()
		ft.Equal(t, pinned.closedAfter(patience-time.Millisecond), "")
		ft.Equal(t, pinned.closedAfter(time.Millisecond), session.ReasonDisconnected)
		ft.Equal(t, plain.closedAfter(time.Minute), "")
		ft.Equal(t, back.Options()["a"], "x")
		ft.WantCode(t, back.Do(ft.Using(pinned.Resource)).Err, codes.FailedPrecondition, "pinned state lost", "disconnected")
	})
}

func TestAClientThatReconnectsInTimeLosesNothing(t *testing.T) {
	ft.BothModesOnFakeTime(t, func(t *testing.T, cfg ft.Config) {
		cfg.DisconnectTimeout = patience
		s, r := ft.Start(t, cfg), newWatchedResource("r")
		c := s.Dial()
		cookie := c.Do(r.Pin).Cookie()
		for range 3 {
			c.Conn.Close()
			time.Sleep(patience / 2)
			c = s.Dial().With("cookie", cookie)
			ft.OK(t, c.Do(nil).Err)
			ft.Equal(t, r.closedAfter(time.Minute), "")
		}
		c.Conn.Close()
		ft.Equal(t, r.closedAfter(patience), session.ReasonDisconnected)
	})
}

func TestEitherConnectionOfAClientKeepsItsPins(t *testing.T) {
	for _, readerClosesFirst := range []bool{true, false} {
		ft.FakeTime(t, func(t *testing.T) {
			cfg := ft.Config{DisconnectTimeout: patience}
			cfg.SQL.TicketKeys = []session.Key{session.NewKey()}
			s, r := ft.Start(t, cfg), newWatchedResource("r")
			planner, reader := s.Client(), s.Dial()
			planner.Set("a", "x")
			ft.OK(t, reader.Redeem(ft.Must(planner.Plan(nil)), r.Pin).Err)
			first, last := planner, reader
			if readerClosesFirst {
				first, last = reader, planner
			}
			first.Conn.Close()
			ft.Equal(t, r.closedAfter(time.Minute), "")
			last.Conn.Close()
			ft.Equal(t, r.closedAfter(patience), session.ReasonDisconnected)
		})
	}
}

func TestAPinMadeAfterItsClientHasGoneIsLost(t *testing.T) {
	ft.FakeTime(t, func(t *testing.T) {
		s, r := ft.Start(t, ft.Config{DisconnectTimeout: patience}), newWatchedResource("r")
		c := s.Client()
		c.Set("a", "x")
		finish := c.Start(ft.After(time.Minute, func(ctx context.Context) error { return r.Pin(context.WithoutCancel(ctx)) }))
		c.Conn.Close()
		finish()
		ft.Equal(t, r.closedAfter(time.Minute), session.ReasonDisconnected)
	})
}

func TestWithNoDisconnectTimeoutAPinOutlastsItsConnection(t *testing.T) {
	ft.FakeTime(t, func(t *testing.T) {
		c, r := ft.Start(t, ft.Config{}).Client(), newWatchedResource("r")
		ft.OK(t, c.Do(r.Pin).Err)
		c.Conn.Close()
		ft.Equal(t, r.closedAfter(time.Hour), "")
	})
}

func TestAConnectionWithManySessionsRemembersThoseWithPins(t *testing.T) {
	if testing.Short() {
		t.Skip("it makes 8,000 calls")
	}
	s, r := ft.Start(t, ft.Config{Stateless: true, DisconnectTimeout: 10 * time.Millisecond}), newWatchedResource("r")
	c := s.Dial()
	ft.OK(t, c.Do(r.Pin).Err)
	startSessions := func(n int) {
		for range n {
			ft.OK(t, c.Do(func(ctx context.Context) error { return ft.Put(ctx, "a", "x") }).Err)
			s.ForgetEvents()
		}
	}
	startSessions(2100)
	before := ft.Heap()
	startSessions(6 * 1024) // To remember them all would take about 1 MB.
	if growth := ft.Heap() - before; growth > 400<<10 {
		t.Errorf("the heap grew by %d bytes", growth)
	}
	ft.Equal(t, len(r.closed), 0)
	c.Conn.Close()
	ft.Eventually(t, "the pinned value closes", func() bool { return len(r.closed) == 1 })
}

// pinningService pins a resource in each GetFlightInfo.
type pinningService struct {
	flight.BaseFlightServer
	resource watchedResource
}

func (s *pinningService) GetFlightInfo(ctx context.Context, _ *flight.FlightDescriptor) (*flight.FlightInfo, error) {
	return new(flight.FlightInfo), s.resource.Pin(ctx)
}

func TestUnderServeHTTPTheEndOfARequestIsNoDisconnection(t *testing.T) {
	manager, r := ft.Must(session.NewStateful(session.NewMemoryStore(), session.Config{})), newWatchedResource("r")
	defer manager.Shutdown(t.Context()) //nolint:errcheck // It fails only if the test has ended.
	sessions := ft.Must(middleware.Server(manager, middleware.Config{}))
	server := grpc.NewServer(grpc.UnaryInterceptor(sessions.Unary), middleware.DisconnectTimeout(manager, time.Millisecond))
	flight.RegisterFlightServiceServer(server, &pinningService{resource: r})
	web := httptest.NewUnstartedServer(server)
	web.Config.Protocols = new(http.Protocols)
	web.Config.Protocols.SetUnencryptedHTTP2(true)
	web.Start()
	defer web.Close()
	c := ft.At(t, web.Listener.Addr().String()).Client()
	for range 3 {
		ft.OK(t, c.Do(nil).Err)
		time.Sleep(20 * time.Millisecond)
	}
	ft.Equal(t, len(r.closed), 0)
}
