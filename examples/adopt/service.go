package main

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/apache/arrow/go/v16/arrow"
	"github.com/apache/arrow/go/v16/arrow/array"
	"github.com/apache/arrow/go/v16/arrow/flight"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
	"github.com/apache/arrow/go/v16/arrow/ipc"
	"github.com/apache/arrow/go/v16/arrow/memory"

	"github.com/flightsession/flightsession/session"
)

// A service is the Flight SQL handlers. To stay short, it takes no parameters,
// returns every value as text, and carries each result in its ticket.
type service struct {
	flightsql.BaseServer
	connections *session.Resource[*sql.Conn]
}

const maxResultBytes = 1 << 20

func newService(connections *session.Resource[*sql.Conn]) *service {
	s := &service{flightsql.BaseServer{Alloc: memory.DefaultAllocator}, connections}
	// ADBC begins no transaction unless it reads this. The value is of a valid type.
	_ = s.RegisterSqlInfo(flightsql.SqlInfoFlightSqlServerTransaction, int32(flightsql.SqlTransactionTransaction))
	return s
}

// connection returns the session's connection, which is this call's until it ends. Any
// statement may leave a transaction or a temp table there, so the connection is pinned.
func (s *service) connection(ctx context.Context) (*sql.Conn, error) {
	conn, _, err := s.connections.Lock(ctx)
	if err != nil {
		return nil, err
	}
	return conn, s.connections.Pin(ctx)
}

func (s *service) exec(ctx context.Context, statement string) (changed int64, err error) {
	conn, err := s.connection(ctx)
	if err != nil {
		return 0, err
	}
	result, err := conn.ExecContext(ctx, statement)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// query runs a statement to its end.
func (s *service) query(ctx context.Context, statement string) (arrow.Record, error) {
	conn, err := s.connection(ctx)
	if err != nil {
		return nil, err
	}
	rows, err := conn.QueryContext(ctx, statement)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	names, err := rows.Columns()
	fields, values := make([]arrow.Field, len(names)), make([]any, len(names))
	for i, name := range names {
		fields[i], values[i] = arrow.Field{Name: name, Type: arrow.BinaryTypes.String, Nullable: true}, new(sql.NullString)
	}
	builder := array.NewRecordBuilder(s.Alloc, arrow.NewSchema(fields, nil))
	for size := 0; err == nil && rows.Next(); {
		err = rows.Scan(values...)
		for i, value := range values {
			text := value.(*sql.NullString)
			builder.Field(i).(*array.StringBuilder).AppendValues([]string{text.String}, []bool{text.Valid})
			size += 4 + len(text.String)
		}
		if size > maxResultBytes {
			err = errors.New("the result is over this example's limit of 1 MiB")
		}
	}
	return builder.NewRecord(), cmp.Or(err, rows.Err())
}

func (s *service) flightInfo(ctx context.Context, statement string, desc *flight.FlightDescriptor) (*flight.FlightInfo, error) {
	result, err := s.query(ctx, statement)
	if err != nil {
		return nil, err
	}
	var encoded bytes.Buffer
	w := ipc.NewWriter(&encoded, ipc.WithSchema(result.Schema()))
	if err := cmp.Or(w.Write(result), w.Close()); err != nil {
		return nil, err
	}
	ticket, err := flightsql.CreateStatementQueryTicket(encoded.Bytes())
	return &flight.FlightInfo{
		FlightDescriptor: desc, Schema: flight.SerializeSchema(result.Schema(), s.Alloc), TotalRecords: -1, TotalBytes: -1,
		Endpoint: []*flight.FlightEndpoint{{Ticket: &flight.Ticket{Ticket: ticket}}},
	}, err
}

func (s *service) DoGetStatement(ctx context.Context, ticket flightsql.StatementQueryTicket) (*arrow.Schema, <-chan flight.StreamChunk, error) {
	r, err := ipc.NewReader(bytes.NewReader(ticket.GetStatementHandle()))
	if err != nil {
		return nil, nil, err
	}
	result, err := r.Read()
	chunks := make(chan flight.StreamChunk, 1)
	chunks <- flight.StreamChunk{Data: result}
	close(chunks)
	return r.Schema(), chunks, err
}

func (s *service) GetFlightInfoStatement(ctx context.Context, cmd flightsql.StatementQuery, desc *flight.FlightDescriptor) (*flight.FlightInfo, error) {
	return s.flightInfo(ctx, cmd.GetQuery(), desc)
}

func (s *service) DoPutCommandStatementUpdate(ctx context.Context, cmd flightsql.StatementUpdate) (int64, error) {
	return s.exec(ctx, cmd.GetQuery())
}

// CreatePreparedStatement makes the SQL its own handle. JDBC prepares every statement,
// and takes one with no columns for an update.
func (s *service) CreatePreparedStatement(ctx context.Context, req flightsql.ActionCreatePreparedStatementRequest) (flightsql.ActionCreatePreparedStatementResult, error) {
	prepared := flightsql.ActionCreatePreparedStatementResult{Handle: []byte(req.GetQuery())}
	if empty, err := s.query(ctx, "SELECT * FROM ("+strings.TrimRight(req.GetQuery(), "; \t\r\n")+"\n) LIMIT 0"); err == nil {
		prepared.DatasetSchema = empty.Schema()
	}
	return prepared, nil
}

func (s *service) GetFlightInfoPreparedStatement(ctx context.Context, cmd flightsql.PreparedStatementQuery, desc *flight.FlightDescriptor) (*flight.FlightInfo, error) {
	return s.flightInfo(ctx, string(cmd.GetPreparedStatementHandle()), desc)
}

func (s *service) DoPutPreparedStatementUpdate(ctx context.Context, cmd flightsql.PreparedStatementUpdate, _ flight.MessageReader) (int64, error) {
	return s.exec(ctx, string(cmd.GetPreparedStatementHandle()))
}

func (*service) ClosePreparedStatement(context.Context, flightsql.ActionClosePreparedStatementRequest) error {
	return nil
}

// BeginTransaction needs no id of its own, since a session has one transaction at a time.
func (s *service) BeginTransaction(ctx context.Context, _ flightsql.ActionBeginTransactionRequest) ([]byte, error) {
	_, err := s.exec(ctx, "BEGIN")
	return []byte("transaction"), err
}

func (s *service) EndTransaction(ctx context.Context, req flightsql.ActionEndTransactionRequest) error {
	statement := "ROLLBACK"
	if req.GetAction() == flightsql.EndTransactionCommit {
		statement = "COMMIT"
	}
	_, err := s.exec(ctx, statement)
	return err
}
