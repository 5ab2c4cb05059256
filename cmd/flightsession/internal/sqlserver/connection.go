package sqlserver

import (
	"cmp"
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/sqlite"
	"github.com/flightsession/flightsession/session"
)

// A connection is a session's SQLite connection, with its temp tables and its
// transaction. It is used under the resource's lock.
type connection struct {
	catalogs    *catalogs
	catalog     string
	readOnly    bool
	transaction string       // the id of the open Flight SQL transaction
	db          *sqlite.Conn // nil until the first statement
}

func newConnection(c *catalogs) *connection {
	return &connection{catalogs: c, catalog: catalogOption.Default.Text()}
}

func newConnections(c *catalogs) *session.Resource[*connection] {
	return &session.Resource[*connection]{
		Open: func(context.Context) (*connection, error) {
			return newConnection(c), nil
		},
		Close: func(_ context.Context, c *connection, _ session.Reason) error { return c.close() },
		Apply: func(ctx context.Context, c *connection, name string, v session.Value) error {
			switch name {
			case catalogOption.Name:
				return c.switchCatalog(ctx, cmp.Or(v, catalogOption.Default).Text())
			case readOnlyOption.Name:
				c.readOnly = v.Bool()
			}
			return nil
		},
	}
}

// withConnection runs f with the session's connection. A caller with no session
// gets one for f alone, unless f leaves something in it: a client without a
// cookie jar must be able to query without leaving a session behind each time.
func (s *service) withConnection(ctx context.Context, leavesState bool, f func(*connection) error) error {
	state, err := session.Get(ctx)
	if err != nil {
		return err
	}
	if state.ID == "" && !leavesState {
		c := newConnection(s.catalogs)
		defer c.close() //nolint:errcheck // It holds nothing.
		return s.sqlError(f(c))
	}
	c, unlock, err := s.connections.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return s.sqlError(f(c))
}

// in returns the SQLite connection for a request that names that transaction, or none.
func (c *connection) in(transaction []byte) (_ *sqlite.Conn, err error) {
	if len(transaction) > 0 && string(transaction) != c.transaction {
		return nil, status.Error(codes.NotFound, "this session has no such transaction")
	}
	// A result that is still being read sees the catalog as it was, so it keeps the connection.
	if c.db != nil && c.db.HasOpenRows() && !c.holdsState() {
		_ = c.close()
	}
	if c.db == nil {
		c.db, err = c.catalogs.connect(c.catalog)
	}
	return c.db, err
}

func (c *connection) holdsState() bool {
	return c.db != nil && (c.db.InTransaction() || c.db.HasTemp())
}

// switchCatalog reconnects, since a SQLite connection has one main database.
func (c *connection) switchCatalog(ctx context.Context, catalog string) (err error) {
	if catalog == c.catalog {
		return nil
	}
	var next *sqlite.Conn
	if c.holdsState() {
		if c.db.InTransaction() {
			return status.Error(codes.FailedPrecondition, "the catalog cannot change inside a transaction")
		}
		if next, err = c.catalogs.connect(catalog); err != nil {
			return err
		}
		if err := copyTemp(ctx, c.db, next); err != nil {
			next.Close()
			return err
		}
	}
	_ = c.close()
	c.db, c.catalog = next, catalog
	return nil
}

// close rolls back any open transaction.
func (c *connection) close() error {
	if c.db != nil {
		c.db.Close()
		c.db = nil
	}
	return nil
}
