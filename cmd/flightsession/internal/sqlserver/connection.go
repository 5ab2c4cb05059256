package sqlserver

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/session"
)

// A connection is a session's SQLite connection, with its temp tables and its
// transaction. It is used under the resource's lock.
type connection struct {
	catalogs    *catalogs
	catalog     string
	readOnly    bool
	transaction string    // the id of the open Flight SQL transaction
	conn        *sql.Conn // nil until the first statement
	closing     sync.WaitGroup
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
				return c.setReadOnly(ctx, v.Bool())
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
		return sqlError(f(c))
	}
	c, unlock, err := s.connections.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return sqlError(f(c))
}

// in returns the SQLite connection for a request that names that transaction, or none.
func (c *connection) in(ctx context.Context, transaction []byte) (_ *sql.Conn, err error) {
	if len(transaction) > 0 && string(transaction) != c.transaction {
		return nil, status.Error(codes.NotFound, "this session has no such transaction")
	}
	if c.conn == nil {
		c.conn, err = c.dial(ctx, c.catalog)
	}
	return c.conn, err
}

// dial returns a connection to catalog with c's temp tables and settings.
func (c *connection) dial(ctx context.Context, catalog string) (*sql.Conn, error) {
	conn, err := c.catalogs.connect(ctx, catalog)
	if err != nil {
		return nil, err
	}
	if c.conn != nil {
		err = copyTemp(ctx, c.conn, conn)
	}
	if err == nil && c.readOnly {
		_, err = conn.ExecContext(ctx, "PRAGMA query_only=true")
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

// switchCatalog reconnects, since a SQLite connection has one main database.
func (c *connection) switchCatalog(ctx context.Context, catalog string) error {
	if c.conn != nil && catalog != c.catalog {
		if c.inTransaction() {
			return status.Error(codes.FailedPrecondition, "the catalog cannot change inside a transaction")
		}
		conn, err := c.dial(ctx, catalog)
		if err != nil {
			return err
		}
		old := c.conn
		c.conn = conn
		c.closing.Go(func() { _ = old.Close() }) // It waits for results that are still being read.
	}
	c.catalog = catalog
	return nil
}

func (c *connection) setReadOnly(ctx context.Context, readOnly bool) error {
	if c.conn != nil {
		if _, err := c.conn.ExecContext(context.WithoutCancel(ctx), fmt.Sprint("PRAGMA query_only=", readOnly)); err != nil {
			return err
		}
	}
	c.readOnly = readOnly
	return nil
}

// inTransaction asks SQLite, since plain SQL can begin or end one too.
func (c *connection) inTransaction() bool {
	_, err := c.conn.ExecContext(context.Background(), "BEGIN; COMMIT")
	return err != nil
}

// close rolls back any open transaction, as closing a SQLite connection does.
func (c *connection) close() error {
	defer c.closing.Wait()
	if c.conn == nil {
		return nil
	}
	return c.conn.Close()
}
