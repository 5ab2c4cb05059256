package middleware_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/flightsession/flightsession/internal/engine"
	"github.com/flightsession/flightsession/internal/fault"
	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/middleware"
	"github.com/flightsession/flightsession/session"
)

func startingEarly(limits session.Config) (cfg ft.Config) {
	limits.Principal = ft.Principal
	cfg.Store, cfg.Session, cfg.SQL.Transport.Start = session.NewMemoryStore(), limits, middleware.StartOnUnary
	return cfg
}

func hasSession(c ft.Client) bool { return ft.Must(c.State()).ID != "" }

func TestAClientWithNoJarLeavesOnlyAFewSessions(t *testing.T) {
	s := ft.Start(t, startingEarly(session.Config{MaxSessions: 20}))
	c := s.Dial().As("user")
	for range 100 {
		ft.OK(t, c.Do(nil).Err)
	}
	ft.Equal(t, countSessions(t, s), 4)
	for range 16 {
		c := s.Client().As("user")
		ft.Equal(t, []bool{hasSession(c), hasSession(c)}, []bool{true, true})
	}
}

func TestAClientWithNoJarThatKeepsReconnectingLeavesHalfOfACap(t *testing.T) {
	for _, limits := range []session.Config{{MaxSessions: 20}, {MaxPerPrincipal: 20}} {
		cfg := startingEarly(limits)
		s := ft.Start(t, cfg)
		for range 30 {
			ft.OK(t, s.Dial().As("user").Do(nil).Err)
		}
		ft.Equal(t, countSessions(t, s), 10)
		s.Client().As("user").Set("a", "x")

		ft.Must(ft.Start(t, cfg).Manager.KillPrincipal(t.Context(), "user"))
		for range 10 { // The sessions that another replica has ended no longer count.
			ft.Equal(t, hasSession(s.Dial().As("user")), true)
		}
	}
}

func TestClientsWithJarsCanShareAConnection(t *testing.T) {
	proxy := ft.Start(t, startingEarly(session.Config{})).Dial().As("user")
	for range 20 {
		cookie := proxy.Do(nil).Cookie()
		ft.OK(t, proxy.Do(nil).Err) // This client has no jar.
		ft.Equal(t, cookie != "", true)
		ft.OK(t, proxy.With("cookie", cookie).Do(nil).Err)
	}
}

// An unwritableStore answers each save with what fail returns.
type unwritableStore struct {
	session.Store
	fail func(context.Context) error
}

func (s unwritableStore) Save(ctx context.Context, _ string, _ session.Record, _ uint64) error {
	return s.fail(ctx)
}

func TestAnEarlyStartNeverFailsItsCall(t *testing.T) {
	failing := func(fail func(context.Context) error) func(*testing.T) *ft.Server {
		return func(t *testing.T) *ft.Server {
			cfg := startingEarly(session.Config{})
			cfg.Store = unwritableStore{cfg.Store, fail}
			return ft.Start(t, cfg)
		}
	}
	for name, start := range map[string]func(*testing.T) *ft.Server{
		"at a cap": func(t *testing.T) *ft.Server {
			s := ft.Start(t, startingEarly(session.Config{MaxSessions: 1}))
			s.Dial().Set("a", "x")
			return s
		},
		"while draining": func(t *testing.T) *ft.Server {
			s := ft.Start(t, startingEarly(session.Config{}))
			ft.OK(t, s.Manager.Drain(t.Context()))
			return s
		},
		"when the store fails":  failing(func(context.Context) error { return errors.New("down") }),
		"when the store stalls": failing(func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }),
	} {
		t.Run(name, func(t *testing.T) {
			ft.FakeTime(t, func(t *testing.T) {
				c := start(t).Client().As("user")
				var cancel func()
				c.Ctx, cancel = context.WithTimeout(c.Ctx, time.Second)
				defer cancel()
				ft.Equal(t, hasSession(c), false)
				ft.OK(t, c.Shake().Err)
			})
		})
	}
}

func TestAClientWithNoJarFinishesItsWorkWhileTheServerStops(t *testing.T) {
	ft.FakeTime(t, func(t *testing.T) {
		s := ft.Start(t, startingEarly(session.Config{}))
		c := s.Dial().As("user")
		var transaction *engine.Work
		ft.OK(t, c.Do(func(ctx context.Context) error {
			transaction = ft.Must(engine.From(ctx)).BeginWork(func(why fault.Reason) { t.Errorf("the work was ended: %s", why) })
			return nil
		}).Err)
		stopped := make(chan error)
		go func() { stopped <- s.Manager.Stop(nil, time.Minute) }()
		time.Sleep(time.Second)
		ft.OK(t, c.Do(transaction.Check).Err)
		transaction.Finish()
		ft.OK(t, <-stopped)
	})
}
