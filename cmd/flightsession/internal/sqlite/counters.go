package sqlite

import (
	"context"
	"unsafe"

	"modernc.org/libc"
	lib "modernc.org/sqlite/lib"
)

// Counters are what last_insert_rowid(), changes() and total_changes() return.
// A pool moves them with a session, from one connection to the next.
type Counters struct{ lastRowID, changes, totalChanges int64 }

func (c *Conn) counters() *Counters {
	return &Counters{
		lib.Xsqlite3_last_insert_rowid(c.tls, c.db),
		lib.Xsqlite3_changes64(c.tls, c.db),
		lib.Xsqlite3_total_changes64(c.tls, c.db),
	}
}

// SetCounters replaces the connection's counters.
func (c *Conn) SetCounters(ctx context.Context, to Counters) error {
	return c.do(ctx, func() error {
		lib.Xsqlite3_set_last_insert_rowid(c.tls, c.db, to.lastRowID)
		// SQLite has no function that sets the other two.
		libc.AssignPtrInt64(c.db+unsafe.Offsetof(lib.Tsqlite3{}.FnChange), to.changes)
		libc.AssignPtrInt64(c.db+unsafe.Offsetof(lib.Tsqlite3{}.FnTotalChange), to.totalChanges)
		return nil
	})
}
