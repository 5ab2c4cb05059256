package session_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/session"
)

func namedOnly(ctx context.Context) (string, error) {
	if ft.User(ctx) == "" {
		return "", errors.New("who is it")
	}
	return ft.User(ctx), nil
}

func TestPrincipalCanRefuseAllButHandshake(t *testing.T) {
	ft.BothModes(t, func(t *testing.T, cfg ft.Config) {
		cfg.Session.Principal = namedOnly
		c := ft.Start(t, cfg).Client()
		c.As("user").Set("catalog", "sales")
		ft.WantCode(t, c.Do(nil).Err, codes.Unauthenticated, "who is it")
		_, set := c.TrySet(map[string]any{"catalog": "archive"})
		ft.WantCode(t, set.Err, codes.Unauthenticated)
		ft.OK(t, c.Shake().Err)
		ft.Equal(t, c.As("user").Options()["catalog"], "sales")
	})
}

func TestLoggingInAgainKeepsOnlyThatUsersSession(t *testing.T) {
	ft.BothModes(t, func(t *testing.T, cfg ft.Config) {
		cfg.Session.Principal, cfg.Store = namedOnly, session.NewMemoryStore()
		if cfg.Stateless {
			cfg.Session.Revocations = cfg.Store
		}
		s := ft.Start(t, cfg)
		login := func(cookie, user string) string {
			r := s.Dial().With("cookie", cookie).Handling(func(s ft.Stream) error { return session.Renew(s.Context(), user) }).Shake()
			ft.OK(t, r.Err)
			return r.Cookie()
		}
		first := s.Dial().As("user").Set("catalog", "sales").Cookie()
		ft.Equal(t, s.Dial().As("other").With("cookie", login(first, "other")).Options(), map[string]any{})
		ft.Equal(t, s.Dial().As("user").With("cookie", login(first, "user")).Options()["catalog"], "sales")
		ft.WantCode(t, s.Dial().As("user").With("cookie", first).Do(nil).Err, codes.NotFound)
	})
}

func TestRenewRefusesAPrincipalThatNoLaterCallCouldHave(t *testing.T) {
	c := ft.Start(t, ft.Config{}).Client()
	c.Set("catalog", "sales")
	ft.WantCode(t, c.Do(ft.Renewing("user")).Err, codes.Internal, "Config.Principal")
	ft.OK(t, c.Do(ft.Renewing("")).Err)
	ft.Equal(t, c.Options()["catalog"], "sales")
}

// replicas returns two servers that name users, and share a store and a key.
func replicas(t *testing.T, cfg ft.Config) (here, there *ft.Server) {
	cfg.Store, cfg.Keys, cfg.Session.Principal = session.NewMemoryStore(), []session.Key{session.NewKey()}, ft.Principal
	if cfg.Stateless {
		cfg.Session.Revocations = cfg.Store
	}
	return ft.Start(t, cfg), ft.Start(t, cfg)
}

func TestRenewRevivesNoSessionThatEndedElsewhere(t *testing.T) {
	ft.BothModesOnFakeTime(t, func(t *testing.T, cfg ft.Config) {
		here, there := replicas(t, cfg)
		for _, end := range []func(cookie string){
			func(cookie string) { there.Dial().As("user").With("cookie", cookie).End() },
			func(string) { ft.Must(there.Manager.KillPrincipal(t.Context(), "user")) },
		} {
			cookie := here.Dial().As("user").Set("catalog", "sales").Cookie()
			login := here.Dial().As("user").With("cookie", cookie).Start(ft.After(100*time.Millisecond, ft.Renewing("admin")))
			end(cookie)
			ft.WantCode(t, login().Err, codes.NotFound)
		}
	})
}

func TestAnEarlierKillOfAUserSparesTheirNextLogin(t *testing.T) {
	ft.BothModesOnFakeTime(t, func(t *testing.T, cfg ft.Config) {
		s, _ := replicas(t, cfg)
		c := s.Client()
		c.Set("catalog", "sales")
		ft.Must(s.Manager.KillPrincipal(t.Context(), "user"))
		ft.OK(t, c.Do(ft.Renewing("user")).Err)
		ft.Equal(t, c.As("user").Options()["catalog"], "sales")
		ft.Must(s.Manager.KillPrincipal(t.Context(), "user"))
		ft.WantCode(t, c.As("user").Do(nil).Err, codes.NotFound)
	})
}

func TestALoginEndsTheCallsFromBeforeItOnEveryReplica(t *testing.T) {
	ft.BothModesOnFakeTime(t, func(t *testing.T, cfg ft.Config) {
		here, there := replicas(t, cfg)
		old := here.Dial().Set("catalog", "sales").Cookie()
		r := &session.Resource[int]{Open: func(context.Context) (int, error) { return 0, nil }}
		held := []func() ft.Reply{
			here.Dial().With("cookie", old).Start(ft.After(time.Millisecond, ft.Using(r))),
			there.Dial().With("cookie", old).Start(ft.After(time.Minute, ft.Using(r))),
			there.Dial().With("cookie", old).Start(ft.After(time.Minute, session.Close)),
		}
		renewed := here.Dial().With("cookie", old).Do(ft.Renewing("user")).Cookie()
		for _, finish := range held {
			ft.WantCode(t, finish().Err, codes.NotFound)
		}
		ft.Equal(t, there.Dial().As("user").With("cookie", renewed).Options()["catalog"], "sales")
	})
}

func TestTheSameUsersLoginSparesTheirStatefulCalls(t *testing.T) {
	ft.FakeTime(t, func(t *testing.T) {
		s, _ := replicas(t, ft.Config{})
		c := s.Client().As("user")
		r := &session.Resource[int]{Open: func(context.Context) (int, error) { return 0, nil }}
		ft.OK(t, c.Do(ft.Using(r)).Err)
		query := c.Start(ft.After(time.Minute, ft.Using(r)))
		ft.OK(t, c.Do(ft.Renewing("user")).Err)
		ft.OK(t, query().Err)
	})
}

func TestAHandshakeCanStartAfresh(t *testing.T) {
	ft.BothModesOnFakeTime(t, func(t *testing.T, cfg ft.Config) {
		s, _ := replicas(t, cfg)
		c := s.Client()
		c.As("user").Set("catalog", "sales")
		ft.OK(t, c.Handling(func(s ft.Stream) error {
			return errors.Join(session.Close(s.Context()), session.Renew(s.Context(), "user"))
		}).Shake().Err)
		ft.Equal(t, c.As("user").Options(), map[string]any{})
	})
}

func TestAHandshakeSendsOneBearerToken(t *testing.T) {
	var cfg ft.Config
	cfg.SQL.Transport.Bearer = func(context.Context) (string, error) { return "guest", nil }
	c := ft.Start(t, cfg).Dial()
	tokens := c.Handling(func(s ft.Stream) error {
		grpc.Method(s.Context()) // This puts the token in the headers.
		return session.Renew(s.Context(), "user")
	}).Shake().Header["authorization"]
	ft.Equal(t, len(tokens), 1)
	ft.Equal(t, ft.Must(c.With("authorization", tokens[0]).State()).Principal, "user")
}
