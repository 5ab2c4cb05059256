//go:build duckdb_arrow

package main

import (
	"context"
	"database/sql"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow/flight"
	"github.com/apache/arrow-go/v18/arrow/flight/flightsql"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	sessionsql "github.com/flightsession/flightsession/flightsql"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/middleware"
	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession"
)

// DuckDB answers the COMMIT of a failed transaction with success, and stores nothing.
func TestNoEngineLosesACommit(t *testing.T) {
	own := sqlsession.Engine{ // Both hooks fail in a failed transaction.
		InTransaction: func(ctx context.Context, conn *sql.Conn) (bool, error) {
			var first, second uint64
			if err := conn.QueryRowContext(ctx, "SELECT txid_current()").Scan(&first); err != nil {
				return false, err
			}
			err := conn.QueryRowContext(ctx, "SELECT txid_current()").Scan(&second)
			return first == second, err
		},
		HasState: func(ctx context.Context, conn *sql.Conn) (has bool, err error) {
			err = conn.QueryRowContext(ctx, "SELECT count(*) > 0 FROM duckdb_tables() WHERE temporary").Scan(&has)
			return has, err
		},
	}
	engines := map[string]sqlsession.Engine{"zero": {}, "own": own, "only HasState": {HasState: own.HasState}, "DuckDB": sqlsession.DuckDB()}
	for name, engine := range engines {
		for way, begin := range map[string]func(*testing.T, *flightsql.Client) transaction{"Flight SQL": beginInFlightSQL, "SQL": beginInSQL} {
			t.Run(name+" with "+way, func(t *testing.T) {
				db, client := startWith(t, engine)
				wantRows := func(want int) {
					t.Helper()
					var got int
					if testserver.Must(t, db.QueryRow("SELECT count(*) FROM t").Scan(&got)); got != want {
						t.Errorf("%d rows are stored, want %d", got, want)
					}
				}
				tx := begin(t, client)
				testserver.Must(t, tx.exec("INSERT INTO t VALUES (1)"))
				wantError(t, tx.exec("INSERT INTO t VALUES (1)"), "Constraint Error")
				wantError(t, tx.commit(), "one of its statements")
				wantRows(0)
				if way == "SQL" {
					testserver.Must(t, tx.exec("ROLLBACK"))
				}

				tx = begin(t, client) // A name that is not found leaves a transaction as it was.
				testserver.Must(t, tx.exec("INSERT INTO t VALUES (1)"))
				wantError(t, tx.exec("INSERT INTO missing VALUES (1)"), "Catalog Error")
				testserver.Must(t, tx.commit())
				wantRows(1)
			})
		}
	}
}

type transaction struct {
	exec   func(query string) error
	commit func() error
}

func beginInFlightSQL(t *testing.T, client *flightsql.Client) transaction {
	tx, err := client.BeginTransaction(t.Context())
	testserver.Must(t, err)
	exec := func(query string) error { _, err := tx.ExecuteUpdate(t.Context(), query); return err }
	return transaction{exec, func() error { return tx.Commit(t.Context()) }}
}

func beginInSQL(t *testing.T, client *flightsql.Client) transaction {
	exec := func(query string) error { _, err := client.ExecuteUpdate(t.Context(), query); return err }
	testserver.Must(t, exec("BEGIN"))
	return transaction{exec, func() error { return exec("COMMIT") }}
}

// startWith serves a database that has an empty table t, and returns a client that has a session.
func startWith(t *testing.T, engine sqlsession.Engine) (*sql.DB, *flightsql.Client) {
	db, err := sql.Open("duckdb", "")
	testserver.Must(t, err)
	t.Cleanup(func() { db.Close() })
	_, err = db.Exec("CREATE TABLE t (n INT PRIMARY KEY)")
	testserver.Must(t, err)
	pool := &sqlsession.Pool{DB: db, Engine: engine, Run: run}
	t.Cleanup(func() { pool.Close() })
	manager, err := session.NewStateful(session.NewMemoryStore(), session.Config{})
	testserver.Must(t, err)
	sessions, err := sessionsql.Server(manager, sessionsql.Config{Engine: pool})
	testserver.Must(t, err)
	server := flight.NewServerWithMiddleware([]flight.ServerMiddleware{sessions})
	server.RegisterFlightService(newFlightServer(pool))
	testserver.Must(t, server.Init("127.0.0.1:0"))
	go func() { _ = server.Serve() }()
	t.Cleanup(server.Shutdown)

	client, err := flightsql.NewClient(server.Addr().String(), nil, []flight.ClientMiddleware{new(middleware.Jar).Client()},
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	testserver.Must(t, err)
	t.Cleanup(func() { client.Close() })
	options, err := flight.NewSessionOptionValues(map[string]any{"schema": "main"})
	testserver.Must(t, err)
	_, err = client.SetSessionOptions(t.Context(), &flight.SetSessionOptionsRequest{SessionOptions: options})
	testserver.Must(t, err)
	return db, client
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}
