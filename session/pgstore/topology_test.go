package pgstore_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/flightsession/flightsession/internal/testkit/storefaults"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/pgstore"
	"github.com/flightsession/flightsession/session/storetest"
)

func TestPgBouncerInTransactionMode(t *testing.T) {
	t.Parallel()
	server := testserver.Postgres(t)
	bouncer := server.PgBouncer(t)
	pooled := &testserver.Store{URL: server.Via(bouncer.Addr), Nodes: []*testserver.Process{bouncer}}

	store := newStore(t, connect(t, pooled.URL), pgstore.Config{CleanupInterval: 20 * time.Millisecond})
	must(t, store.Check(t.Context()))
	must(t, storetest.TestStore(t.Context(), store))
	storefaults.SharedCap(t, pooled, open) // It starts three more replicas.
	storefaults.Wire(t, pooled, open)
}

func TestStatementsArePreparedWithNoPooler(t *testing.T) {
	t.Parallel()
	pool := connect(t, testserver.Postgres(t).URL+"&pool_max_conns=1")
	if _, err := newStore(t, pool, pgstore.Config{}).Load(t.Context(), "k"); !errors.Is(err, session.ErrNoRecord) {
		t.Fatal(err)
	}
	if n := query[int](t, pool, "SELECT count(*) FROM pg_prepared_statements WHERE statement LIKE 'SELECT key, rev%key = $1%'"); n != 1 {
		t.Errorf("%d prepared statements load a record", n)
	}
}

func TestStandby(t *testing.T) {
	t.Parallel()
	server := testserver.Postgres(t)
	primary := server.Nodes[0]
	address := testserver.NewRelay(t, primary.Addr)
	pool := connect(t, server.Via(address.Addr))
	store := newStore(t, pool, pgstore.Config{CleanupInterval: -1})
	must(t, store.Save(t.Context(), "k", session.Record{Rev: 1}, 0))
	standby := server.AddStandby(t)
	expectRefusal(t, connect(t, server.Via(standby.Addr)), "", "is a standby")

	// After a failover, the address leads to a standby for a while.
	address.Retarget(standby.Addr)
	pool.Reset()
	storefaults.RefusesReplica(t, store, "k", "is a standby")
	address.Retarget(primary.Addr)
	testserver.Eventually(t, func() error {
		_, err := store.Load(t.Context(), "k")
		return err
	})
}

func TestCheckNamesWhatStopsWrites(t *testing.T) {
	t.Parallel()
	server := testserver.Postgres(t)
	pool := connect(t, server.URL)
	newStore(t, pool, pgstore.Config{})
	execute(t, pool, `CREATE ROLE app; GRANT SELECT, INSERT, UPDATE ON flightsession_v1, flightsession_v1_counts TO app`)
	for setting, cause := range map[string]string{
		"role=app":                         "lacks DELETE on flightsession_v1",
		"default_transaction_read_only=on": "default_transaction_read_only is on",
	} {
		store := newStore(t, connect(t, server.URL+"&"+setting), pgstore.Config{})
		if err := store.Check(t.Context()); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("with %s, Check returned %v", setting, err)
		}
	}
}
