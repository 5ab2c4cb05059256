// Package server is a small Flight SQL server on arrow-go v18, with this
// library's sessions or arrow-go's own. Every query returns one row: the
// session's catalog.
package server

import (
	"context"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/flight"
	"github.com/apache/arrow-go/v18/arrow/flight/flightsql"
	"github.com/apache/arrow-go/v18/arrow/memory"

	sessionsql "github.com/flightsession/flightsession/flightsql"
	"github.com/flightsession/flightsession/session"
)

var (
	catalog = sessionsql.Option{Name: "catalog", Default: session.NewValue("sales")}
	schema  = arrow.NewSchema([]arrow.Field{{Name: "catalog", Type: arrow.BinaryTypes.String}}, nil)
)

// A Server is running on loopback.
type Server struct {
	Addr    string
	Manager *session.Manager
	// Sets counts the times that the catalog was set, and DefaultWrites the updates
	// that ran in the default catalog.
	Sets, DefaultWrites atomic.Int64

	flight flight.Server
}

// Start starts a server with the options catalog and app.*, and the rest of cfg.
func Start(stateless bool, cfg sessionsql.Config) (s *Server, err error) {
	s = new(Server)
	if stateless {
		s.Manager, err = session.NewStateless([]session.Key{session.NewKey()}, session.Config{})
	} else {
		s.Manager, err = session.NewStateful(session.NewMemoryStore(), session.Config{})
	}
	if err != nil {
		return nil, err
	}
	counted := catalog
	counted.Validate = func(context.Context, session.Value) error {
		s.Sets.Add(1)
		return nil
	}
	cfg.Options = []sessionsql.Option{counted, {Name: "app.*"}}
	sessions, err := sessionsql.Server(s.Manager, cfg)
	if err != nil {
		return nil, err
	}
	h := &handlers{catalog: ourCatalog, defaultWrites: &s.DefaultWrites}
	if err := h.RegisterSqlInfo(flightsql.SqlInfoFlightSqlServerName, "flightsession"); err != nil {
		return nil, err
	}
	h.Alloc = memory.DefaultAllocator
	return s, s.listen(sessions, h)
}

func (s *Server) listen(sessions flight.ServerMiddleware, h flightsql.Server) error {
	s.flight = flight.NewServerWithMiddleware([]flight.ServerMiddleware{sessions})
	s.flight.RegisterFlightService(flightsql.NewFlightServer(h))
	if err := s.flight.Init("127.0.0.1:0"); err != nil {
		return err
	}
	s.Addr = s.flight.Addr().String()
	go func() { _ = s.flight.Serve() }()
	return nil
}

// Stop waits for running calls, then stops the server.
func (s *Server) Stop() {
	s.flight.Shutdown()
	if s.Manager != nil {
		_ = s.Manager.Shutdown(context.Background()) // It fails only if its context ends.
	}
}

type handlers struct {
	flightsql.BaseServer
	catalog       func(context.Context) (string, error)
	defaultWrites *atomic.Int64
}

func ourCatalog(ctx context.Context) (string, error) {
	state, err := session.Get(ctx)
	return catalog.Value(state).Text(), err
}

func (h *handlers) DoPutCommandStatementUpdate(ctx context.Context, _ flightsql.StatementUpdate) (int64, error) {
	name, err := h.catalog(ctx)
	if err == nil && name == catalog.Default.Text() {
		h.defaultWrites.Add(1)
	}
	return 1, err
}

func (*handlers) GetFlightInfoStatement(_ context.Context, _ flightsql.StatementQuery, desc *flight.FlightDescriptor) (*flight.FlightInfo, error) {
	ticket, err := flightsql.CreateStatementQueryTicket([]byte("catalog"))
	return &flight.FlightInfo{FlightDescriptor: desc, Endpoint: []*flight.FlightEndpoint{{Ticket: &flight.Ticket{Ticket: ticket}}}}, err
}

func (h *handlers) DoGetStatement(ctx context.Context, _ flightsql.StatementQueryTicket) (*arrow.Schema, <-chan flight.StreamChunk, error) {
	name, err := h.catalog(ctx)
	if err != nil {
		return nil, nil, err
	}
	rows := array.NewRecordBuilder(memory.DefaultAllocator, schema)
	defer rows.Release()
	rows.Field(0).(*array.StringBuilder).Append(name)
	chunks := make(chan flight.StreamChunk, 1)
	chunks <- flight.StreamChunk{Data: rows.NewRecordBatch()}
	close(chunks)
	return schema, chunks, nil
}
