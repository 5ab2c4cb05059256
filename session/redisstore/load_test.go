package redisstore_test

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/flightsession/flightsession/internal/testkit/storefaults"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/session"
)

// commandCalls returns how often the nodes have run the commands that match pattern.
func commandCalls(server *testserver.Store, pattern string) (total int64) {
	line := regexp.MustCompile(`cmdstat_(?:` + pattern + `):calls=(\d+)`)
	for _, node := range server.Nodes {
		for _, match := range line.FindAllStringSubmatch(fmt.Sprint(server.Do(node, "INFO", "commandstats")), -1) {
			n, _ := strconv.ParseInt(match[1], 10, 64)
			total += n
		}
	}
	return total
}

func TestConcurrentSets(t *testing.T) {
	t.Parallel()
	storefaults.ConcurrentSets(t, open(t, testserver.Redis(t).URL))
}

// A cluster is the harder case, since a batch takes a request for each shard.
func TestIdleResources(t *testing.T) {
	t.Parallel()
	server := testserver.RedisCluster(t)
	storefaults.IdleResources(t, open(t, server.URL), func() int64 { return commandCalls(server, "get|mget") })
}

func TestChecksGoOnWhileAPrimaryStalls(t *testing.T) {
	t.Parallel()
	server := testserver.RedisCluster(t)
	for _, node := range server.Nodes { // The cluster must not go down for want of that primary.
		server.Do(node, "CONFIG", "SET", "cluster-node-timeout", "600000")
	}
	// The client waits for the stalled primary, and so does the manager: any check
	// that is held up by it is held up for longer than the test waits.
	store := open(t, server.URL+"?write_timeout=10m")
	cfg := session.Config{CheckInterval: 100 * time.Millisecond, StoreTimeout: 10 * time.Minute}
	replica, other := storefaults.NewReplica(t, store, cfg), storefaults.NewReplica(t, store, cfg)

	holders := replica.HoldResources(t, 3000)
	calls := make(map[string]context.Context)
	for range 30 {
		client, id := replica.Start(t)
		calls[id] = keepRunning(replica, client)
	}
	stalled := fmt.Sprint(command(t, server, 0, "KEYS", "*:r:*"))
	server.Nodes[0].Stall()
	defer server.Resume()

	// Each kill needs a round that starts after the last one's.
	kills := 0
	for _, h := range holders {
		if kills < 5 && !strings.Contains(stalled, h.ID) {
			other.Kill(t, h.ID)
			h.ExpectClosed(t, session.ReasonKilled)
			kills++
		}
	}
	for id, ctx := range calls {
		if ctx.Err() != nil {
			t.Errorf("a call on session %s was cancelled: %v", id, context.Cause(ctx))
		}
	}
}

// With short timeouts, a round that waited for the stalled primary would let the
// sessions of running calls expire on the healthy ones.
func TestRunningCallsOutliveAStalledPrimary(t *testing.T) {
	t.Parallel()
	const idle = 4 * time.Second
	server := testserver.RedisCluster(t)
	replica := storefaults.NewReplica(t, open(t, server.URL), session.Config{IdleTimeout: idle})
	calls := make(map[string]context.Context)
	for range 300 {
		client, id := replica.Start(t)
		calls[id] = keepRunning(replica, client)
	}
	stalled := fmt.Sprint(command(t, server, 0, "KEYS", "*:r:*"))
	server.Nodes[0].Stall()
	time.Sleep(2 * idle)
	server.Resume()

	other := storefaults.NewReplica(t, open(t, server.URL), session.Config{})
	for id, ctx := range calls {
		if strings.Contains(stalled, id) {
			continue // It could not be refreshed.
		}
		if ctx.Err() != nil {
			t.Fatalf("a call on a healthy primary was cancelled: %v", context.Cause(ctx))
		}
		other.Kill(t, id) // It fails if the session has expired.
	}
}

// keepRunning starts a call that lasts until it is cancelled, and returns its context.
func keepRunning(replica storefaults.Replica, client context.Context) context.Context {
	running := make(chan context.Context, 2)
	go func() {
		err := replica.Call(client, func(ctx context.Context) error {
			running <- ctx
			<-ctx.Done()
			return nil
		})
		refused, cancel := context.WithCancelCause(client)
		cancel(err)
		running <- refused
	}()
	return <-running
}
