package main

import (
	"context"
	"database/sql"
	"slices"
	"testing"
	"time"

	"github.com/apache/arrow/go/v16/arrow"
	"github.com/apache/arrow/go/v16/arrow/flight"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"

	sessionsql "github.com/flightsession/flightsession/flightsql"
	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession"
)

// dedicated is the example's query handlers on a connection that each session keeps.
type dedicated struct {
	flightsql.BaseServer
	connections *session.Resource[*sql.Conn]
}

func (d *dedicated) GetFlightInfoStatement(ctx context.Context, cmd flightsql.StatementQuery, desc *flight.FlightDescriptor) (*flight.FlightInfo, error) {
	conn, release, err := d.connections.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	columns, _, err := describe(ctx, conn, cmd.GetQuery())
	if err != nil {
		return nil, err
	}
	return newFlightInfo(desc, columns, []byte(cmd.GetQuery()))
}

func (d *dedicated) DoGetStatement(ctx context.Context, ticket flightsql.StatementQueryTicket) (*arrow.Schema, <-chan flight.StreamChunk, error) {
	conn, release, err := d.connections.Acquire(ctx)
	if err != nil {
		return nil, nil, err
	}
	return stream(ctx, conn, sqlsession.Statement{SQL: string(ticket.GetStatementHandle())}, func() error { release(); return nil })
}

// listen serves handlers on loopback until the benchmark ends.
func listen(b *testing.B, handlers flightsql.Server, cfg sessionsql.Config) *ft.Server {
	manager := ft.Must(session.NewStateful(session.NewMemoryStore(), session.Config{}))
	server := flight.NewServerWithMiddleware([]flight.ServerMiddleware{ft.Must(sessionsql.Server(manager, cfg))})
	server.RegisterFlightService(flightsql.NewFlightServer(handlers))
	ft.OK(b, server.Init("127.0.0.1:0"))
	go server.Serve() //nolint:errcheck // The queries would fail too.
	b.Cleanup(func() { ft.OK(b, manager.Stop(server.Shutdown, time.Second)) })
	return ft.At(b, server.Addr().String())
}

// BenchmarkShortQuery times whole queries, each a GetFlightInfo and a DoGet of
// one row by its key, from one client at a time. Each round gives the dedicated
// server and the pooled one a block of queries, in alternating order. The result
// is the median of the rounds' ratios.
//
// In "same-session" the pool's connection stays with one session. In
// "hand-over" two sessions take turns on one connection, so every query pays
// for a reset and for its options.
func BenchmarkShortQuery(b *testing.B) {
	const block = 100
	url := testserver.Postgres(b).URL
	db := ft.Must(newPool(url, 0)).DB
	defer db.Close()
	schemas := []string{"one", "two"}
	for _, schema := range schemas {
		ft.Must(db.Exec("CREATE SCHEMA " + schema + " CREATE TABLE orders (id int PRIMARY KEY, item text);" +
			"INSERT INTO " + schema + ".orders SELECT generate_series(1, 1000), '" + schema + "'"))
	}
	for sessions, name := range []string{"same-session", "hand-over"} {
		b.Run(name, func(b *testing.B) {
			pool := ft.Must(newPool(url, 1))
			b.Cleanup(func() { pool.Close() })
			connections := &session.Resource[*sql.Conn]{
				Open: db.Conn, Apply: apply,
				Close: func(_ context.Context, conn *sql.Conn, _ session.Reason) error { return conn.Close() },
			}
			var clients [2][]ft.Client
			for side, server := range []*ft.Server{
				listen(b, &dedicated{connections: connections}, sessionsql.Config{Engine: connections}),
				listen(b, newService(pool), sessionsql.Config{Engine: pool}),
			} {
				for _, schema := range schemas[:sessions+1] {
					c := server.Client()
					c.Set("schema", schema)
					clients[side] = append(clients[side], c)
				}
			}
			measure := func(side int) (microseconds float64) {
				start := time.Now()
				for i := range block {
					n := i % len(clients[side])
					ft.Equal(b, ft.Must(firstValue(b.Context(), clients[side][n], "SELECT item FROM orders WHERE id = 500")), schemas[n])
				}
				return time.Since(start).Seconds() * 1e6 / block
			}
			measure(0) // to warm up
			measure(1)
			var times [2][]float64
			var ratios []float64
			for round := 0; b.Loop(); round++ {
				for _, side := range []int{round % 2, 1 - round%2} {
					times[side] = append(times[side], measure(side))
				}
				ratios = append(ratios, times[1][round]/times[0][round])
			}
			b.ReportMetric(0, "ns/op")
			for unit, values := range map[string][]float64{"µs-dedicated": times[0], "µs-pooled": times[1], "pooled/dedicated": ratios} {
				slices.Sort(values)
				b.ReportMetric(values[len(values)/2], unit)
			}
		})
	}
}
