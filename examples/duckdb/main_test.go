//go:build duckdb_arrow

package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/flightsession/flightsession/internal/testkit/testserver"
)

func TestWithRealClients(t *testing.T) {
	program := testserver.Build(t, ".", "-tags", "duckdb_arrow")
	start := func(t *testing.T, flags ...string) *testserver.Process {
		addr := testserver.FreeAddr(t)
		return testserver.Serve(t, addr, program, append(flags, "-listen", addr)...)
	}
	for _, client := range []string{"cookies autocommit", "cookies manual", "defaults autocommit", "defaults manual"} {
		for group, connections := range map[string]string{"one": "1", "many": "4"} {
			t.Run("ADBC "+client+" "+group, func(t *testing.T) {
				python := filepath.Join(testserver.Peer(t, "python"), "bin", "python")
				server := start(t, "-max-connections", connections)
				kind, commits, _ := strings.Cut(client, " ")
				t.Log(testserver.Output(t, python, "testdata/checks.py", server.Addr, kind, commits, group))
			})
		}
	}
	t.Run("JDBC", func(t *testing.T) {
		testserver.JDBC(t, "testdata/JdbcChecks.java", start(t).Addr)
	})
	t.Run("a file outlasts SIGTERM", func(t *testing.T) {
		python := filepath.Join(testserver.Peer(t, "python"), "bin", "python")
		server := start(t, "-db", filepath.Join(t.TempDir(), "shop.duckdb"))
		const script = `import sys; from adbc_driver_flightsql import dbapi
with dbapi.connect("grpc://" + sys.argv[1], autocommit=True) as c, c.cursor() as cursor:
    print(c.adbc_current_catalog, cursor.execute(sys.argv[2]).fetchall())`
		testserver.Output(t, python, "-c", script, server.Addr, "CREATE TABLE t AS SELECT 7")
		if status, log := server.Terminate(), server.Log(); status != 0 || log != "Server listening on "+server.Addr+"\n" {
			t.Fatalf("it ended with status %d, and printed:\n%s", status, log)
		}
		server.Start()
		if got := testserver.Output(t, python, "-c", script, server.Addr, "FROM t"); got != "shop [(7,)]\n" {
			t.Errorf("after a restart, the client printed %q", got)
		}
	})
}
