package session_test

import (
	"context"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc/codes"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/middleware"
	"github.com/flightsession/flightsession/session"
)

func TestADiscardedValueIsReplacedOnceItsUsersAreDone(t *testing.T) {
	ft.BothModesOnFakeTime(t, func(t *testing.T, cfg ft.Config) {
		r, l := newTxns(), new(ledger)
		r.Apply = func(_ context.Context, v *txn, name string, _ session.Value) error {
			l.note(v.number, name)
			return nil
		}
		c := ft.Start(t, cfg).Client()
		c.Set("a", "x")
		broken := valueOf(t, c, r)
		slow := c.Start(func(ctx context.Context) error {
			ft.Must(r.Get(ctx))
			time.Sleep(time.Minute)
			r.Discard(ctx) // It means the value that it got, and not its successor.
			return nil
		})
		c.Do(func(ctx context.Context) error { r.Discard(ctx); return nil })
		successor := valueOf(t, c, r)
		ft.Equal(t, broken.why(), "")
		slow()
		ft.Equal(t, []session.Reason{broken.why(), successor.why()}, []session.Reason{session.ReasonDiscarded, ""})
		ft.Equal(t, l.all(), []string{"1 a", "2 a"})
	})
}

func TestACallCanReplaceTheOnlyValueThatFits(t *testing.T) {
	ft.FakeTime(t, func(t *testing.T) {
		r := newTxns()
		r.Max = 1
		ft.OK(t, ft.Start(t, ft.Config{}).Client().Do(func(ctx context.Context) error {
			ft.Must2(r.Lock(ctx))
			r.Discard(ctx)
			v, _, err := r.Lock(ctx)
			if err == nil && v.number != 2 {
				return errors.New("the broken value came back")
			}
			return err
		}).Err)
	})
}

func TestReapplyRestoresWhatARollbackUndid(t *testing.T) {
	ft.BothModes(t, func(t *testing.T, cfg ft.Config) {
		r := newEngine()
		cfg.SQL.Engine = r
		c := ft.Start(t, cfg).Client()
		on := func(f func(context.Context, map[string]any)) {
			ft.OK(t, c.Do(func(ctx context.Context) error { f(ctx, ft.Must(r.Get(ctx))); return nil }).Err)
		}
		c.TrySet(map[string]any{"schema": "old", "erased": "old"})
		var atBegin, now map[string]any
		on(func(_ context.Context, engine map[string]any) { atBegin = maps.Clone(engine) })
		c.TrySet(map[string]any{"schema": "new", "erased": nil, "added": "new"})
		on(func(ctx context.Context, engine map[string]any) {
			clear(engine)
			maps.Copy(engine, atBegin)
			r.Reapply(ctx)
		})
		on(func(_ context.Context, engine map[string]any) { now = maps.Clone(engine) })
		ft.Equal(t, now, map[string]any{"schema": "new", "added": "new"})
	})
}

func TestAnIdleValueClosesAndIsNoLongerChecked(t *testing.T) {
	ft.BothModesOnFakeTime(t, func(t *testing.T, cfg ft.Config) {
		r, store := newTxns(), newFaultyStore()
		r.IdleTimeout = time.Minute
		if cfg.Store = store; cfg.Stateless {
			cfg.Session.Revocations = store
		}
		c := ft.Start(t, cfg).Client()
		first := valueOf(t, c, r)
		ft.OK(t, c.Do(func(ctx context.Context) error { defer time.Sleep(5 * time.Minute); return ft.Using(r)(ctx) }).Err)
		time.Sleep(59 * time.Second)
		ft.Equal(t, first.why(), "")
		time.Sleep(5 * time.Second)
		ft.Equal(t, first.why(), session.ReasonIdle)
		loads := store.loads.Load()
		time.Sleep(time.Minute)
		ft.Equal(t, store.loads.Load(), loads)
		ft.Equal(t, valueOf(t, c, r).number, 2)
	})
}

func TestACapClosesTheLeastRecentlyUsedValueThatIsNotPinned(t *testing.T) {
	ft.BothModesOnFakeTime(t, func(t *testing.T, cfg ft.Config) {
		r, s := newTxns(), ft.Start(t, cfg)
		r.Max = 3
		clients := []ft.Client{s.Client(), s.Client(), s.Client()}
		ft.OK(t, clients[0].Do(r.Pin).Err)
		values := []*txn{valueOf(t, clients[0], r), valueOf(t, clients[1], r), valueOf(t, clients[2], r)}
		valueOf(t, clients[1], r)
		valueOf(t, s.Client(), r)
		ft.Equal(t, []session.Reason{values[0].why(), values[1].why(), values[2].why()}, []session.Reason{"", "", session.ReasonEvicted})
	})
}

func TestACapHoldsForAFloodOfCookielessClients(t *testing.T) {
	ft.BothModesOnFakeTime(t, func(t *testing.T, cfg ft.Config) {
		var open, tooMany atomic.Int64
		r := &session.Resource[int]{
			Max: 25,
			Open: func(context.Context) (int, error) {
				if open.Add(1) > 25 {
					tooMany.Add(1)
				}
				return 0, nil
			},
			Close: func(context.Context, int, session.Reason) error {
				time.Sleep(time.Millisecond)
				open.Add(-1)
				return nil
			},
		}
		cfg.SQL.Engine = r
		c := ft.Start(t, cfg).Dial()
		var wg sync.WaitGroup
		for range 50 {
			wg.Go(func() {
				for range 20 {
					c.Set("a", "x")
				}
			})
		}
		wg.Wait()
		ft.Equal(t, tooMany.Load(), 0)
	})
}

func TestACallThatIsOvertakenAtTheCapStillGetsRoom(t *testing.T) {
	ft.FakeTime(t, func(t *testing.T) {
		r, s := newTxns(), ft.Start(t, ft.Config{})
		r.Max, r.MaxWait = 2, time.Minute
		for range r.Max {
			ft.OK(t, s.Client().Do(ft.Using(r)).Err)
		}
		// This delays a call between making room and taking it.
		s.Manager.Observe(func(_ context.Context, e session.Event) {
			if e.Op == "close" {
				time.Sleep(time.Second)
			}
		})
		overtaken := make(chan error)
		go func() { overtaken <- s.Client().Do(ft.Using(r)).Err }()
		time.Sleep(time.Second / 2)
		finish := s.Client().Start(func(ctx context.Context) error {
			defer time.Sleep(time.Hour)
			return ft.Using(r)(ctx)
		})
		ft.OK(t, <-overtaken)
		finish()
	})
}

func TestCallsWaitForRoomInOrderAndThenGetAClearError(t *testing.T) {
	ft.BothModesOnFakeTime(t, func(t *testing.T, cfg ft.Config) {
		r, s, l := newTxns(), ft.Start(t, cfg), new(ledger)
		r.Max, r.MaxWait = 1, time.Minute
		holder := s.Client()
		ft.OK(t, holder.Do(r.Pin).Err)
		start := time.Now()
		ft.WantCode(t, s.Client().Do(ft.Using(r)).Err, codes.ResourceExhausted, `"txn"`, "cap of 1", "1m0s")
		ft.Equal(t, time.Since(start), time.Minute)
		ft.Equal(t, s.Events(session.EventRefused), []session.Reason{session.ReasonCap})

		var waiting []func() ft.Reply
		quitter, quit := s.Client().Cancelable()
		for i, c := range []ft.Client{s.Client(), quitter, s.Client(), s.Client()} {
			waiting = append(waiting, c.Start(func(ctx context.Context) error {
				_, err := r.Get(ctx)
				if err == nil {
					l.note(i)
				}
				return err
			}))
		}
		quit()
		synctest.Wait()
		ft.OK(t, holder.Do(r.Unpin).Err)
		for _, finish := range waiting {
			finish()
		}
		ft.Equal(t, l.all(), []string{"0", "2", "3"})
	})
}

func TestAProducerKeepsItsTurnAndItsValueAfterTheCall(t *testing.T) {
	ft.BothModesOnFakeTime(t, func(t *testing.T, cfg ft.Config) {
		l := new(ledger)
		r, c := l.resource("r"), ft.Start(t, cfg).Client()
		c.Set("a", "x")
		produce := func(ctx context.Context) error {
			_, release, err := r.Acquire(ctx)
			go func() {
				time.Sleep(time.Minute)
				l.note("produced")
				release()
				release()
			}()
			return err
		}
		ft.OK(t, c.Do(produce).Err)
		ft.OK(t, c.Do(func(ctx context.Context) error { ft.Must2(r.Lock(ctx)); l.note("locked"); return nil }).Err)
		ft.OK(t, c.Do(produce).Err)
		c.End()
		time.Sleep(2 * time.Minute)
		ft.Equal(t, l.all(), []string{"open r", "produced", "locked", "produced", "close r closed"})
	})
}

func TestAProducerCanDiscardAfterTheCall(t *testing.T) {
	ft.FakeTime(t, func(t *testing.T) {
		r, c := newTxns(), ft.Start(t, ft.Config{}).Client()
		ft.OK(t, c.Do(func(ctx context.Context) error {
			_, release, err := r.Acquire(ctx)
			time.AfterFunc(time.Second, func() { r.Discard(ctx); release() })
			return err
		}).Err)
		ft.OK(t, c.Do(func(ctx context.Context) error {
			if v, _ := ft.Must2(r.Lock(ctx)); v.number != 2 {
				return errors.New("the broken value came back")
			}
			return nil
		}).Err)
	})
}

func TestCloseLearnsWhoseValueItCloses(t *testing.T) {
	ft.BothModes(t, func(t *testing.T, cfg ft.Config) {
		owners := make(chan session.State, 1)
		r := newTxns()
		r.Close = func(ctx context.Context, _ *txn, _ session.Reason) error {
			owners <- ft.Must(session.Get(ctx))
			return nil
		}
		s, _ := replicas(t, cfg)
		c := s.Client()
		valueOf(t, c, r)
		ft.OK(t, c.Do(ft.Renewing("user")).Err)
		want := ft.Must(c.As("user").State())
		c.As("user").End()
		got := <-owners
		ft.Equal(t, []any{got.ID, got.Principal, got.Created}, []any{want.ID, "user", want.Created})
	})
}

func TestNegativeSettingsAreAnError(t *testing.T) {
	r := newTxns()
	r.Max = -1
	_, err := r.Get(session.NewContext(t.Context(), session.State{}))
	ft.WantCode(t, err, codes.Internal, "negative")
}

// A rewindingStore can go back to a snapshot, as Redis does after a crash.
type rewindingStore struct{ *session.MemoryStore }

func (s rewindingStore) snapshot(t *testing.T, id string) (restore func()) {
	old := ft.Must(s.Load(t.Context(), id))
	return func() {
		ft.OK(t, s.Delete(t.Context(), id))
		ft.OK(t, s.Save(t.Context(), id, old, 0))
	}
}

func TestTheEngineFollowsAStoreThatHasGoneBack(t *testing.T) {
	ft.FakeTime(t, func(t *testing.T) {
		var engine atomic.Value
		store, get := rewindingStore{session.NewMemoryStore()}, ft.Using(recording(&engine))
		cfg := ft.Config{Store: store}
		cfg.SQL.TicketKeys = []session.Key{session.NewKey()}
		c := ft.Start(t, cfg).Client()
		c.Set("catalog", "dev")
		restore := store.snapshot(t, ft.Must(c.State()).ID)
		for _, use := range []func() error{
			func() error { return c.Do(get).Err },
			func() error { return c.Redeem(ft.Must(c.Plan(nil)), get).Err },
		} {
			for _, catalog := range []string{"a", "b", "c", "prod"} {
				c.Set("catalog", catalog)
			}
			ft.OK(t, c.Do(get).Err)
			time.Sleep(time.Second)
			restore()
			c.Set("catalog", "staging")
			ft.OK(t, use())
			ft.Equal(t, engine.Load(), "staging")
		}
	})
}

func TestAPinIsRecordedAgainInAStoreThatHasGoneBack(t *testing.T) {
	ft.FakeTime(t, func(t *testing.T) {
		r, store := newTxns(), rewindingStore{session.NewMemoryStore()}
		jar := new(middleware.Jar).Client()
		a, b := ft.Start(t, ft.Config{Store: store}).Dial(jar), ft.Start(t, ft.Config{Store: store}).Dial(jar)
		a.Set("a", "x")
		restore := store.snapshot(t, ft.Must(a.State()).ID)
		for _, step := range []func(context.Context) error{r.Pin, r.Unpin, r.Pin} {
			ft.OK(t, a.Do(step).Err)
		}
		restore()
		valueOf(t, a, r)
		wantPinLost(t, b.Do(ft.Using(r)).Err)

		restore()
		ft.OK(t, b.Do(r.Pin).Err)
		wantPinLost(t, a.Do(ft.Using(r)).Err)
	})
}
