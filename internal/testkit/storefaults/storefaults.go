// Package storefaults holds the tests that every networked store must pass
// beyond those of storetest: the ones that need its server to fail.
package storefaults

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/session"
)

// Store is a store with every capability.
type Store interface {
	session.Store
	session.Lister
	session.Capper
	session.BatchLoader
}

// Open returns a store with connections of its own, closed when t ends.
type Open func(t *testing.T, url string) Store

// Outages tests a store whose server stalls and crashes, and one that is given
// bad arguments.
func Outages(t *testing.T, server *testserver.Store, open Open) {
	t.Run("stalled", func(t *testing.T) {
		outage(t, open(t, server.URL), "stalled", server.Stall, server.Resume)
	})
	t.Run("crashed", func(t *testing.T) {
		outage(t, open(t, server.URL), "crashed", server.Kill, server.Start)
	})
	t.Run("bad arguments", func(t *testing.T) { badArguments(t, open(t, server.URL)) })
}

// Wire tests what a store sends. The server must have one node.
func Wire(t *testing.T, server *testserver.Store, open Open) {
	relay := testserver.NewRelay(t, server.Nodes[0].Addr)
	store := open(t, server.Via(relay.Addr))

	t.Run("a load is one round trip", func(t *testing.T) {
		testserver.Must(t, store.Save(t.Context(), "trips", record(1), 0))
		// Connecting, preparing and a driver's own pings all add trips, so the
		// cheapest call is the one to judge.
		fewest := 100
		for range 20 {
			before := relay.RoundTrips()
			_, err := store.Load(t.Context(), "trips")
			testserver.Must(t, err)
			fewest = min(fewest, relay.RoundTrips()-before)
		}
		if fewest != 1 {
			t.Errorf("a load takes %d round trips", fewest)
		}
	})

	for _, total := range []int{0, 1000} {
		t.Run(fmt.Sprint("a lost reply is a failure, with a cap of ", total), func(t *testing.T) {
			key := fmt.Sprint("lost", total)
			testserver.Must(t, store.SaveWithin(t.Context(), key, record(1), 0, total, 0))
			relay.CutAfter(key)
			if err := store.SaveWithin(t.Context(), key, record(2), 1, total, 0); !isFailure(err) {
				t.Errorf("got %v, want a failure", err)
			}
			awaitRev(t, store, key, 2)
		})
	}
}

func outage(t *testing.T, store Store, key string, begin, end func()) {
	testserver.Must(t, store.Save(t.Context(), key, record(1), 0))
	begin()
	defer end()

	// Drivers take another path for a call that is alone on its connection.
	expectFailures(t, map[string]method{"Load": methods(store, key)["Load"]}, time.Hour)

	// More calls than a driver's queue or pool holds.
	flood := make(map[string]method)
	for i := range 500 {
		for name, m := range methods(store, fmt.Sprint(key, i)) {
			flood[fmt.Sprint(name, " ", i)] = m
		}
	}
	expectFailures(t, flood, time.Hour)
	expectFailures(t, methods(store, key+".other"), 100*time.Millisecond)
	end()
	awaitRev(t, store, key, 1)
}

type method func(context.Context) error

// expectFailures runs the calls at once, and soon cancels any that have not
// timed out. A socket's deadline does not notice that.
func expectFailures(t *testing.T, calls map[string]method, timeout time.Duration) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	defer cancel()
	time.AfterFunc(300*time.Millisecond, cancel)
	wrong := make(chan error, len(calls))
	for name, call := range calls {
		go func() {
			if err := call(ctx); isFailure(err) {
				wrong <- nil
			} else {
				wrong <- fmt.Errorf("%s did not fail, but answered: %s", name, fmt.Sprint(err))
			}
		}()
	}
	tooLong := time.After(8 * time.Second) // valkey-go gives up by itself after 10.
	for range calls {
		select {
		case err := <-wrong:
			testserver.Must(t, err)
		case <-tooLong:
			t.Fatal("a call outlasts its context")
		}
	}
}

func methods(store Store, key string) map[string]method {
	return map[string]method{
		"Load":       func(ctx context.Context) error { _, err := store.Load(ctx, key); return err },
		"LoadBatch":  func(ctx context.Context) error { return loadInBatch(ctx, store, key) },
		"Save":       func(ctx context.Context) error { return store.Save(ctx, key, record(2), 1) },
		"SaveWithin": func(ctx context.Context) error { return store.SaveWithin(ctx, key, record(1), 0, 1, 1) },
		"Delete":     func(ctx context.Context) error { return store.Delete(ctx, key) },
		"List":       func(ctx context.Context) error { _, _, err := store.List(ctx, "", "", 10); return err },
		"Count":      func(ctx context.Context) error { _, err := store.Count(ctx); return err },
	}
}

// loadInBatch returns the error that LoadBatch gives for key.
func loadInBatch(ctx context.Context, store Store, key string) (keyErr error) {
	store.LoadBatch(ctx, []string{"first", key}, func(answered string, _ session.Record, err error) {
		if answered == key {
			keyErr = err
		}
	})
	return keyErr
}

func badArguments(t *testing.T, store Store) {
	ctx := t.Context()
	list := func(owner, cursor string, limit int) error {
		_, _, err := store.List(ctx, owner, cursor, limit)
		return err
	}
	_, loadErr := store.Load(ctx, "")
	for name, err := range map[string]error{
		"empty key":          loadErr,
		"odd key in a batch": loadInBatch(ctx, store, "{k}"),
		"long key":           store.Delete(ctx, fmt.Sprintf("%065d", 0)),
		"brace in key":       store.Save(ctx, "{k}", record(1), 0),
		"colon in owner":     store.SaveWithin(ctx, "k", session.Record{Rev: 1, Owner: "a:b"}, 0, 5000, 0),
		"revision 0":         store.Save(ctx, "k", record(0), 0),
		"huge revision":      store.Save(ctx, "k", record(1<<53), 0),
		"limit 0":            list("", "", 0),
		"odd owner":          list("A", "", 1),
		"odd cursor":         list("", "99:\x00", 1),
	} {
		if !isFailure(err) {
			t.Errorf("%s: got %v, want a failure", name, err)
		}
	}
}

// RefusesReplica tests a store whose address leads to a copy of its server, which
// holds key. Reads must fail with the cause, and so must writes.
func RefusesReplica(t *testing.T, store Store, key, cause string) {
	t.Helper()
	calls := methods(store, key)
	for _, name := range []string{"Load", "LoadBatch", "Save", "SaveWithin", "Delete"} {
		err := calls[name](t.Context())
		if !isFailure(err) || name == "Load" && !strings.Contains(err.Error(), cause) {
			t.Errorf("%s on a replica returned %v", name, err)
		}
	}
}

// SharedCap races several stores, as replicas would, for the room under a cap.
// The server must be empty.
func SharedCap(t *testing.T, server *testserver.Store, open Open) {
	const writers, room = 60, 25
	stores := []Store{open(t, server.URL), open(t, server.URL), open(t, server.URL)}
	results := make(chan error)
	for i := range writers {
		go func() {
			results <- stores[i%len(stores)].SaveWithin(t.Context(), fmt.Sprint("cap", i), record(1), 0, room, 0)
		}()
	}
	admitted := 0
	for range writers {
		if err := <-results; err == nil {
			admitted++
		} else if !errors.Is(err, session.ErrTotalCap) {
			t.Error(err)
		}
	}
	if n, err := stores[0].Count(t.Context()); admitted != room || n != room {
		t.Errorf("%d writes were admitted and Count gives %d, %v; want %d", admitted, n, err, room)
	}
}

func record(rev uint64) session.Record {
	return session.Record{Data: []byte("data"), Rev: rev, Owner: "owner", Expires: time.Now().Add(time.Hour)}
}

func isFailure(err error) bool {
	for _, answer := range []error{nil, session.ErrNoRecord, session.ErrConflict, session.ErrTotalCap, session.ErrOwnerCap} {
		if errors.Is(err, answer) {
			return false
		}
	}
	return true
}

func awaitRev(t *testing.T, store Store, key string, want uint64) {
	t.Helper()
	testserver.Eventually(t, func() error {
		r, err := store.Load(t.Context(), key)
		if err == nil && r.Rev != want {
			err = fmt.Errorf("the record is at revision %d, want %d", r.Rev, want)
		}
		return err
	})
}
