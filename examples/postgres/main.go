// Command postgres is a Flight SQL server in front of PostgreSQL, in which many
// sessions share a few connections. docs/databases.md explains it step by step.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/apache/arrow/go/v16/arrow/flight"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/stdlib"

	sessionsql "github.com/flightsession/flightsession/flightsql"
	"github.com/flightsession/flightsession/middleware"
	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession"
)

func main() {
	addr := flag.String("listen", "127.0.0.1:31337", "`address` to listen on")
	url := flag.String("db", "", "`URL` of the database; the PG environment variables fill in what it lacks")
	maxConnections := flag.Int("max-connections", 20, "the most connections to the database")
	tokenLifetime := flag.Duration("token-lifetime", 15*time.Minute, "how long a bearer token works, if FLIGHT_USERS is set")
	flag.Parse()
	pool, err := newPool(*url, *maxConnections)
	if err == nil {
		err = serve(*addr, pool, newLogin(os.Getenv("FLIGHT_USERS"), *tokenLifetime))
	}
	if err != nil {
		log.Fatal(err)
	}
}

// docs:begin postgres-pool
func newPool(url string, maxConnections int) (*sqlsession.Pool, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	// One text can have different columns in each schema, so pgx must cache no statements.
	config.DefaultQueryExecMode = pgx.QueryExecModeExec
	// A cancelled call cancels its query, and leaves its connection open.
	config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: 5 * time.Second}
	}
	return &sqlsession.Pool{DB: stdlib.OpenDB(*config), Engine: sqlsession.PostgreSQL(), Apply: apply, Max: maxConnections}, nil
}

func apply(ctx context.Context, conn *sql.Conn, name string, v session.Value) (err error) {
	if name == "schema" && v.Text() == "" {
		_, err = conn.ExecContext(ctx, "RESET search_path")
	} else if name == "schema" {
		_, err = conn.ExecContext(ctx, "SET search_path = "+pgx.Identifier{v.Text()}.Sanitize())
	}
	return err
}

// docs:end

func serve(addr string, pool *sqlsession.Pool, users *login) error {
	// docs:begin postgres-sessions
	manager, err := session.NewStateful(session.NewMemoryStore(), session.Config{Principal: users.principal})
	if err != nil {
		return err
	}
	sessions, err := sessionsql.Server(manager, sessionsql.Config{
		Options:    []sessionsql.Option{{Name: "schema", Kind: session.KindString, Header: "schema"}},
		Engine:     pool,
		Transport:  middleware.Config{HoldOnLoss: true, Start: middleware.StartOnUnary},
		FinishPuts: true,
	})
	if err != nil {
		return err
	}
	server := flight.NewServerWithMiddleware([]flight.ServerMiddleware{sessions})
	server.RegisterFlightService(flightsql.NewFlightServer(newService(pool)))
	// docs:end
	if err := server.Init(addr); err != nil {
		return err
	}
	// docs:begin postgres-stop
	stopping, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	fmt.Println("Server listening on", server.Addr())
	served := make(chan error, 1)
	go func() { served <- server.Serve() }()
	select {
	case err = <-served:
	case <-stopping.Done():
	}
	return errors.Join(err, manager.Stop(server.Shutdown, 5*time.Second), pool.Close())
	// docs:end
}
