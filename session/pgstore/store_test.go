package pgstore_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/flightsession/flightsession/internal/testkit/storefaults"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/pgstore"
	"github.com/flightsession/flightsession/session/storetest"
)

var must = testserver.Must

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func connect(t *testing.T, url string) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.New(context.Background(), url)
	must(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func newStore(t *testing.T, pool *pgxpool.Pool, cfg pgstore.Config) *pgstore.Store {
	t.Helper()
	store, err := pgstore.New(t.Context(), pool, cfg)
	must(t, err)
	t.Cleanup(store.Close)
	return store
}

// open leaves expired rows in place, where every statement must ignore them.
func open(t *testing.T, url string) storefaults.Store {
	return newStore(t, connect(t, url), pgstore.Config{CleanupInterval: -1})
}

func execute(t *testing.T, pool *pgxpool.Pool, sql string) {
	t.Helper()
	_, err := pool.Exec(t.Context(), sql)
	must(t, err)
}

func query[T any](t *testing.T, pool *pgxpool.Pool, sql string) (value T) {
	t.Helper()
	must(t, pool.QueryRow(t.Context(), sql).Scan(&value))
	return value
}

func expectCount(t *testing.T, store session.Capper, want int) {
	t.Helper()
	if n, err := store.Count(t.Context()); n != want || err != nil {
		t.Errorf("Count returned %d, %v; want %d", n, err, want)
	}
}

func TestContract(t *testing.T) {
	t.Parallel()
	server := testserver.Postgres(t)
	must(t, storetest.TestStore(t.Context(), open(t, server.URL)))
	storefaults.SharedCap(t, server, open)
	storefaults.Wire(t, server, open)
	storefaults.Outages(t, server, open)
}

func TestContractUnderOtherSettings(t *testing.T) {
	t.Parallel()
	server := testserver.Postgres(t)
	for name, setting := range map[string]string{
		"repeatable": "default_transaction_isolation=repeatable%20read",
		"unprepared": "default_query_exec_mode=exec",
		"simple":     "default_query_exec_mode=simple_protocol&timezone=Asia/Tokyo",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cfg := pgstore.Config{Prefix: name, CleanupInterval: 20 * time.Millisecond}
			must(t, storetest.TestStore(t.Context(), newStore(t, connect(t, server.URL+"&"+setting), cfg)))
		})
	}
}

func TestSetUp(t *testing.T) {
	t.Parallel()
	server := testserver.Postgres(t)
	pool := connect(t, server.URL+"&pool_max_conns=12")

	t.Run("replicas start together", func(t *testing.T) {
		for round := range 5 {
			var replicas errgroup.Group
			for range 12 {
				replicas.Go(func() error {
					_, err := pgstore.New(t.Context(), pool, pgstore.Config{Prefix: fmt.Sprint("round", round), CleanupInterval: -1})
					return err
				})
			}
			must(t, replicas.Wait())
		}
	})

	t.Run("existing tables need no right to create", func(t *testing.T) {
		newStore(t, pool, pgstore.Config{})
		execute(t, pool, `CREATE ROLE app; REVOKE CREATE ON SCHEMA public FROM PUBLIC;
			GRANT SELECT, INSERT, UPDATE, DELETE ON flightsession_v1, flightsession_v1_counts TO app`)
		limited := connect(t, server.URL+"&role=app")
		store := newStore(t, limited, pgstore.Config{})
		must(t, store.SaveWithin(t.Context(), "k", session.Record{Rev: 1, Owner: "a"}, 0, 1, 1))
		must(t, store.Delete(t.Context(), "k"))
		expectRefusal(t, limited, "missing", "permission denied")
	})

	t.Run("bad arguments", func(t *testing.T) {
		execute(t, pool, "CREATE TABLE taken_v1 (id int)")
		expectRefusal(t, pool, "taken", "set up table taken_v1")
		expectRefusal(t, nil, "", "the pool is nil")
		for _, prefix := range []string{"a'; --", "Upper", "1st", "a.b", strings.Repeat("a", 49)} {
			expectRefusal(t, pool, prefix, "the prefix")
		}
		longest := newStore(t, pool, pgstore.Config{Prefix: strings.Repeat("a", 48)})
		must(t, longest.Save(t.Context(), "k", session.Record{Rev: 1, Owner: "a"}, 0))
	})
}

func expectRefusal(t *testing.T, pool *pgxpool.Pool, prefix, reason string) {
	t.Helper()
	if _, err := pgstore.New(t.Context(), pool, pgstore.Config{Prefix: prefix}); err == nil || !strings.Contains(err.Error(), reason) {
		t.Errorf("New with the prefix %q returned %v, want %q", prefix, err, reason)
	}
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

func TestCleanUp(t *testing.T) {
	t.Parallel()
	server := testserver.Postgres(t)
	pool := connect(t, server.URL)
	idle := newStore(t, pool, pgstore.Config{CleanupInterval: -1})
	execute(t, pool, `INSERT INTO flightsession_v1 SELECT i::text, 1, now() + (i - 3500.5) * interval '1 day', 'a', ''
		FROM generate_series(1, 3510) AS i;
		CREATE TABLE batches (n bigint);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
			'BEGIN INSERT INTO batches SELECT count(*) FROM deleted; RETURN NULL; END';
		CREATE TRIGGER note AFTER DELETE ON flightsession_v1 REFERENCING OLD TABLE AS deleted EXECUTE FUNCTION note()`)
	expectCount(t, idle, 10)

	log := make(logLines, 1)
	store := newStore(t, pool, pgstore.Config{CleanupInterval: 50 * time.Millisecond, Logger: slog.New(slog.NewTextHandler(log, nil))})
	testserver.Eventually(t, func() error {
		if n := query[int](t, pool, "SELECT count(*) FROM flightsession_v1"); n != 10 {
			return fmt.Errorf("%d rows remain", n)
		}
		return nil
	})
	if n := query[int](t, pool, "SELECT max(n) FROM batches"); n != 1000 {
		t.Errorf("the largest batch had %d rows", n)
	}
	expectCount(t, store, 10)

	// An operator's own statements keep the count true as well.
	execute(t, pool, "DELETE FROM flightsession_v1 WHERE key < '3505'")
	expectCount(t, store, 6)
	execute(t, pool, "TRUNCATE flightsession_v1")
	expectCount(t, store, 0)

	server.Kill()
	if line := <-log; !strings.Contains(line, "cannot delete expired sessions") || strings.Contains(line, server.Password) {
		t.Errorf("the log has %q", line)
	}
	server.Start()
	server.Stall()
	defer server.Resume()
	time.Sleep(200 * time.Millisecond) // A clean-up is now waiting.
	start := time.Now()
	store.Close()
	if waited := time.Since(start); waited > 10*time.Second {
		t.Errorf("Close waited %v for a stalled server", waited)
	}
}
