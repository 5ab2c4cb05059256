package sqlserver_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow/go/v16/arrow"
	"github.com/apache/arrow/go/v16/arrow/array"
	"github.com/apache/arrow/go/v16/arrow/flight"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
	"github.com/apache/arrow/go/v16/arrow/memory"
	"go.uber.org/goleak"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/sqlserver"
	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/middleware"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type server struct {
	*sqlserver.Server
	t    *testing.T
	addr string
}

func start(t *testing.T, cfg sqlserver.Config) server {
	cfg.Session.Logger = cmp.Or(cfg.Session.Logger, slog.New(slog.DiscardHandler))
	listener := ft.Must(net.Listen("tcp", "127.0.0.1:0"))
	s := server{ft.Must(sqlserver.New(cfg)), t, listener.Addr().String()}
	go s.Serve(listener) //nolint:errcheck // Calls would fail too.
	t.Cleanup(func() { ft.OK(t, s.Shutdown(0)) })
	return s
}

func bothModes(t *testing.T, f func(*testing.T, sqlserver.Config)) {
	ft.BothModes(t, func(t *testing.T, cfg ft.Config) { f(t, sqlserver.Config{Stateless: cfg.Stateless}) })
}

type client struct {
	ft.Client
	sql *flightsql.Client
}

func (s server) dial(chain ...flight.ClientMiddleware) client {
	c := ft.At(s.t, s.addr).Dial(chain...)
	return client{c, &flightsql.Client{Client: c.Client, Alloc: memory.DefaultAllocator}}
}

func (s server) client() client { return s.dial(new(middleware.Jar).Client()) }

func (s server) sessions() int { return ft.Must(s.Sessions.Count(context.Background())) }

// fetch returns a result's rows, each with its cells joined by spaces.
func (c client) fetch(info *flight.FlightInfo, err error) (rows []string, _ error) {
	if err != nil {
		return nil, err
	}
	reader, err := c.sql.DoGet(c.Ctx, info.Endpoint[0].Ticket)
	if err != nil {
		return nil, err
	}
	defer reader.Release()
	for reader.Next() {
		for row := range int(reader.Record().NumRows()) {
			var cells []string
			for _, column := range reader.Record().Columns() {
				cells = append(cells, column.ValueStr(row))
			}
			rows = append(rows, strings.Join(cells, " "))
		}
	}
	return rows, reader.Err()
}

func (c client) query(sql string) ([]string, error) { return c.fetch(c.sql.Execute(c.Ctx, sql)) }

func (c client) exec(sql string) error {
	_, err := c.sql.ExecuteUpdate(c.Ctx, sql)
	return err
}

func (c client) want(t *testing.T, sql string, rows ...string) {
	t.Helper()
	got, err := c.query(sql)
	ft.OK(t, err)
	ft.Equal(t, got, rows)
}

// parameters returns one row of arguments, from pairs of a name and an int64 or a string.
func parameters(pairs ...any) arrow.Record {
	var fields []arrow.Field
	row := map[string]any{}
	for pair := range slices.Chunk(pairs, 2) {
		field := arrow.Field{Name: pair[0].(string), Type: arrow.PrimitiveTypes.Int64}
		if _, isText := pair[1].(string); isText {
			field.Type = arrow.BinaryTypes.String
		}
		fields, row[field.Name] = append(fields, field), pair[1]
	}
	rows := bytes.NewReader(ft.Must(json.Marshal([]any{row})))
	record, _ := ft.Must2(array.RecordFromJSON(memory.DefaultAllocator, arrow.NewSchema(fields, nil), rows))
	return record
}

func (c client) queryWith(sql string, pairs ...any) ([]string, error) {
	prepared, err := c.sql.Prepare(c.Ctx, sql)
	if err != nil {
		return nil, err
	}
	prepared.SetParameters(parameters(pairs...))
	return c.fetch(prepared.Execute(c.Ctx))
}

// within returns the client with a deadline for all its calls.
func (c client) within(t *testing.T, d time.Duration) client {
	var cancel func()
	c.Ctx, cancel = context.WithTimeout(c.Ctx, d)
	t.Cleanup(cancel)
	return c
}

// upTo starts a statement that has a table n, of the numbers i from 1 to last.
func upTo(last int) string {
	return fmt.Sprintf("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT %d) ", last)
}

func failure[T any](_ T, err error) error { return err }

const (
	firstID = "SELECT min(id) FROM orders"
	count   = "SELECT count(*) FROM orders"
	// large outgrows gRPC's buffers, so its DoGet runs until the client reads it.
	large = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 40000) SELECT i, zeroblob(1000) FROM n"
)

// halfRead starts the large query, and returns a function that reads the rest.
func (c client) halfRead() (finish func() (rows int64, err error)) {
	reader := ft.Must(c.sql.DoGet(c.Ctx, ft.Must(c.sql.Execute(c.Ctx, large)).Endpoint[0].Ticket))
	return func() (rows int64, err error) {
		defer reader.Release()
		for reader.Next() {
			rows += reader.Record().NumRows()
		}
		return rows, reader.Err()
	}
}
