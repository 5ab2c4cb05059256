package postgres_test

import (
	"flag"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/flightsession/flightsession/internal/testkit/testserver"
)

var full = flag.Bool("full", false, "test JDBC too, and 5,000 sessions on 50 connections")

const root = "../../.."

// A site is the example in front of its database. That has an empty table
// public.log (n), and schemas s0, s1 and so on, whose table mine holds the schema's name.
type site struct {
	addr, url             string
	sessions, connections int
	admin                 *pgconn.PgConn
}

func TestExample(t *testing.T) {
	s := &site{url: testserver.Postgres(t).URL, addr: testserver.FreeAddr(t), sessions: 100, connections: 10}
	if *full {
		s.sessions, s.connections = 5000, 50
	}
	var err error
	s.admin, err = pgconn.Connect(t.Context(), s.url)
	testserver.Must(t, err)
	defer s.admin.Close(t.Context())
	s.ask(t, "CREATE TABLE log (n int)")
	for first := 0; first < s.sessions; first += 100 {
		s.ask(t, fmt.Sprintf(`DO $$ BEGIN FOR i IN %d..%d LOOP
			EXECUTE format('CREATE SCHEMA s%%1$s; CREATE TABLE s%%1$s.mine AS SELECT ''s%%1$s''::name', i); END LOOP; END $$`, first, first+99))
	}
	// The database itself refuses a connection too many.
	s.ask(t, fmt.Sprintf("CREATE ROLE flight LOGIN PASSWORD 'flight' CONNECTION LIMIT %d IN ROLE pg_read_all_data, pg_write_all_data", s.connections))
	_, host, _ := strings.Cut(s.url, "@")

	binary := testserver.Build(t, root+"/examples/postgres")
	server := testserver.Run(t, s.addr, func() *exec.Cmd {
		cmd := testserver.Command(t, binary, "-listen", s.addr, "-db", "postgres://flight:flight@"+host, "-max-connections", fmt.Sprint(s.connections))
		cmd.Env = append(cmd.Env, "FLIGHT_USERS=ada:secret")
		return cmd
	})
	t.Run("ADBC", s.testADBC)
	t.Run("JDBC", s.testJDBC)
	if log := server.Log(); t.Failed() {
		t.Logf("the server printed:\n%s", log)
	}
}

// ask runs SQL straight on the database, and returns the first value, if any.
func (s *site) ask(t *testing.T, sql string) string {
	t.Helper()
	results, err := s.admin.Exec(t.Context(), sql).ReadAll()
	testserver.Must(t, err)
	if len(results[0].Rows) == 0 {
		return ""
	}
	return string(results[0].Rows[0][0])
}

func (s *site) testJDBC(t *testing.T) {
	if !*full {
		t.Skip("it needs the flag -full")
	}
	out := testserver.JDBC(t, "JdbcChecks.java", s.addr, fmt.Sprint(s.sessions))
	t.Logf("%s", out)
}
