package sqlserver

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/apache/arrow/go/v16/arrow"
	"github.com/apache/arrow/go/v16/arrow/flight"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
	"github.com/apache/arrow/go/v16/arrow/memory"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/sqlite"
	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession"
)

// A service is the Flight SQL handlers.
type service struct {
	flightsql.BaseServer
	catalogs     *catalogs
	pool         *sqlsession.Pool
	dataLocation string
	logger       *slog.Logger
}

func newService(c *catalogs, pool *sqlsession.Pool, cfg Config) (*service, error) {
	s := &service{catalogs: c, pool: pool, dataLocation: cfg.DataLocation, logger: cfg.Session.Logger}
	s.Alloc = memory.DefaultAllocator
	for id, value := range sqlInfo() {
		if err := s.RegisterSqlInfo(id, value); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// statementOf returns what a request asks to run.
func statementOf(req flightsql.StatementQuery) sqlsession.Statement {
	return sqlsession.Statement{SQL: req.GetQuery(), Transaction: req.GetTransactionId()}
}

// A plan is what can be known of a statement before it runs.
type plan struct {
	sqlite.Description // with no columns if there are no rows
	text               sqlText
	parameters         map[int]sqlite.Kind
	pinned             bool // No other node can run it.
}

func (p plan) schema() *arrow.Schema { return declaredSchema(p.Columns, promisedContents) }

func (s *service) plan(ctx context.Context, st sqlsession.Statement, withParameters bool) (p plan, err error) {
	if p.text, err = scan(st.SQL); err != nil {
		return p, err
	}
	if _, isUse := p.text.use(); isUse {
		return p, nil
	}
	p.pinned, err = s.borrow(ctx, s.pool.Describe, st, func(c *connection) error {
		db, err := c.open(ctx)
		if err == nil && !p.text.isScript() {
			p.Description, err = db.Describe(ctx, st.SQL)
		}
		if err == nil && withParameters && len(p.text.parameters()) > 0 {
			p.parameters, err = db.ParameterKinds(ctx, st.SQL)
		}
		return err
	})
	return p, err
}

func (s *service) flightInfo(ctx context.Context, st sqlsession.Statement, desc *flight.FlightDescriptor) (*flight.FlightInfo, error) {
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
		handle, err = s.pool.Ticket(ctx, st)
	} else {
		handle, schema, err = s.runNow(ctx, st)
	}
	if err != nil {
		return nil, s.sqlError(err)
	}
	ticket, err := flightsql.CreateStatementQueryTicket(handle)
	if err != nil {
		return nil, err
	}
	info := newFlightInfo(desc, ticket, schema)
	if s.dataLocation != "" && isQuery && !p.pinned {
		info.Endpoint[0].Location = []*flight.Location{{Uri: s.dataLocation}}
	}
	return info, nil
}

// runNow runs a statement with an effect, and returns a ticket for its rows.
// DoGet cannot run it: a DoGet may be repeated, and cannot change a session.
func (s *service) runNow(ctx context.Context, st sqlsession.Statement) (ticket []byte, schema *arrow.Schema, err error) {
	result, err := s.run(ctx, st, true)
	if err != nil || len(result.Columns) == 0 {
		return []byte(noRows), arrow.NewSchema(nil, nil), err
	}
	state, err := session.Get(ctx)
	if err != nil {
		return nil, nil, err
	}
	return s.catalogs.keepReturned(result, maxRowsOption.Value(state).Int64())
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

func (s *service) schemaOf(ctx context.Context, st sqlsession.Statement) (*flight.SchemaResult, error) {
	p, err := s.plan(ctx, st, false)
	if err != nil {
		return nil, err
	}
	return &flight.SchemaResult{Schema: flight.SerializeSchema(p.schema(), s.Alloc)}, nil
}

// run runs a statement or a script for its effect.
func (s *service) run(ctx context.Context, st sqlsession.Statement, keepRows bool) (result sqlite.Result, err error) {
	text, err := scan(st.SQL)
	if err != nil {
		return result, err
	}
	if catalog, ok := text.use(); ok {
		return result, s.use(ctx, session.NewValue(catalog))
	}
	_, err = s.borrow(ctx, s.pool.Conn, st, func(c *connection) (err error) {
		result, err = c.run(ctx, st.SQL, st.Arguments, keepRows)
		return err
	})
	return result, err
}

// use switches catalog in both the connection and the session.
func (s *service) use(ctx context.Context, catalog session.Value) error {
	if err := catalogOption.Validate(ctx, catalog); err != nil {
		return badRequest("USE: %v", err)
	}
	refused, err := s.pool.Update(ctx, func(state *session.State) error {
		state.SetOption(catalogOption.Name, catalog)
		return nil
	})
	if err != nil {
		return err
	}
	return s.sqlError(refused[catalogOption.Name])
}

func (s *service) GetFlightInfoStatement(ctx context.Context, cmd flightsql.StatementQuery, desc *flight.FlightDescriptor) (*flight.FlightInfo, error) {
	return s.flightInfo(ctx, statementOf(cmd), desc)
}

func (s *service) GetSchemaStatement(ctx context.Context, cmd flightsql.StatementQuery, _ *flight.FlightDescriptor) (*flight.SchemaResult, error) {
	return s.schemaOf(ctx, statementOf(cmd))
}

func (s *service) DoPutCommandStatementUpdate(ctx context.Context, cmd flightsql.StatementUpdate) (int64, error) {
	result, err := s.run(ctx, statementOf(cmd), false)
	return result.Changed, err
}

// DoGetStatement sees the session as it was when the ticket was issued.
func (s *service) DoGetStatement(ctx context.Context, ticket flightsql.StatementQueryTicket) (*arrow.Schema, <-chan flight.StreamChunk, error) {
	handle := ticket.GetStatementHandle()
	switch {
	case string(handle) == noRows:
		return ready(arrow.NewSchema(nil, nil))
	case isReturned(handle):
		return s.catalogs.readReturned(handle)
	}
	st, err := s.pool.OpenTicket(handle)
	if err != nil {
		return nil, nil, err
	}
	state, err := session.Get(ctx)
	if err != nil {
		return nil, nil, err
	}
	// The rows are read after the loan, so a client that is slow to fetch them
	// does not block the session's other calls.
	var rows *sqlite.Rows
	_, err = s.borrow(ctx, s.pool.Conn, st, func(c *connection) (err error) {
		if rows, err = c.query(ctx, st.SQL, st.Arguments); errors.Is(err, sqlite.ErrWrites) {
			return badRequest("the ticket is for a write, which has not run; send the statement again")
		}
		return err
	})
	if err != nil {
		if rows != nil {
			rows.Close()
		}
		return nil, nil, err
	}
	return s.stream(ctx, rows, maxRowsOption.Value(state).Int64())
}
