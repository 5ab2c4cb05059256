package sqlserver

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

var catalogNames = []string{"archive", "sales"}

//go:embed *.sql
var samples embed.FS

// catalogs are the sample databases. They are files in a temporary directory,
// since only then can one session read while another is in a transaction.
type catalogs struct {
	dir string
	dbs map[string]*sql.DB
}

func newCatalogs() (*catalogs, error) {
	dir, err := os.MkdirTemp("", "flightsession-")
	if err != nil {
		return nil, err
	}
	c := &catalogs{dir, map[string]*sql.DB{}}
	for _, name := range catalogNames {
		if err := c.create(name); err != nil {
			return nil, errors.Join(fmt.Errorf("creating catalog %s: %w", name, err), c.close())
		}
	}
	return c, nil
}

func (c *catalogs) create(name string) error {
	path, err := filepath.Abs(filepath.Join(c.dir, name+".db"))
	if err != nil {
		return err
	}
	pragmas := url.Values{"_pragma": {"busy_timeout(2000)", "synchronous(off)", "temp_store(memory)"}}
	db, err := sql.Open("sqlite", "file:"+(&url.URL{Path: filepath.ToSlash(path)}).EscapedPath()+"?"+pragmas.Encode())
	if err != nil {
		return err
	}
	db.SetMaxIdleConns(0) // A used connection may hold a session's state.
	c.dbs[name] = db
	script, err := samples.ReadFile(name + ".sql")
	if err != nil {
		return err
	}
	_, err = db.Exec("PRAGMA journal_mode=wal;" + string(script))
	return err
}

// connect returns a new connection that can reach no other file.
func (c *catalogs) connect(ctx context.Context, name string) (*sql.Conn, error) {
	db := c.dbs[name]
	if db == nil {
		return nil, badRequest("there is no catalog %.64q", name)
	}
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	// VACUUM INTO attaches its target, so this stops that too.
	if _, err := sqlite.Limit(conn, sqlite3.SQLITE_LIMIT_ATTACHED, 0); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func (c *catalogs) close() error {
	var err error
	for _, db := range c.dbs {
		err = errors.Join(err, db.Close())
	}
	return errors.Join(err, os.RemoveAll(c.dir))
}
