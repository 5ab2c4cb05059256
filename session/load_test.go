package session_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/session"
)

// A batchingStore counts its batches, and can stall on the keys that it is given.
type batchingStore struct {
	*faultyStore
	batches atomic.Int64
	stalled sync.Map
	blind   bool // It finds nothing, as when a wrapper's Load changes the keys.
}

func (s *batchingStore) LoadBatch(ctx context.Context, keys []string, answer func(string, session.Record, error)) {
	s.batches.Add(1)
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, key := range keys {
		if _, stalled := s.stalled.Load(key); stalled {
			wg.Go(func() { <-ctx.Done(); answer(key, session.Record{}, ctx.Err()) })
		} else if s.blind {
			answer(key, session.Record{}, session.ErrNoRecord)
		} else {
			r, err := s.Store.Load(ctx, key)
			answer(key, r, err)
		}
	}
}

func TestIdleSessionsAreCheckedInBatchesThatAStallDoesNotDelay(t *testing.T) {
	ft.BothModesOnFakeTime(t, func(t *testing.T, cfg ft.Config) {
		store, r := &batchingStore{faultyStore: newFaultyStore()}, newTxns()
		cfg.Keys, cfg.Session.StoreTimeout = []session.Key{session.NewKey()}, time.Hour
		if cfg.Store = store; cfg.Stateless {
			cfg.Session.Revocations = store
		}
		here, there := ft.Start(t, cfg), ft.Start(t, cfg)
		values, c := map[string]*txn{}, here.Dial()
		for range 100 {
			ft.OK(t, c.Do(func(ctx context.Context) error {
				v := ft.Must(r.Get(ctx))
				values[ft.Must(session.Get(ctx)).ID] = v
				return nil
			}).Err)
		}
		loads := store.loads.Load()
		time.Sleep(21 * time.Second)
		ft.Equal(t, []int64{store.batches.Load(), store.loads.Load()}, []int64{10, loads})

		ids := slices.Sorted(maps.Keys(values))
		for _, id := range ids[:50] {
			store.stalled.Store(id, true)
			store.stalled.Store("r."+id, true)
		}
		for _, id := range ids[50:55] {
			ft.Must(there.Manager.Kill(t.Context(), id))
			time.Sleep(2 * time.Second)
			ft.Equal(t, values[id].why(), session.ReasonKilled)
		}
		ft.Equal(t, values[ids[0]].why(), "")
	})
}

func TestNothingEndsOnTheWordOfABatchAlone(t *testing.T) {
	ft.FakeTime(t, func(t *testing.T) {
		store := &batchingStore{faultyStore: newFaultyStore(), blind: true}
		v := valueOf(t, ft.Start(t, ft.Config{Store: store}).Client(), newTxns())
		time.Sleep(time.Minute)
		ft.Equal(t, v.why(), "")
	})
}

func TestASlowStoreDoesNotStarveARunningCall(t *testing.T) {
	ft.FakeTime(t, func(t *testing.T) {
		store, r := newFaultyStore(), newTxns()
		s := ft.Start(t, ft.Config{Store: store, Session: session.Config{IdleTimeout: 5 * time.Second}})
		c := s.Dial()
		for range 3000 {
			ft.OK(t, c.Do(ft.Using(r)).Err)
		}
		running := s.Client()
		running.Set("a", "x")
		store.fail(func(context.Context) error { time.Sleep(500 * time.Millisecond); return nil })
		ft.OK(t, running.Do(ft.After(20*time.Second, func(context.Context) error { return nil })).Err)
		ft.Equal(t, running.Options()["a"], "x")
	})
}

func TestConcurrentSetsOfOneSessionQueue(t *testing.T) {
	for _, withEngine := range []bool{false, true} {
		ft.FakeTime(t, func(t *testing.T) {
			const sets = 256
			store := newFaultyStore()
			cfg := ft.Config{Store: store}
			if withEngine {
				cfg.SQL.Engine = newEngine()
			}
			c := ft.Start(t, cfg).Dial()
			c = c.With("cookie", c.Set("first", "x").Cookie())
			store.fail(func(context.Context) error { time.Sleep(time.Millisecond); return nil })
			before := store.loads.Load() + store.saves.Load()
			var wg sync.WaitGroup
			for i := range sets {
				wg.Go(func() { c.Set(fmt.Sprint(i), "x") })
			}
			wg.Wait()
			ft.Equal(t, store.loads.Load()+store.saves.Load()-before, 2*sets)
			ft.Equal(t, len(c.Options()), 1+sets)
		})
	}
}

func TestQueuedWritesFailTogetherWhenTheStoreStalls(t *testing.T) {
	ft.FakeTime(t, func(t *testing.T) {
		store := newFaultyStore()
		c := ft.Start(t, ft.Config{Store: store}).Client()
		c.Set("a", "x")
		var calls []func() ft.Reply
		for range 20 {
			calls = append(calls, c.Start(ft.After(time.Second, func(ctx context.Context) error { return ft.Put(ctx, "a", "y") })))
		}
		store.fail(func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
		start := time.Now()
		for _, finish := range calls {
			ft.WantCode(t, finish().Err, codes.Unavailable)
		}
		ft.Equal(t, time.Since(start), 4*time.Second)
	})
}

func TestAnUpdateFunctionThatWaitsForAnotherWriteDoesNotBlockIt(t *testing.T) {
	ft.FakeTime(t, func(t *testing.T) {
		c := ft.Start(t, ft.Config{Store: newFaultyStore()}).Client()
		c.Set("a", "x")
		runs := 0
		ft.OK(t, c.Do(func(ctx context.Context) error {
			return session.Update(ctx, func(s *session.State) error {
				if runs++; runs < 4 {
					c.Set(fmt.Sprint(runs), "x")
				}
				s.SetOption("last", session.NewValue("x"))
				return nil
			})
		}).Err)
		ft.Equal(t, len(c.Options()), 5)
	})
}
