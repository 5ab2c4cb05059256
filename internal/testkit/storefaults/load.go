package storefaults

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/flightsession/flightsession/internal/testkit/sessioncall"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/session"
)

// A countingStore counts what a manager asks of a store that has no caps.
type countingStore struct {
	Store
	requests, keysRead atomic.Int64
}

func (s *countingStore) Load(ctx context.Context, key string) (session.Record, error) {
	s.requests.Add(1)
	s.keysRead.Add(1)
	return s.Store.Load(ctx, key)
}

func (s *countingStore) LoadBatch(ctx context.Context, keys []string, answer func(string, session.Record, error)) {
	s.requests.Add(1)
	s.keysRead.Add(int64(len(keys)))
	s.Store.LoadBatch(ctx, keys, answer)
}

func (s *countingStore) Save(ctx context.Context, key string, r session.Record, prevRev uint64) error {
	s.requests.Add(1)
	return s.Store.Save(ctx, key, r, prevRev)
}

// ConcurrentSets tests what it costs the store when many calls on one replica
// change one session at once.
func ConcurrentSets(t *testing.T, store Store) {
	const sets, mostRequestsEach = 256, 4
	counted := &countingStore{Store: store}
	replica := NewReplica(t, counted, session.Config{StoreTimeout: time.Minute})
	client, _ := replica.Start(t)
	before := counted.requests.Load()
	var running errgroup.Group
	for i := range sets {
		running.Go(func() error {
			_, err := sessioncall.Start(client, replica.Intercept, func(s *session.State) error {
				s.SetOption(fmt.Sprint("option", i), session.NewValue("set"))
				return nil
			})
			return err
		})
	}
	testserver.Must(t, running.Wait())
	each := float64(counted.requests.Load()-before) / sets
	t.Logf("each set took %.1f store requests", each)
	if each > mostRequestsEach {
		t.Errorf("want at most %d", mostRequestsEach)
	}
	state, err := sessioncall.Get(client, replica.Intercept)
	testserver.Must(t, err)
	for i := range sets {
		if state.Option(fmt.Sprint("option", i)).Text() != "set" {
			t.Fatalf("set %d was lost", i)
		}
	}
}

// IdleResources tests what it costs the store to check many idle sessions that
// hold a resource. If a batch can be several requests, serverRequests returns
// how many reads the server has had. Otherwise it is nil.
func IdleResources(t *testing.T, store Store, serverRequests func() int64) {
	const sessions = 20_000
	counted := &countingStore{Store: store}
	if serverRequests == nil {
		serverRequests = counted.requests.Load
	}
	replica := NewReplica(t, counted, session.Config{StoreTimeout: time.Minute, CheckInterval: time.Second})
	holders := replica.HoldResources(t, sessions)

	// The count starts after a round, when none of the sessions is new.
	awaitKeysRead := func(n int64) {
		target := counted.keysRead.Load() + n
		testserver.Eventually(t, func() error {
			if left := target - counted.keysRead.Load(); left > 0 {
				return fmt.Errorf("%d sessions have not been checked", left)
			}
			return nil
		})
	}
	awaitKeysRead(sessions)
	keys, requests := counted.keysRead.Load(), serverRequests()
	awaitKeysRead(2 * sessions)
	requests, keys = serverRequests()-requests, counted.keysRead.Load()-keys
	t.Logf("%d checks took %d requests", keys, requests)
	if 20*requests > keys {
		t.Error("want at most a twentieth")
	}

	// Rounds stand in for time, which a busy machine stretches. The round that is
	// running may miss a kill, and the next one must not, so no third may be complete.
	other := NewReplica(t, store, session.Config{StoreTimeout: time.Minute})
	victims := []Holder{holders[0], holders[sessions/2], holders[sessions-1]}
	for _, h := range victims {
		other.Kill(t, h.ID)
	}
	keys = counted.keysRead.Load()
	for _, h := range victims {
		h.ExpectClosed(t, session.ReasonKilled)
	}
	if read := counted.keysRead.Load() - keys; read >= 3*sessions {
		t.Errorf("the kills were noticed after %d checks of %d sessions", read, sessions)
	}
}
