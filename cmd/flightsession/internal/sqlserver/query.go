package sqlserver

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"

	"github.com/apache/arrow/go/v16/arrow"
	"github.com/apache/arrow/go/v16/arrow/flight"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
	"github.com/apache/arrow/go/v16/arrow/memory"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/sqlite"
	"github.com/flightsession/flightsession/session"
)

// A service is the Flight SQL handlers.
type service struct {
	flightsql.BaseServer
	catalogs     *catalogs
	connections  *session.Resource[*connection]
	bindings     bindings
	dataLocation string
	logger       *slog.Logger
}

func newService(c *catalogs, cfg Config) (*service, error) {
	s := &service{catalogs: c, connections: newConnections(c), dataLocation: cfg.DataLocation, logger: cfg.Session.Logger}
	s.Alloc = memory.DefaultAllocator
	for id, value := range sqlInfo() {
		if err := s.RegisterSqlInfo(id, value); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// A statement is what a ticket asks DoGet to run. The middleware seals it, so
// DoGet can trust it. It is empty if there are no rows to fetch.
type statement struct {
	SQL         string     `json:"sql,omitempty"`
	Transaction []byte     `json:"transaction,omitempty"`
	Arguments   []argument `json:"arguments,omitempty"`
}

// A plan is what can be known of a statement before it runs.
type plan struct {
	sqlite.Description // with no columns if there are no rows
	text               sqlText
	parameters         map[int]sqlite.Kind
	local              bool // it may need this connection's temp tables or transaction
}

func (p plan) schema() *arrow.Schema { return declaredSchema(p.Columns, promisedContents) }

func (s *service) plan(ctx context.Context, st statement, withParameters bool) (p plan, err error) {
	if p.text, err = scan(st.SQL); err != nil {
		return p, err
	}
	if _, isUse := p.text.use(); isUse {
		return p, nil
	}
	err = s.withConnection(ctx, false, func(c *connection) error {
		db, err := c.in(st.Transaction)
		if err == nil && !p.text.isScript() {
			p.Description, err = db.Describe(ctx, st.SQL)
		}
		if err == nil && withParameters && len(p.text.parameters()) > 0 {
			p.parameters, err = db.ParameterKinds(ctx, st.SQL)
		}
		p.local = c.holdsState()
		return err
	})
	return p, err
}

func (s *service) flightInfo(ctx context.Context, st statement, desc *flight.FlightDescriptor) (*flight.FlightInfo, error) {
	p, err := s.plan(ctx, st, false)
	if err != nil {
		return nil, err
	}
	if p.text.isScript() {
		return nil, badRequest("a query is one statement; send a script as an update")
	}
	var handle []byte
	schema, isQuery := p.schema(), len(p.Columns) > 0 && !p.Writes
	if isQuery {
		handle, err = json.Marshal(st)
	} else {
		handle, schema, err = s.runNow(ctx, st)
	}
	if err != nil {
		return nil, err
	}
	ticket, err := flightsql.CreateStatementQueryTicket(handle)
	if err != nil {
		return nil, err
	}
	info := newFlightInfo(desc, ticket, schema)
	if s.dataLocation != "" && isQuery && !p.local {
		info.Endpoint[0].Location = []*flight.Location{{Uri: s.dataLocation}}
	}
	return info, nil
}

// runNow runs a statement with an effect, and returns a ticket for its rows.
// DoGet cannot run it: a DoGet may be repeated, and cannot change a session.
func (s *service) runNow(ctx context.Context, st statement) (ticket []byte, schema *arrow.Schema, err error) {
	result, err := s.run(ctx, st, true)
	if err != nil || len(result.Columns) == 0 {
		return []byte("{}"), arrow.NewSchema(nil, nil), err
	}
	state, err := session.Get(ctx)
	if err != nil {
		return nil, nil, err
	}
	ticket, schema, err = s.catalogs.keepReturned(result, maxRowsOption.Value(state).Int64())
	return ticket, schema, s.sqlError(err)
}

func newFlightInfo(desc *flight.FlightDescriptor, ticket []byte, schema *arrow.Schema) *flight.FlightInfo {
	info := &flight.FlightInfo{
		FlightDescriptor: desc, TotalRecords: -1, TotalBytes: -1,
		Endpoint: []*flight.FlightEndpoint{{Ticket: &flight.Ticket{Ticket: ticket}}},
	}
	// ADBC refuses rows that differ from the schema, so a guess is worse than none.
	if !slices.ContainsFunc(schema.Fields(), func(f arrow.Field) bool { return f.Type.ID() == arrow.NULL }) {
		info.Schema = flight.SerializeSchema(schema, memory.DefaultAllocator)
	}
	return info
}

func (s *service) schemaOf(ctx context.Context, st statement) (*flight.SchemaResult, error) {
	p, err := s.plan(ctx, st, false)
	if err != nil {
		return nil, err
	}
	return &flight.SchemaResult{Schema: flight.SerializeSchema(p.schema(), s.Alloc)}, nil
}

// update runs a statement for its effect, and returns the rows that it changed.
func (s *service) update(ctx context.Context, st statement) (changed int64, err error) {
	result, err := s.run(ctx, st, false)
	return result.Changed, err
}

func (s *service) run(ctx context.Context, st statement, keepRows bool) (result sqlite.Result, err error) {
	text, err := scan(st.SQL)
	if err != nil {
		return result, err
	}
	if catalog, ok := text.use(); ok {
		return result, s.use(ctx, session.NewValue(catalog))
	}
	err = s.withConnection(ctx, text.leavesState(), func(c *connection) error {
		db, err := c.in(st.Transaction)
		if err != nil {
			return err
		}
		arguments, err := asLiterals(ctx, db, st.SQL, values(st.Arguments))
		if err != nil {
			return err
		}
		result, err = db.Run(ctx, st.SQL, sqlite.Request{Arguments: arguments, ReadOnly: c.readOnly, KeepRows: keepRows})
		if !db.InTransaction() {
			c.transaction = "" // The SQL, or its failure, ended it.
		}
		return err
	})
	return result, err
}

// use switches catalog in both the connection and the session.
func (s *service) use(ctx context.Context, catalog session.Value) error {
	if err := catalogOption.Validate(ctx, catalog); err != nil {
		return badRequest("USE: %v", err)
	}
	refused, err := s.connections.Update(ctx, func(state *session.State) error {
		state.SetOption(catalogOption.Name, catalog)
		return nil
	})
	if err != nil {
		return err
	}
	return s.sqlError(refused[catalogOption.Name])
}

func (s *service) GetFlightInfoStatement(ctx context.Context, cmd flightsql.StatementQuery, desc *flight.FlightDescriptor) (*flight.FlightInfo, error) {
	return s.flightInfo(ctx, statement{SQL: cmd.GetQuery(), Transaction: cmd.GetTransactionId()}, desc)
}

func (s *service) GetSchemaStatement(ctx context.Context, cmd flightsql.StatementQuery, _ *flight.FlightDescriptor) (*flight.SchemaResult, error) {
	return s.schemaOf(ctx, statement{SQL: cmd.GetQuery(), Transaction: cmd.GetTransactionId()})
}

func (s *service) DoPutCommandStatementUpdate(ctx context.Context, cmd flightsql.StatementUpdate) (int64, error) {
	return s.update(ctx, statement{SQL: cmd.GetQuery(), Transaction: cmd.GetTransactionId()})
}

// DoGetStatement sees the session as it was when the ticket was issued.
func (s *service) DoGetStatement(ctx context.Context, ticket flightsql.StatementQueryTicket) (*arrow.Schema, <-chan flight.StreamChunk, error) {
	if handle := ticket.GetStatementHandle(); isReturned(handle) {
		return s.catalogs.readReturned(handle)
	}
	var st statement
	if err := json.Unmarshal(ticket.GetStatementHandle(), &st); err != nil {
		return nil, nil, badRequest("the ticket is not this server's")
	}
	if st.SQL == "" {
		return ready(arrow.NewSchema(nil, nil))
	}
	state, err := session.Get(ctx)
	if err != nil {
		return nil, nil, err
	}
	// The rows are read after the turn, so a client that is slow to fetch them
	// does not block the session's other calls.
	var rows *sqlite.Rows
	err = s.withConnection(ctx, true, func(c *connection) error {
		db, err := c.in(st.Transaction)
		if err != nil {
			return err
		}
		arguments, err := asLiterals(ctx, db, st.SQL, values(st.Arguments))
		if err != nil {
			return err
		}
		if rows, err = db.Query(ctx, st.SQL, arguments); errors.Is(err, sqlite.ErrWrites) {
			return badRequest("the ticket is for a write, which has not run; send the statement again")
		}
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	return s.stream(ctx, rows, maxRowsOption.Value(state).Int64())
}
