package sqlserver

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"slices"

	"github.com/apache/arrow/go/v16/arrow"
	"github.com/apache/arrow/go/v16/arrow/flight"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql/example"
	"github.com/apache/arrow/go/v16/arrow/memory"
	"modernc.org/sqlite"

	"github.com/flightsession/flightsession/session"
)

// A service is the Flight SQL handlers.
type service struct {
	flightsql.BaseServer
	catalogs     *catalogs
	connections  *session.Resource[*connection]
	bindings     bindings
	dataLocation string
}

func newService(c *catalogs, dataLocation string) (*service, error) {
	s := &service{catalogs: c, connections: newConnections(c), dataLocation: dataLocation}
	s.Alloc = memory.DefaultAllocator
	info := example.SqlInfoResultMap()
	info[uint32(flightsql.SqlInfoFlightSqlServerName)] = "flightsession"
	for id, value := range info {
		if err := s.RegisterSqlInfo(flightsql.SqlInfo(id), value); err != nil {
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

// describe returns the columns of a statement without running it.
func describe(conn *sql.Conn, query string) (*arrow.Schema, error) {
	var fields []arrow.Field
	err := conn.Raw(func(driverConn any) error {
		describer, ok := driverConn.(interface {
			ColumnInfo(string) ([]sqlite.ColumnInfo, error)
		})
		if !ok {
			return errors.New("the SQLite driver cannot describe a statement")
		}
		columns, err := describer.ColumnInfo(query)
		for _, column := range columns {
			fields = append(fields, arrow.Field{Name: column.Name, Type: declaredType(column.DeclType), Nullable: true})
		}
		return err
	})
	return arrow.NewSchema(fields, nil), err
}

// A plan is what can be known of a statement before it runs.
type plan struct {
	text   sqlText
	schema *arrow.Schema // with no fields if there are no rows
	local  bool          // it may need this connection's temp tables or transaction
}

func (s *service) plan(ctx context.Context, st statement) (p plan, err error) {
	if p.text, err = scan(st.SQL); err != nil {
		return p, err
	}
	if _, isUse := p.text.use(); isUse || p.text.isScript() {
		p.schema = arrow.NewSchema(nil, nil)
		return p, nil
	}
	err = s.withConnection(ctx, false, func(c *connection) error {
		conn, err := c.in(ctx, st.Transaction)
		if err != nil {
			return err
		}
		if p.schema, err = describe(conn, st.SQL); err != nil || s.dataLocation == "" {
			return err
		}
		p.local, err = hasTemp(ctx, conn)
		p.local = p.local || c.inTransaction()
		return err
	})
	return p, err
}

func (s *service) flightInfo(ctx context.Context, st statement, desc *flight.FlightDescriptor) (*flight.FlightInfo, error) {
	p, err := s.plan(ctx, st)
	switch {
	case err != nil:
		return nil, err
	case p.text.isScript():
		return nil, badRequest("a query is one statement; send a script as an update")
	case p.schema.NumFields() == 0:
		// Here and not in DoGet, which can neither start nor change a session.
		if _, err := s.update(ctx, st); err != nil {
			return nil, err
		}
		st, p.local = statement{}, true
	}
	handle, err := json.Marshal(st)
	if err != nil {
		return nil, err
	}
	ticket, err := flightsql.CreateStatementQueryTicket(handle)
	if err != nil {
		return nil, err
	}
	info := newFlightInfo(desc, ticket, p.schema)
	if s.dataLocation != "" && !p.local {
		info.Endpoint[0].Location = []*flight.Location{{Uri: s.dataLocation}}
	}
	return info, nil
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
	p, err := s.plan(ctx, st)
	if err != nil {
		return nil, err
	}
	return &flight.SchemaResult{Schema: flight.SerializeSchema(p.schema, s.Alloc)}, nil
}

// update runs a statement for its effect, and returns the rows that it changed.
func (s *service) update(ctx context.Context, st statement) (changed int64, err error) {
	text, err := scan(st.SQL)
	if err != nil {
		return 0, err
	}
	if catalog, ok := text.use(); ok {
		return 0, s.use(ctx, session.NewValue(catalog))
	}
	err = s.withConnection(ctx, text.leavesState(), func(c *connection) error {
		conn, err := c.in(ctx, st.Transaction)
		if err != nil {
			return err
		}
		result, err := conn.ExecContext(ctx, st.SQL, values(st.Arguments)...)
		if c.transaction != "" && !c.inTransaction() {
			c.transaction = "" // The SQL, or its failure, ended it.
		}
		// For other statements SQLite repeats the last one's count.
		if err == nil && (text.isScript() || slices.Contains([]string{"insert", "update", "delete", "replace", "with"}, text[0])) {
			changed, err = result.RowsAffected()
		}
		return err
	})
	return changed, err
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
	return sqlError(refused[catalogOption.Name])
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
	var st statement
	if err := json.Unmarshal(ticket.GetStatementHandle(), &st); err != nil {
		return nil, nil, badRequest("the ticket is not this server's")
	}
	if st.SQL == "" {
		none := make(chan flight.StreamChunk)
		close(none)
		return arrow.NewSchema(nil, nil), none, nil
	}
	state, err := session.Get(ctx)
	if err != nil {
		return nil, nil, err
	}
	c, unlock, err := s.connections.Lock(ctx)
	if err != nil {
		return nil, nil, err
	}
	// The rows are read after the turn, which SQLite allows, so a client that
	// is slow to fetch them does not block the session's other calls.
	defer unlock()
	conn, err := c.in(ctx, st.Transaction)
	if err != nil {
		return nil, nil, sqlError(err)
	}
	schema, err := describe(conn, st.SQL)
	if err != nil {
		return nil, nil, sqlError(err)
	}
	rows, err := conn.QueryContext(ctx, st.SQL, values(st.Arguments)...)
	if err != nil {
		return nil, nil, sqlError(err)
	}
	if columns, _ := rows.Columns(); len(columns) != schema.NumFields() {
		rows.Close()
		return nil, nil, badRequest("the table changed while the query started; run it again")
	}
	return stream(ctx, schema, rows, maxRowsOption.Value(state).Int64())
}
