package sqlsession

import (
	"context"
	"database/sql"
	"strings"

	"github.com/flightsession/flightsession/session/sqlsession/internal/sqltext"
)

// SQLite returns the hooks for a SQLite database in a file, with any driver.
//
// A connection is pinned while it has a transaction, a savepoint or a temp
// object. ATTACH, or a PRAGMA that changes a setting, pins it until the
// session ends.
func SQLite() Engine {
	return Engine{
		InTransaction: func(ctx context.Context, conn *sql.Conn) (bool, error) {
			_, err := conn.ExecContext(ctx, "BEGIN; COMMIT") // This takes no lock.
			if err != nil && strings.Contains(err.Error(), "within a transaction") {
				return true, nil
			}
			return false, err
		},
		HasState: func(ctx context.Context, conn *sql.Conn) (bool, error) {
			return queryOne[bool](ctx, conn, `SELECT EXISTS (SELECT 1 FROM sqlite_temp_master WHERE substr(name, 1, 7) <> 'sqlite_')`)
		},
		// A connection that has only read has nothing to remove, and no other is handed on.
		Reset:   func(context.Context, *sql.Conn) error { return nil },
		dialect: &dialect{read: sqltext.SQLite, rollsBackUnasked: true, remembersWrites: true},
	}
}
