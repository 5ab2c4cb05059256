package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/flightsession/flightsession/internal/testkit/storefaults"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/redisstore"
)

func TestFailoverBehindOneAddress(t *testing.T) {
	for name, query := range map[string]string{"RESP3": "", "RESP2": "?protocol=2&client_cache=0"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.Redis(t)
			old, promoted := server.Nodes[0], server.AddReplica(t)
			address := testserver.NewRelay(t, old.Addr)
			option := valkey.MustParseURL(server.Via(address.Addr) + query)
			option.PipelineMultiplex = 2 // four connections, as on a larger machine
			store := openWith(t, option, redisstore.Config{})
			for i := range 40 {
				must(t, store.Save(t.Context(), fmt.Sprint("k", i), owned(1, time.Hour), 0))
			}

			server.Do(old, "FAILOVER")
			server.AwaitReply(promoted, "role:master", "INFO", "replication")
			server.AwaitReply(old, "no-failover", "INFO", "replication")
			// The old primary is cut off from the new one, and so keeps what is deleted there.
			server.Do(old, "CONFIG", "SET", "masterauth", "wrong")
			server.Do(promoted, "CLIENT", "KILL", "TYPE", "replica")
			must(t, open(t, server.Via(promoted.Addr)).Delete(t.Context(), "k0"))

			storefaults.RefusesReplica(t, store, "k0", "is a replica")
			address.Retarget(promoted.Addr)
			testserver.Eventually(t, func() error {
				for range 40 { // enough to meet every connection
					if _, err := store.Load(t.Context(), "k0"); err == nil {
						t.Fatal("a deleted record was read from the old primary")
					} else if !errors.Is(err, session.ErrNoRecord) {
						return err
					}
				}
				return nil
			})
			for i := 1; i < 40; i++ {
				must(t, store.Save(t.Context(), fmt.Sprint("k", i), owned(2, time.Hour), 1))
			}
		})
	}
}

func TestFirstCallAfterAFailoverSucceeds(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	old, promoted := server.Nodes[0], server.AddReplica(t)
	address := testserver.NewRelay(t, old.Addr)
	option := valkey.MustParseURL(server.Via(address.Addr))
	option.PipelineMultiplex = -1
	store := openWith(t, option, redisstore.Config{})
	must(t, store.Save(t.Context(), "k", owned(1, time.Hour), 0))

	server.Do(old, "FAILOVER")
	server.AwaitReply(promoted, "role:master", "INFO", "replication")
	address.Retarget(promoted.Addr)
	must(t, store.Save(t.Context(), "k", owned(2, time.Hour), 1))
}

func TestCheckRefusesAWritableReplica(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	replica := server.AddReplica(t)
	server.Do(replica, "CONFIG", "SET", "replica-read-only", "no")
	store := openWith(t, valkey.MustParseURL(server.Via(replica.Addr)), redisstore.Config{})
	if err := store.Check(t.Context()); err == nil || !strings.Contains(err.Error(), "is a replica") {
		t.Errorf("Check returned %v", err)
	}
}

func TestStalledPrimaryDelaysOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	server := testserver.RedisCluster(t)
	store := open(t, server.URL)
	var keys []string
	for i := range 300 {
		keys = append(keys, fmt.Sprint(i))
		must(t, store.Save(t.Context(), keys[i], owned(1, time.Hour), 0))
	}
	stalledKeys := len(command(t, server, 0, "KEYS", "*:r:*").([]any))
	server.Nodes[0].Stall()
	defer server.Resume()

	// The batch is given up only once the healthy primaries have answered.
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var mu sync.Mutex
	var found, cancelled int
	store.LoadBatch(ctx, keys, func(key string, _ session.Record, err error) {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case errors.Is(err, context.Canceled):
			cancelled++
		case err != nil:
			t.Errorf("%s: %v", key, err)
		default:
			if found++; found == len(keys)-stalledKeys {
				cancel()
			}
		}
	})
	if cancelled != stalledKeys {
		t.Errorf("%d keys were found and %d given up; the stalled primary has %d", found, cancelled, stalledKeys)
	}
}
