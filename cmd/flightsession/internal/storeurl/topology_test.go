package storeurl_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/storeurl"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/storetest"
)

var must = testserver.Must

func open(t *testing.T, url string) session.Store {
	t.Helper()
	store, closeStore, err := storeurl.Open(t.Context(), url)
	must(t, err)
	t.Cleanup(closeStore)
	return store
}

// expectWorks opens the store at url, and writes, reads and deletes a record.
func expectWorks(t *testing.T, url string) {
	t.Helper()
	store := open(t, url)
	must(t, store.Save(t.Context(), "k", session.Record{Rev: 1}, 0))
	_, err := store.Load(t.Context(), "k")
	must(t, err)
	must(t, store.Delete(t.Context(), "k"))
}

// survivesFailover checks that records written before fail can be changed after it.
func survivesFailover(t *testing.T, server *testserver.Store, store session.Store, fail func()) {
	keys := make([]string, 30)
	for i := range keys {
		keys[i] = fmt.Sprint("k", i)
		must(t, store.Save(t.Context(), keys[i], session.Record{Rev: 1, Owner: "a"}, 0))
	}
	server.AwaitReplica()

	fail()
	for _, key := range keys {
		testserver.Eventually(t, func() error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			r, err := store.Load(ctx, key)
			if err != nil {
				return err
			}
			return store.(session.Capper).SaveWithin(ctx, key, session.Record{Rev: r.Rev + 1, Owner: "b"}, r.Rev, 100, 100)
		})
	}
	batch := make(chan error, len(keys))
	store.(session.BatchLoader).LoadBatch(t.Context(), keys, func(_ string, _ session.Record, err error) { batch <- err })
	for range keys {
		must(t, <-batch)
	}
}

func viaSentinel(server *testserver.Store, sentinel *testserver.Process) string {
	return server.Via(sentinel.Addr) + "?master_set=" + testserver.MasterSet
}

func TestFailover(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*testserver.Process){
		"crashes": (*testserver.Process).Kill, "stalls": (*testserver.Process).Stall,
	} {
		t.Run("the primary of a Sentinel "+name, func(t *testing.T) {
			t.Parallel()
			server := testserver.Redis(t)
			server.AddReplica(t)
			store := open(t, viaSentinel(server, server.Sentinel(t, testserver.SentinelConfig{})))
			survivesFailover(t, server, store, func() { fail(server.Nodes[0]) })
		})
		t.Run("a primary of a cluster "+name, func(t *testing.T) {
			t.Parallel()
			server := testserver.RedisCluster(t)
			replica := server.AddReplica(t)
			survivesFailover(t, server, open(t, server.URL), func() {
				for _, node := range append(server.Nodes, replica) {
					server.Do(node, "CONFIG", "SET", "cluster-node-timeout", "2000")
				}
				fail(server.Nodes[0])
			})
		})
	}
}

func TestSentinelPassword(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	same := server.Sentinel(t, testserver.SentinelConfig{Password: server.Password})
	expectWorks(t, viaSentinel(server, same))

	own := server.Sentinel(t, testserver.SentinelConfig{Password: "open/sesame"})
	url := viaSentinel(server, own)
	expectWorks(t, url+"&sentinel_password=open%2Fsesame")
	expectWorks(t, url+"&sentinel_username=default&sentinel_password=open%2Fsesame")
	expectError(t, url, "sentinel_password", server.Password)
	expectError(t, url+"&sentinel_password=hunter", "WRONGPASS", server.Password)

	expectError(t, viaSentinel(server, same)+"x", `do not know the master_set "sessionsx"`, server.Password)
	expectError(t, server.Via(same.Addr), "is a Sentinel", server.Password)
}

func TestTLS(t *testing.T) {
	// Go reads this once in a process, when it first verifies a certificate.
	t.Setenv("SSL_CERT_FILE", testserver.Certificate(t))
	misnamed := strings.NewReplacer("127.0.0.1", "localhost").Replace

	t.Run("Redis", func(t *testing.T) {
		server := testserver.Redis(t)
		secure := strings.NewReplacer("redis://", "rediss://").Replace
		addr := server.AddTLS(t)
		expectWorks(t, secure(server.Via(addr)))
		expectError(t, misnamed(secure(server.Via(addr))), "certificate", server.Password)
		for _, password := range []string{"", server.Password} {
			sentinel := server.Sentinel(t, testserver.SentinelConfig{TLSPrimary: addr, Password: password})
			expectWorks(t, secure(viaSentinel(server, sentinel)))
		}
	})
	t.Run("PostgreSQL", func(t *testing.T) {
		server := testserver.Postgres(t)
		url := strings.Replace(server.URL, "disable", "verify-full&sslrootcert="+testserver.Certificate(t), 1)
		expectWorks(t, url)
		expectError(t, misnamed(url), "certificate", server.Password)
	})
}

func TestRedisThatCannotServeIsRefused(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	expectError(t, server.Via(server.AddReplica(t).Addr), "is a replica", server.Password)

	url := "redis://app:hunter@" + server.Nodes[0].Addr
	server.Do(server.Nodes[0], "ACL", "SETUSER", "app", "on", ">hunter", "~*", "+@all", "-time")
	expectError(t, url, "refuses TIME")
	if _, _, err := storeurl.OpenToRead(t.Context(), url); err == nil || !strings.Contains(err.Error(), "refuses TIME") {
		t.Errorf("OpenToRead returned %v", err)
	}

	server.Do(server.Nodes[0], "ACL", "SETUSER", "app", "+time", "-set", "-zadd")
	expectError(t, url, "refuses SET, ZADD")
	_, closeStore, err := storeurl.OpenToRead(t.Context(), url)
	must(t, err)
	closeStore()
}

func TestPostgresTopologies(t *testing.T) {
	t.Parallel()
	server := testserver.Postgres(t)
	pooled := server.Via(server.PgBouncer(t).Addr)
	expectWorks(t, pooled)
	must(t, storetest.TestStore(t.Context(), open(t, pooled)))

	standby := server.AddStandby(t)
	expectError(t, server.Via(standby.Addr), "is a standby", server.Password)
	expectWorks(t, server.Via(standby.Addr+","+server.Nodes[0].Addr)+"&target_session_attrs=primary")
	expectError(t, server.URL+"&default_transaction_read_only=on", "default_transaction_read_only", server.Password)
}
