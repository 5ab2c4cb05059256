package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	_ "modernc.org/sqlite"

	"github.com/flightsession/flightsession/session"
)

// Each catalog is a database file with a table of orders. The first is the default.
var catalogs = []string{"sales", "archive"}

func checkCatalog(_ context.Context, v session.Value) error {
	if !slices.Contains(catalogs, v.Text()) {
		return errors.New("there is no such catalog")
	}
	return nil
}

// newConnections makes the catalogs in dir. It returns a resource that gives each session
// a connection with its catalog attached. A table that a session creates is its alone.
func newConnections(dir string) (*session.Resource[*sql.Conn], error) {
	db, err := sql.Open("sqlite", ":memory:?_pragma=busy_timeout(5000)")
	if err != nil {
		return nil, err
	}
	db.SetMaxIdleConns(0) // No connection may pass from one session to the next.
	for _, catalog := range catalogs {
		const create = "ATTACH ?1 AS catalog; CREATE TABLE catalog.orders (item TEXT); INSERT INTO orders VALUES ('rope from ' || ?2)"
		if _, err := db.Exec(create, filepath.Join(dir, catalog), catalog); err != nil {
			return nil, fmt.Errorf("creating the catalog %s: %w", catalog, err)
		}
	}
	return &session.Resource[*sql.Conn]{
		Name: "connection",
		Open: func(ctx context.Context) (*sql.Conn, error) {
			conn, err := db.Conn(ctx)
			if err != nil {
				return nil, err
			}
			if _, err := conn.ExecContext(ctx, "ATTACH ? AS catalog", filepath.Join(dir, catalogs[0])); err != nil {
				return nil, errors.Join(err, conn.Close())
			}
			return conn, nil
		},
		Apply: func(ctx context.Context, conn *sql.Conn, _ string, catalog session.Value) error {
			_, err := conn.ExecContext(ctx, "DETACH catalog; ATTACH ? AS catalog", filepath.Join(dir, cmp.Or(catalog.Text(), catalogs[0])))
			return err
		},
		Close: func(_ context.Context, conn *sql.Conn, _ session.Reason) error { return conn.Close() },
	}, nil
}
