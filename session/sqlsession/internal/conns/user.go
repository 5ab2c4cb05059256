package conns

import (
	"context"
	"database/sql"
	"maps"
	"sync/atomic"

	"github.com/flightsession/flightsession/session/sqlsession/internal/dialect"
)

// A User is what the pool remembers of one session from one connection to the next.
//
// A write leaves its generated key and its counts in its connection, for functions such
// as currval and last_insert_rowid. Pinning after every write would soon take the whole
// pool. So the pool remembers where each user last wrote, and prefers that connection.
type User struct {
	lastWrite atomic.Pointer[Conn]
	writers   atomic.Int32 // how many connections, here or elsewhere, have run its writes
	defined   atomic.Pointer[dialect.Set[string]]
	ended     atomic.Bool
}

// WroteElsewhere says that no connection here is known to have run u's last write.
func (u *User) WroteElsewhere() {
	u.lastWrite.Store(nil)
	u.writers.Add(1)
}

// HasWritten reports whether u is known to have written.
func (u *User) HasWritten() bool { return u.writers.Load() > 0 }

// LastWroteOn reports whether c ran u's last write.
func (u *User) LastWroteOn(c *Conn) bool { return u != nil && u.lastWrite.Load() == c }

// definedSettings returns the custom settings that u's SQL has defined. The caller must not change them.
func (u *User) definedSettings() dialect.Set[string] {
	if u == nil || u.defined.Load() == nil {
		return nil
	}
	return *u.defined.Load()
}

func (u *User) noteDefined(settings dialect.Set[string]) {
	if u != nil && len(settings) > 0 && len(u.definedSettings()) < maxNames {
		all := maps.Clone(settings)
		all.AddAll(u.definedSettings())
		u.defined.Store(&all)
	}
}

// defines reports whether the request's session has itself defined all of those custom settings.
func (want *Request) defines(settings dialect.Set[string]) bool {
	for name := range settings {
		if _, carried := want.Settings[name]; !carried && !want.User.definedSettings()[name] {
			return false
		}
	}
	return true
}

// Adopt makes a connection that had no user u's own.
func (c *Conn) Adopt(u *User) {
	if c.user = u; c.wrote {
		c.noteWrite()
	}
}

func (c *Conn) noteWrite() {
	if c.wrote = true; c.user != nil && c.user.lastWrite.Swap(c) != c {
		c.user.writers.Add(1)
	}
}

// CanRecall reports whether c would answer as a connection that had run all of its user's writes.
func (c *Conn) CanRecall(ctx context.Context, recall dialect.Recall) bool {
	switch {
	case !c.wrote || c.user != nil && !c.user.LastWroteOn(c):
		return false
	case c.pool.Dialect != dialect.SQLite: // It fails a recall that it cannot answer, where SQLite answers 0.
		return true
	case c.user != nil && c.user.writers.Load() == 1:
		return true
	case recall == dialect.TotalChanges:
		return false
	}
	can, _ := ask(ctx, c, func(ctx context.Context, conn *sql.Conn) (bool, error) {
		return dialect.SQLiteRemembers(ctx, conn, recall)
	})
	return can
}
