package session_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/flightsession/flightsession/session"
)

// NewContext lets a test call a handler with no server.
func ExampleNewContext() {
	var seed session.State
	seed.Principal = "reader"
	seed.SetOption("catalog", session.NewValue("sales"))
	ctx := session.NewContext(context.Background(), seed)

	state, err := session.Get(ctx)
	fmt.Println(state.Principal, state.Option("catalog").Text(), err)
	// Output: reader sales <nil>
}

func ExampleUpdate() {
	ctx := session.NewContext(context.Background(), session.State{}) // A handler uses its own.

	// docs:begin after-commit
	err := session.Update(ctx, func(s *session.State) error {
		queries := s.Data("queries").Int64() + 1
		s.SetData("queries", session.NewValue(queries))
		s.AfterCommit(func() { fmt.Println("stored query number", queries) })
		return nil
	})
	// docs:end
	if err != nil {
		log.Fatal(err)
	}
	// Output: stored query number 1
}

// A conn stands for a database connection.
type conn struct {
	catalog       string
	inTransaction bool
}

func dial(context.Context) (*conn, error) { return new(conn), nil }

func (c *conn) Use(_ context.Context, catalog string) error {
	if catalog == "secret" {
		return errors.New("no such catalog")
	}
	c.catalog = catalog
	return nil
}

func (c *conn) Exec(_ context.Context, statement string) error {
	c.inTransaction = statement == "BEGIN" || c.inTransaction && statement != "COMMIT" && statement != "ROLLBACK"
	return nil
}

func (c *conn) InTransaction() bool { return c.inTransaction }
func (*conn) Broken() bool          { return false }
func (*conn) Close() error          { return nil }

// docs:begin resource
var connections = &session.Resource[*conn]{
	Name:  "connection",
	Open:  dial,
	Close: func(_ context.Context, c *conn, _ session.Reason) error { return c.Close() },
	Apply: func(ctx context.Context, c *conn, name string, v session.Value) error {
		if name == "catalog" {
			return c.Use(ctx, v.Text()) // v is zero if the option was erased.
		}
		return nil
	},
	Max:           100,
	IdleTimeout:   time.Minute,
	PinnedTimeout: 10 * time.Minute,
}

// docs:end

func query(ctx context.Context) error {
	c, unlock, err := connections.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	fmt.Println("querying", c.catalog)
	return nil
}

func ExampleResource() {
	var seed session.State
	seed.SetOption("catalog", session.NewValue("sales"))
	call, end := context.WithCancel(context.Background())
	defer end()
	ctx := session.NewContext(call, seed)

	refused, err := connections.Update(ctx, func(s *session.State) error {
		s.SetOption("catalog", session.NewValue("secret"))
		return nil
	})
	fmt.Println(refused, err)
	if err := query(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// map[catalog:no such catalog] <nil>
	// querying sales
}

// docs:begin resource-pin
func exec(ctx context.Context, statement string) error {
	c, unlock, err := connections.Lock(ctx)
	if errors.Is(err, session.ErrPinLost) && statement == "ROLLBACK" {
		return connections.Unpin(ctx) // The client accepts that its transaction is gone.
	} else if err != nil {
		return err
	}
	defer unlock()
	err = c.Exec(ctx, statement)
	if statement == "ROLLBACK" {
		connections.Reapply(ctx) // for an engine whose rollback also undoes settings
	}
	switch {
	case c.Broken():
		connections.Discard(ctx)
		return err
	case c.InTransaction():
		return cmp.Or(connections.Pin(ctx), err)
	default:
		return cmp.Or(connections.Unpin(ctx), err)
	}
}

// docs:end

func ExampleResource_Pin() {
	call, end := context.WithCancel(context.Background())
	defer end()
	ctx := session.NewContext(call, session.State{})

	fmt.Println(exec(ctx, "BEGIN"))
	connections.Discard(ctx) // as if the connection had died
	fmt.Println(errors.Is(exec(ctx, "COMMIT"), session.ErrPinLost))
	fmt.Println(exec(ctx, "ROLLBACK"), exec(ctx, "SELECT 1"))
	// Output:
	// <nil>
	// true
	// <nil> <nil>
}

func ExampleResource_Acquire() {
	call, end := context.WithCancel(context.Background())
	defer end()
	ctx := session.NewContext(call, session.State{})

	c, release, err := connections.Acquire(ctx)
	if err != nil {
		log.Fatal(err) // A handler returns it.
	}
	rows := make(chan string)
	go func() {
		defer close(rows)
		defer release()
		select {
		case rows <- "a row from " + cmp.Or(c.catalog, "the default catalog"):
		case <-ctx.Done():
		}
	}()
	fmt.Println(<-rows)
	// Output: a row from the default catalog
}

func ExampleNewStateless() {
	keys, err := session.ReadKeyFile("session.keys")
	if err != nil {
		log.Fatal(err)
	}
	manager, err := session.NewStateless(keys, session.Config{})
	fmt.Println(manager, err)
}
