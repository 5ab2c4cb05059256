package session_test

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/middleware"
	"github.com/flightsession/flightsession/session"
)

func increment(ctx context.Context, committed *atomic.Int64) error {
	return session.Update(ctx, func(s *session.State) error {
		s.SetData("n", session.NewValue(s.Data("n").Int64()+1))
		s.AfterCommit(func() { committed.Add(1) })
		runtime.Gosched()
		return nil
	})
}

func TestOptionsAndDataAreSeparate(t *testing.T) {
	ft.BothModes(t, func(t *testing.T, cfg ft.Config) {
		c := ft.Start(t, cfg).Client()
		ft.OK(t, c.Do(func(ctx context.Context) error {
			return session.Update(ctx, func(s *session.State) error { s.SetData("string", session.NewValue("\xff")); return nil })
		}).Err)
		ft.Equal(t, c.Options(), map[string]any{})
		_, r := c.TrySet(everyKind)
		ft.OK(t, r.Err)
		ft.Equal(t, c.Options(), everyKind)
		ft.Equal(t, ft.Must(c.State()).Data("string").Text(), "\xff")
	})
}

func TestConcurrentUpdatesAllSurviveAndCallBackOnce(t *testing.T) {
	s := ft.Start(t, ft.Config{})
	c := s.Dial().With("cookie", s.Dial().Set("a", "x").Cookie())
	var committed atomic.Int64
	var wg, loaded sync.WaitGroup
	loaded.Add(32)
	for range 32 {
		wg.Go(func() {
			if err := c.Do(func(ctx context.Context) error {
				loaded.Done()
				loaded.Wait()
				inner := make(chan error)
				go func() { inner <- increment(ctx, &committed) }()
				return errors.Join(increment(ctx, &committed), <-inner)
			}).Err; err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	ft.Equal(t, []int64{ft.Must(c.State()).Data("n").Int64(), committed.Load()}, []int64{64, 64})
	ft.Equal(t, len(s.Events(session.EventConflict)) >= 31, true)
}

func TestSettingWhatACallLastSawStillOverwritesANewerValue(t *testing.T) {
	c := ft.Start(t, ft.Config{}).Client()
	c.Set("a", "first")
	ft.OK(t, c.Do(func(ctx context.Context) error {
		c.Set("a", "second")
		return ft.Put(ctx, "a", "first")
	}).Err)
	ft.Equal(t, c.Options()["a"], "first")
}

func TestAFailedUpdateChangesNothingAndCallsNothingBack(t *testing.T) {
	ft.BothModes(t, func(t *testing.T, cfg ft.Config) {
		c := ft.Start(t, cfg).Client()
		c.Set("a", "kept")
		var called atomic.Bool
		for code, spoil := range map[codes.Code]func(*session.State) error{
			codes.Unknown:         func(*session.State) error { return session.ErrConflict },
			codes.InvalidArgument: func(s *session.State) error { s.SetOption("b", session.NewValue([]string{"\xff"})); return nil },
			codes.ResourceExhausted: func(s *session.State) error {
				s.SetData("b", session.NewValue(strings.Repeat("x", 257<<10)))
				return nil
			},
		} {
			ft.WantCode(t, c.Do(func(ctx context.Context) error {
				return session.Update(ctx, func(s *session.State) error {
					s.SetOption("a", session.NewValue("lost"))
					s.AfterCommit(func() { called.Store(true) })
					return spoil(s)
				})
			}).Err, code)
		}
		ft.Equal(t, called.Load(), false)
		ft.Equal(t, c.Options(), map[string]any{"a": "kept"})
	})
}

func TestACallbackSeesTheStoredChangeAndMayUpdate(t *testing.T) {
	c := ft.Start(t, ft.Config{}).Client()
	c.Set("a", "old")
	ft.OK(t, c.Do(func(ctx context.Context) (err error) {
		return errors.Join(session.Update(ctx, func(s *session.State) error {
			s.SetOption("a", session.NewValue("new"))
			s.AfterCommit(func() { err = ft.Put(ctx, "seen", c.Options()["a"]) })
			return nil
		}), err)
	}).Err)
	ft.Equal(t, c.Options()["seen"], "new")
}

func TestNothingRevivesAClosedSession(t *testing.T) {
	store := session.NewMemoryStore()
	a, b := ft.Start(t, ft.Config{Store: store}), ft.Start(t, ft.Config{Store: store})
	for _, closer := range []*ft.Server{a, b} {
		cookie := a.Dial().Set("a", "x").Cookie()
		r := a.Dial().With("cookie", cookie).Do(func(ctx context.Context) error {
			closer.Dial().With("cookie", cookie).End()
			return ft.Put(ctx, "a", "late")
		})
		ft.Equal(t, middleware.IsSessionLost(r.Err), true)
		ft.Equal(t, r.Cookie(), "")
	}
	c := a.Dial()
	for range 200 {
		racing := c.With("cookie", c.Set("a", "x").Cookie())
		var wg sync.WaitGroup
		wg.Go(func() { racing.End() })
		_, r := racing.TrySet(map[string]any{"a": "y"})
		wg.Wait()
		ft.Equal(t, r.Err == nil || middleware.IsSessionLost(r.Err), true)
	}
	ft.Equal(t, ft.Must(store.Count(t.Context())), 0)
}

func TestCloseThenUpdateStartsAnotherSession(t *testing.T) {
	ft.BothModes(t, func(t *testing.T, cfg ft.Config) {
		c := ft.Start(t, cfg).Client()
		c.Set("old", true)
		before := ft.Must(c.State()).ID
		ft.OK(t, c.Do(func(ctx context.Context) error {
			return errors.Join(session.Close(ctx), session.Close(ctx), ft.Put(ctx, "new", true))
		}).Err)
		ft.Equal(t, c.Options(), map[string]any{"new": true})
		ft.Equal(t, ft.Must(c.State()).ID != before, true)
	})
}

func TestSizeLimits(t *testing.T) {
	refused := func(t *testing.T, c ft.Client, options map[string]any, limit string) {
		t.Helper()
		before := c.Options()
		_, r := c.TrySet(options)
		ft.WantCode(t, r.Err, codes.ResourceExhausted, limit)
		ft.Equal(t, r.Cookie(), "")
		ft.Equal(t, c.Options(), before)
	}
	t.Run("stateless", func(t *testing.T) {
		c := ft.Start(t, ft.Config{Stateless: true}).Client()
		c.Set("a", "kept")
		refused(t, c, map[string]any{"big": strings.Repeat("x", 20_000)}, "3800")
		longest := 0
		for size := 2650; ; size++ {
			_, r := c.TrySet(map[string]any{"big": strings.Repeat("x", size)})
			if r.Err != nil {
				break
			}
			longest = len(r.Token())
		}
		ft.Equal(t, longest >= 3799 && longest <= 3800, true)
	})
	t.Run("stateful", func(t *testing.T) {
		c := ft.Start(t, ft.Config{}).Client()
		many := map[string]any{}
		for i := range 1024 {
			many[strconv.Itoa(i)] = true
		}
		_, r := c.TrySet(many)
		ft.OK(t, r.Err)
		refused(t, c, map[string]any{"one more": true}, "1024")
		refused(t, c, map[string]any{"0": strings.Repeat("x", 256<<10)}, "262144")
	})
}

func TestRenewChangesTheTokenAndKeepsTheRest(t *testing.T) {
	ft.BothModes(t, func(t *testing.T, cfg ft.Config) {
		cfg.Session.Principal = ft.Principal
		if cfg.Stateless {
			cfg.Session.Revocations = session.NewMemoryStore()
		}
		s, l := ft.Start(t, cfg), new(ledger)
		resource := l.resource("r")
		user, cookie := "", s.Dial().Set("a", "kept").Cookie()
		for range 2 {
			old := s.Dial().With("cookie", cookie)
			ft.OK(t, old.As(user).Do(ft.Using(resource)).Err)
			created := ft.Must(old.As(user).State()).Created
			cookie = old.As(user).Do(ft.Renewing("user")).Cookie()
			user = "user"
			ft.WantCode(t, old.Do(nil).Err, codes.NotFound)
			ft.WantCode(t, old.As(user).Do(nil).Err, codes.NotFound)
			state := ft.Must(s.Dial().With("cookie", cookie).As(user).State())
			ft.Equal(t, []any{state.Option("a").Text(), state.Created}, []any{"kept", created})
		}
		s.Dial().With("cookie", cookie).As(user).End()
		ft.Equal(t, l.all(), []string{"open r", "close r closed"})
	})
}

func TestMisuseIsAnError(t *testing.T) {
	_, err := session.Get(t.Context())
	ft.WantCode(t, err, codes.Internal, "no session middleware")
	ft.WantCode(t, session.Close(t.Context()), codes.Internal)
	ft.FakeTime(t, func(t *testing.T) {
		c := ft.Start(t, ft.Config{}).Client()
		leaked := make(chan context.Context, 1)
		ft.WantCode(t, c.Do(func(ctx context.Context) error { leaked <- ctx; return session.Update(ctx, nil) }).Err, codes.Internal, "nil")
		ft.WantCode(t, ft.Put(context.WithoutCancel(<-leaked), "a", "x"), codes.FailedPrecondition, "over")
		ft.WantCode(t, c.Do(func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			return session.Update(ctx, func(*session.State) error { return ft.Put(ctx, "nested", true) })
		}).Err, codes.DeadlineExceeded)
	})
}

func TestBadConfigsAreRefused(t *testing.T) {
	memory, keys := session.NewMemoryStore(), []session.Key{session.NewKey()}
	failure := func(_ *session.Manager, err error) error { return err }
	for want, err := range map[string]error{
		"store is nil":           failure(session.NewStateful(nil, session.Config{})),
		"NewMemoryStore":         failure(session.NewStateful(new(session.MemoryStore), session.Config{})),
		"Capper":                 failure(session.NewStateful(&faultyStore{Store: memory}, session.Config{MaxSessions: 1})),
		"is for stateless":       failure(session.NewStateful(memory, session.Config{Revocations: memory})),
		"unit missing":           failure(session.NewStateful(memory, session.Config{IdleTimeout: 3600})),
		"MaxOptions is negative": failure(session.NewStateful(memory, session.Config{MaxOptions: -1})),
		"at least one key":       failure(session.NewStateless(nil, session.Config{})),
		"zero Key":               failure(session.NewStateless([]session.Key{{}}, session.Config{})),
		"not counted":            failure(session.NewStateless(keys, session.Config{MaxSessions: 1})),
	} {
		ft.WantError(t, err, want)
	}
}
