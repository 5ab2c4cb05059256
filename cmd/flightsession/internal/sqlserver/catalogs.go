package sqlserver

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/sqlite"
)

var catalogNames = []string{"archive", "sales"}

//go:embed *.sql
var samples embed.FS

// catalogs are the sample databases. They are files in a temporary directory,
// since only then can one session read while another is in a transaction.
type catalogs struct {
	dir string
	// keepers hold each catalog open. Whenever its last connection closed, SQLite
	// would fold the write-ahead log back in, and lock other connections out meanwhile.
	keepers []*sqlite.Conn
}

func newCatalogs() (*catalogs, error) {
	dir, err := os.MkdirTemp("", "flightsession-")
	if err != nil {
		return nil, err
	}
	c := &catalogs{dir: dir}
	for _, name := range catalogNames {
		if err := c.create(name); err != nil {
			return nil, errors.Join(fmt.Errorf("creating catalog %s: %w", name, err), c.close())
		}
	}
	return c, nil
}

func (c *catalogs) create(name string) error {
	script, err := samples.ReadFile(name + ".sql")
	if err != nil {
		return err
	}
	db, err := c.connect(name)
	if err != nil {
		return err
	}
	c.keepers = append(c.keepers, db)
	_, err = db.Run(context.Background(), "PRAGMA journal_mode=wal;"+string(script), sqlite.Request{})
	return err
}

func (c *catalogs) connect(name string) (*sqlite.Conn, error) {
	if !slices.Contains(catalogNames, name) {
		return nil, badRequest("there is no catalog %.64q", name)
	}
	return sqlite.Open(filepath.Join(c.dir, name+".db"))
}

func (c *catalogs) close() error {
	for _, db := range c.keepers {
		db.Close()
	}
	c.keepers = nil
	return os.RemoveAll(c.dir)
}
