package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/flightsession/flightsession/internal/testkit/storefaults"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/redisstore"
	"github.com/flightsession/flightsession/session/storetest"
)

var must = testserver.Must

func openWith(t *testing.T, option valkey.ClientOption, cfg redisstore.Config) *redisstore.Store {
	t.Helper()
	client, err := valkey.NewClient(option)
	must(t, err)
	t.Cleanup(client.Close)
	store, err := redisstore.New(client, cfg)
	must(t, err)
	return store
}

func open(t *testing.T, url string) storefaults.Store {
	return openWith(t, valkey.MustParseURL(url), redisstore.Config{})
}

func command(t *testing.T, server *testserver.Store, node int, words ...string) any {
	t.Helper()
	reply, err := server.Command(server.Nodes[node].Addr, words...)
	must(t, err)
	return reply
}

func owned(rev uint64, life time.Duration) session.Record {
	return session.Record{Rev: rev, Owner: "owner", Expires: time.Now().Add(life)}
}

var layouts = map[string]func(testserver.TB) *testserver.Store{"node": testserver.Redis, "cluster": testserver.RedisCluster}

func TestContract(t *testing.T) {
	for name, start := range layouts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := start(t)
			must(t, storetest.TestStore(t.Context(), open(t, server.URL)))
			storefaults.SharedCap(t, server, open)
			storefaults.Outages(t, server, open)
		})
	}
}

func TestWire(t *testing.T) {
	t.Parallel()
	storefaults.Wire(t, testserver.Redis(t), open)
}

func TestRESP2(t *testing.T) {
	t.Parallel()
	must(t, storetest.TestStore(t.Context(), open(t, testserver.Redis(t).URL+"?protocol=2&client_cache=0")))
}

// The client resends by itself here, after the record has been deleted: a write
// that ran again would bring it back.
func TestWriteResentByTheClientAppliesOnce(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	relay := testserver.NewRelay(t, server.Nodes[0].Addr)
	direct := open(t, server.URL)
	must(t, direct.Save(t.Context(), "script", owned(1, time.Hour), 0))

	option := valkey.MustParseURL(server.Via(relay.Addr))
	option.ConnLifetime = 2 * time.Second
	store := openWith(t, option, redisstore.Config{})
	lost := relay.MuteAfter("resent")
	saved := make(chan error, 1)
	go func() { saved <- store.Save(t.Context(), "resent", owned(1, time.Hour), 0) }()
	<-lost
	must(t, direct.Delete(t.Context(), "resent"))

	must(t, <-saved)
	if _, err := direct.Load(t.Context(), "resent"); !errors.Is(err, session.ErrNoRecord) {
		t.Errorf("Load of the deleted record returned %v", err)
	}
}

func TestImpatientCallDoesNotFailOthers(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	option := valkey.MustParseURL(server.URL)
	option.PipelineMultiplex = -1 // one connection
	store := openWith(t, option, redisstore.Config{})

	server.Stall()
	saved := make(chan error, 1)
	time.AfterFunc(50*time.Millisecond, func() { saved <- store.Save(t.Context(), "k", owned(1, time.Hour), 0) })
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if _, err := store.Load(ctx, "k"); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Load returned %v", err)
	}
	server.Resume()
	must(t, <-saved)
}

func TestExpiredRecordsAreFreedWithNoTraffic(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	store := open(t, server.URL)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second) // Receipts outlive the deadline.
	defer cancel()
	must(t, store.Save(ctx, "forever", session.Record{Rev: 1, Owner: "owner"}, 0))
	for i := range 100 {
		must(t, store.Save(ctx, fmt.Sprint(i), owned(1, time.Second), 0))
	}
	must(t, store.Delete(ctx, "forever"))
	testserver.Eventually(t, func() error {
		if n := command(t, server, 0, "DBSIZE"); n != int64(0) {
			return fmt.Errorf("%v keys remain", n)
		}
		return nil
	})
}

// More of the owner's records expire than one count prunes, in indexes that
// another owner's records keep alive.
func TestOwnerCapAfterMassExpiry(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	store := open(t, server.URL)
	for _, index := range [][2]string{{"expiry", "1"}, {"owners", "0"}} {
		add := []string{"ZADD", "flightsession:1:{2464}:" + index[0]}
		for i := range 1000 {
			add = append(add, index[1], fmt.Sprint("owner:", i))
		}
		command(t, server, 0, add...)
	}
	must(t, store.SaveWithin(t.Context(), "k", owned(1, time.Hour), 0, 1, 1))
}

func TestPlaceOfADeadReplicaIsFreed(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	relay := testserver.NewRelay(t, server.Nodes[0].Addr)
	store, dying := open(t, server.URL), open(t, server.Via(relay.Addr))
	must(t, store.SaveWithin(t.Context(), "first", owned(1, time.Hour), 0, 2, 0))

	queued := relay.MuteAfter(":queue")
	go func() { _ = dying.SaveWithin(t.Context(), "dying", owned(1, time.Hour), 0, 2, 0) }()
	<-queued
	must(t, store.SaveWithin(t.Context(), "second", owned(1, time.Hour), 0, 2, 0))
	if n, err := store.Count(t.Context()); n != 2 {
		t.Errorf("Count returned %d, %v", n, err)
	}
}

// A slowClient holds up the first write that has been given room.
type slowClient struct {
	valkey.Client
	saves   int
	instead func()
}

func (c *slowClient) DoMulti(ctx context.Context, commands ...valkey.Completed) []valkey.ValkeyResult {
	if words := commands[0].Commands(); words[0] == "EVALSHA" && strings.Contains(strings.Join(words, " "), ":r:slow") {
		if c.saves++; c.saves == 2 {
			c.instead()
		}
	}
	return c.Client.DoMulti(ctx, commands...)
}

func TestWriteThatOutlivesItsPlaceDoesNotPassTheCap(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	client, err := valkey.NewClient(valkey.MustParseURL(server.URL))
	must(t, err)
	defer client.Close()
	other := open(t, server.URL)
	var otherErr error
	slow, err := redisstore.New(&slowClient{Client: client, instead: func() {
		otherErr = other.SaveWithin(t.Context(), "other", owned(1, time.Hour), 0, 1, 0)
	}}, redisstore.Config{})
	must(t, err)
	err = slow.SaveWithin(t.Context(), "slow", owned(1, time.Hour), 0, 1, 0)
	if otherErr != nil || !errors.Is(err, session.ErrTotalCap) {
		t.Errorf("the slow write returned %v, and the one that took its place %v", err, otherErr)
	}
}

func TestFullServerRefusesWritesWhole(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	store := open(t, server.URL)
	must(t, store.Save(t.Context(), "old", owned(1, time.Hour), 0))
	command(t, server, 0, "CONFIG", "SET", "maxmemory", "1")

	if err := store.Save(t.Context(), "new", owned(1, time.Hour), 0); err == nil || !strings.Contains(err.Error(), "OOM") {
		t.Errorf("Save returned %v", err)
	}
	_, err := store.Load(t.Context(), "old")
	must(t, err)
	must(t, store.Delete(t.Context(), "old"))
	if n, err := store.Count(t.Context()); n != 0 || err != nil {
		t.Errorf("Count returned %d, %v", n, err)
	}
}

func TestCluster(t *testing.T) {
	t.Parallel()
	server := testserver.RedisCluster(t)
	store := open(t, server.URL)
	const records = 300
	for i := range records {
		must(t, store.Save(t.Context(), fmt.Sprint(i), owned(1, time.Hour), 0))
	}

	t.Run("one owner's records spread over the nodes", func(t *testing.T) {
		for node := range server.Nodes {
			if n := len(command(t, server, node, "KEYS", "*:r:*").([]any)); n < records/4 {
				t.Errorf("node %d has %d of %d records", node, n, records)
			}
		}
	})

	t.Run("writes wait for a slot that is moving", func(t *testing.T) {
		const slot = "256"
		from, to := command(t, server, 0, "CLUSTER", "MYID").(string), command(t, server, 1, "CLUSTER", "MYID").(string)
		command(t, server, 1, "CLUSTER", "SETSLOT", slot, "IMPORTING", from)
		command(t, server, 0, "CLUSTER", "SETSLOT", slot, "MIGRATING", to)
		saved := make(chan error, records)
		for i := range records {
			go func() { saved <- store.Save(t.Context(), fmt.Sprint(i), owned(2, time.Hour), 1) }()
		}
		host, port, _ := strings.Cut(server.Nodes[1].Addr, ":")
		for _, key := range command(t, server, 0, "CLUSTER", "GETKEYSINSLOT", slot, "1000").([]any) {
			command(t, server, 0, "MIGRATE", host, port, key.(string), "0", "5000", "AUTH", server.Password)
			time.Sleep(5 * time.Millisecond)
		}
		for _, node := range []int{1, 0, 2} {
			command(t, server, node, "CLUSTER", "SETSLOT", slot, "NODE", to)
		}
		for range records {
			must(t, <-saved)
		}
		if n, err := store.Count(t.Context()); n != records {
			t.Errorf("Count returned %d, %v", n, err)
		}
	})
}

func TestPrefixesAreSeparate(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	for _, prefix := range []string{"", "other"} {
		store := openWith(t, valkey.MustParseURL(server.URL), redisstore.Config{Prefix: prefix})
		must(t, store.SaveWithin(t.Context(), "k", owned(1, time.Hour), 0, 1, 1))
	}
}

func TestNewRefusesBadArguments(t *testing.T) {
	if _, err := redisstore.New(nil, redisstore.Config{}); err == nil {
		t.Error("a nil client was accepted")
	}
	if _, err := redisstore.New(&slowClient{}, redisstore.Config{Prefix: "{app}"}); err == nil {
		t.Error("a prefix with a hash tag was accepted")
	}
}
