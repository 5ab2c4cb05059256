package sqlsession_test

import (
	"context"
	"database/sql"
	"strings"
	"testing"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/session/sqlsession"
)

// ingest runs text on a connection from Write.
func ingest(caller client, text string) error {
	return caller.Do(func(ctx context.Context) error {
		return caller.pool.Write(ctx, caller.tx, func(ctx context.Context, conn *sql.Conn) error { return failure(conn.ExecContext(ctx, text)) })
	}).Err
}

func TestWriteLendsAConnectionWithNoSQL(t *testing.T) {
	bothEnginesAndModes(t, func(t *testing.T, c *cluster) {
		r := c.start(&sqlsession.Pool{})
		owner := r.session()
		for _, caller := range []client{owner, r.jarless()} {
			tx := caller.begin()
			ft.OK(t, ingest(tx, "INSERT INTO t VALUES (1)"))
			tx.want("SELECT n FROM t", "1")
			ft.OK(t, tx.rollback())
		}
		ft.Equal(t, c.stored(), "")
		tx := c.start(&sqlsession.Pool{StartSessions: true}).jarless().begin()
		ft.OK(t, ingest(tx, "INSERT INTO t VALUES (2)"))
		ft.OK(t, tx.commit())
		const temp = "CREATE TEMP TABLE mine AS SELECT 1 AS n"
		ft.OK(t, ingest(owner, temp))
		wantLost(t, owner.at(c.start(&sqlsession.Pool{})).exec("SELECT 1"))
		owner.want("SELECT n FROM mine", "1")
		for _, caller := range []client{r.jarless(), r.jarless().begin()} {
			ft.WantError(t, ingest(caller, temp), "no session cookie came")
		}
	})
}

func TestAWriteThatWouldOutlastARollbackIsRefused(t *testing.T) {
	bothEnginesAndModes(t, func(t *testing.T, c *cluster) {
		r := c.start(&sqlsession.Pool{StartSessions: true})
		for name, begin := range map[string]func(client) client{
			"with no session":                client.begin,
			"in a session that Begin starts": func(caller client) client { caller.prepare("DELETE FROM t"); return caller.begin() },
			"in a session that starts later": func(caller client) client {
				tx := caller.begin()
				tx.run("CREATE TEMP TABLE mine (n int)")
				return tx
			},
		} {
			t.Log("The transaction is", name)
			caller := r.jarless()
			caller.Client = caller.As("ada")
			tx := begin(caller)
			ft.WantError(t, ingest(caller, "INSERT INTO t VALUES (1)"), "nothing was written")
			ft.OK(t, tx.rollback())
			ft.Equal(t, c.stored(), "")
			ft.OK(t, ingest(caller, "DELETE FROM t"))
		}
	})
}

func TestWithNoJarAWriteGoesOnAfterARollbackInSQL(t *testing.T) {
	bothModesOnSQLite(t, func(t *testing.T, c *cluster) {
		caller := c.start(&sqlsession.Pool{StartSessions: true}).jarless()
		caller.run("BEGIN")
		ft.WantError(t, ingest(caller, "INSERT INTO t VALUES (1)"), "nothing was written")
		caller.run("ROLLBACK")
		ft.OK(t, ingest(caller, "INSERT INTO t VALUES (2)"))
		ft.Equal(t, c.stored(), "2")
	})
}

func TestATransactionWhoseCookieHasComeBackHoldsUpNoOtherWrite(t *testing.T) {
	bothModesOnSQLite(t, func(t *testing.T, c *cluster) {
		r := c.start(&sqlsession.Pool{StartSessions: true})
		proxy := r.jarless()
		owner := proxy
		cookie, _, _ := strings.Cut(proxy.Do(func(ctx context.Context) error {
			return failure(r.pool.Exec(ctx, sqlsession.Statement{SQL: "BEGIN"}))
		}).Cookie(), ";")
		owner.Client = owner.With("cookie", cookie)
		owner.run("SAVEPOINT a")
		ft.OK(t, ingest(proxy, "INSERT INTO t VALUES (1)"))
		ft.Equal(t, c.stored(), "1")
	})
}

func TestAWriteIsBlamedOnlyForTheStateThatItMakes(t *testing.T) {
	t.Parallel()
	c := newCluster(t, newPostgres(t), ft.Config{})
	r := c.start(&sqlsession.Pool{})
	for _, earlier := range []string{"SELECT pg_advisory_xact_lock(1)", "CREATE TEMP TABLE brief (n int) ON COMMIT DROP"} {
		tx := r.jarless().begin()
		tx.run(earlier)
		ft.OK(t, ingest(tx, "INSERT INTO t SELECT count(*) FROM t"))
		ft.WantError(t, ingest(tx, "CREATE TEMP TABLE mine (n int)"), "no session cookie came")
		ft.OK(t, tx.commit())
	}
	ft.Equal(t, c.stored(), "0 1")
}
