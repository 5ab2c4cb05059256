package sqlsession_test

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession"
)

// examplePool returns a pool on a new SQLite database, and the context of a call that has a session.
func examplePool() (pool *sqlsession.Pool, ctx context.Context, cleanUp func()) {
	dir := must(os.MkdirTemp("", "example"))
	pool = &sqlsession.Pool{DB: must(sql.Open("sqlite", filepath.Join(dir, "shop.db"))), Engine: sqlsession.SQLite()}
	must(pool.DB.Exec("CREATE TABLE orders (id INTEGER PRIMARY KEY, item TEXT)"))
	ctx, cancel := context.WithCancel(context.Background())
	return pool, session.NewContext(ctx, session.State{Principal: "ada"}), func() {
		cancel()
		pool.Close()
		pool.DB.Close()
		os.RemoveAll(dir)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// A server gives the pool one function that runs a statement. A real one writes an Arrow IPC stream.
func ExamplePool_Query() {
	pool, ctx, cleanUp := examplePool()
	defer cleanUp()
	pool.Run = func(ctx context.Context, conn *sql.Conn, st sqlsession.Statement, w io.Writer) error {
		var value string
		if err := conn.QueryRowContext(ctx, st.SQL, st.Arguments...).Scan(&value); err != nil {
			return err
		}
		_, err := fmt.Fprintln(w, value)
		return err
	}

	// This write has run when Query returns, though no one fetches its result.
	must(pool.Query(ctx, sqlsession.Statement{SQL: "INSERT INTO orders (item) VALUES ('rope') RETURNING id"}))

	ticket := must(pool.Query(ctx, sqlsession.Statement{SQL: "SELECT item FROM orders"})) // in GetFlightInfo
	result := must(pool.Fetch(ctx, ticket))                                               // in DoGet
	must(io.Copy(os.Stdout, result))
	// Output: rope
}

func ExamplePool_Begin() {
	pool, ctx, cleanUp := examplePool()
	defer cleanUp()

	id := must(pool.Begin(ctx))
	fmt.Println(must(pool.Exec(ctx, sqlsession.Statement{SQL: "INSERT INTO orders (item) VALUES ('rope')", Transaction: id})), "inserted")
	if err := pool.End(ctx, id, false); err != nil {
		log.Fatal(err)
	}
	fmt.Println(must(pool.Exec(ctx, sqlsession.Statement{SQL: "DELETE FROM orders"})), "left after the rollback")
	// Output:
	// 1 inserted
	// 0 left after the rollback
}

func ExamplePool_Holders() {
	pool, ctx, cleanUp := examplePool()
	defer cleanUp()
	must(pool.Exec(ctx, sqlsession.Statement{SQL: "CREATE TEMP TABLE basket (item TEXT)"}))

	for _, holder := range pool.Holders(false) {
		fmt.Println(holder.Principal, "holds a connection for its", holder.Why)
		pool.EndConnection(holder.ID)
	}
	fmt.Println(len(pool.Holders(false)), "are held now")
	// Output:
	// ada holds a connection for its objects
	// 0 are held now
}
