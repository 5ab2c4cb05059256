package sqlsession_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/session/sqlsession"
)

func TestAClientIsNotBlockedByTheLocksOfItsOwnResult(t *testing.T) {
	bothEngines(t, func(t *testing.T, c *cluster) {
		if !c.isPostgres { // Without a write-ahead log, a reader blocks every writer.
			ft.Must(c.admin.Exec("PRAGMA journal_mode = delete"))
			url := "file:" + ft.Must(firstColumn(c.admin.Query("SELECT file FROM pragma_database_list"))) + "?_pragma=busy_timeout(20000)"
			c.open = func() *sql.DB { return ft.Must(sql.Open("sqlite", url)) }
		}
		r := c.start(&sqlsession.Pool{})
		for _, caller := range []client{r.session(), r.jarless()} {
			caller.run("CREATE TABLE wide AS " + rowsOf(20_000))
			result := caller.open("SELECT * FROM wide")
			caller.run("INSERT INTO wide VALUES ('')", "DROP TABLE wide")
			ft.Equal(t, ft.Must(result.rest()), 20_000)
		}
	})
}

func TestAClientIsNotBlockedByAnotherThatWaitsForItsResult(t *testing.T) {
	t.Parallel()
	for name, next := range map[string]func(client) error{
		"write": func(caller client) error { return caller.exec("INSERT INTO wide VALUES ('')") },
		"read":  func(caller client) error { return failure(caller.ask("SELECT count(*) FROM wide")) },
		"late": func(caller client) error {
			return failure(caller.ask("SELECT CASE WHEN i = 1000 THEN count_wide() END, repeat('x', 100) FROM generate_series(1, 1000) i"))
		},
		"loan": func(caller client) error { return failure(caller.query("SELECT count(*) FROM wide")) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, newPostgres(t), ft.Config{})
			ft.Must(c.admin.Exec("CREATE TABLE wide AS " + rowsOf(40_000) + ";" + function("count_wide() RETURNS bigint STABLE", "RETURN (SELECT count(*) FROM wide)")))
			owner := c.start(&sqlsession.Pool{}).session()
			result := owner.open("SELECT * FROM wide")
			altered := make(chan error, 1)
			go func() { altered <- failure(c.admin.Exec("ALTER TABLE wide ADD extra int")) }()
			ft.Eventually(t, "the ALTER waits for the result", func() bool {
				return ft.Must(firstColumn(c.admin.Query("SELECT pid FROM pg_locks WHERE NOT granted AND relation = 'wide'::regclass "+
					"AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"))) != ""
			})
			var cancel func()
			owner.Ctx, cancel = context.WithTimeout(owner.Ctx, time.Minute)
			defer cancel()
			err := next(owner)
			ft.Equal(t, ft.Must(result.rest()), 40_000)
			ft.OK(t, errors.Join(err, <-altered))
		})
	}
}

func TestAWriteFindsTheLastKeyWhileAResultIsHalfRead(t *testing.T) {
	t.Parallel()
	c := newCluster(t, newPostgres(t), ft.Config{})
	ft.Must(c.admin.Exec("CREATE TABLE parent (id serial); CREATE TABLE child (n int DEFAULT currval('parent_id_seq'));" +
		function("add_child() RETURNS int", "INSERT INTO t VALUES (lastval()); RETURN 1")))
	owner := c.start(&sqlsession.Pool{}).session()
	for _, child := range []string{"INSERT INTO t VALUES (currval('parent_id_seq'))", "SELECT add_child()", "INSERT INTO child DEFAULT VALUES"} {
		owner.run("INSERT INTO parent DEFAULT VALUES")
		result := owner.open(rowsOf(5000))
		err := owner.exec(child)
		ft.Equal(t, ft.Must(result.rest()), 5000)
		ft.OK(t, err)
	}
	ft.Equal(t, c.stored(), "1 2")
	owner.want("SELECT n FROM child", "3")
}

func TestAWriteDoesNotWaitForAResultThatOverflowsTheSpool(t *testing.T) {
	t.Parallel()
	c := newCluster(t, newPostgres(t), ft.Config{})
	owner := c.start(&sqlsession.Pool{MaxWait: time.Hour, MaxResultBytes: 1 << 20}).session()
	owner.run("CREATE SEQUENCE ids", "INSERT INTO t VALUES (0)")
	result := owner.open(rowsOf(20_000))
	var cancel func()
	owner.Ctx, cancel = context.WithTimeout(owner.Ctx, time.Minute)
	defer cancel()
	err := owner.exec("INSERT INTO t VALUES (nextval('ids') + currval('ids'))")
	ft.Equal(t, ft.Must(result.rest()), 20_000)
	ft.OK(t, err)
}

func TestResultsThatCanWaitLeaveRoomInTheSpool(t *testing.T) {
	t.Parallel()
	const limit = 4 << 20
	r := newCluster(t, newPostgres(t), ft.Config{}).start(&sqlsession.Pool{MaxSpoolBytes: limit})
	reader := r.session()
	result := reader.open(rowsOf(40_000))
	ft.Eventually(t, "the result goes to the spool", func() bool {
		reader.run("SELECT pg_sleep(1.5)")
		return r.pool.Stats().SpoolBytes >= limit/2
	})
	_, err := r.session().ask("INSERT INTO t SELECT generate_series(1, 30000) RETURNING n")
	ft.Equal(t, ft.Must(result.rest()), 40_000)
	ft.OK(t, err)
}

func TestResultsThatAreOnlyUnreadStayOutOfTheSpool(t *testing.T) {
	ft.FakeTime(t, func(t *testing.T) {
		r := newCluster(t, newSQLite(t), ft.Config{}).start(&sqlsession.Pool{})
		owner := r.session()
		first, second := owner.open(rowsOf(5000)), owner.open(rowsOf(5000))
		time.Sleep(time.Minute)
		spooled := r.pool.Stats().SpoolBytes
		ft.Equal(t, ft.Must(first.rest())+ft.Must(second.rest()), 10_000)
		ft.Equal(t, spooled, 0)
	})
}
