package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/apache/arrow/go/v16/arrow"
	"github.com/apache/arrow/go/v16/arrow/flight"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
	"github.com/apache/arrow/go/v16/arrow/memory"

	"github.com/flightsession/flightsession/session/sqlsession"
)

// A service is the Flight SQL handlers.
type service struct {
	flightsql.BaseServer
	pool *sqlsession.Pool
}

func newService(pool *sqlsession.Pool) *service {
	s := &service{flightsql.BaseServer{Alloc: memory.DefaultAllocator}, pool}
	// ADBC begins no transaction unless it reads this. The value is of a valid type.
	_ = s.RegisterSqlInfo(flightsql.SqlInfoFlightSqlServerTransaction, int32(flightsql.SqlTransactionTransaction))
	return s
}

// docs:begin postgres-update
func (s *service) DoPutCommandStatementUpdate(ctx context.Context, cmd flightsql.StatementUpdate) (int64, error) {
	return s.pool.Exec(ctx, sqlsession.Statement{SQL: cmd.GetQuery(), Transaction: cmd.GetTransactionId()})
}

func (s *service) BeginTransaction(ctx context.Context, _ flightsql.ActionBeginTransactionRequest) ([]byte, error) {
	return s.pool.Begin(ctx)
}

func (s *service) EndTransaction(ctx context.Context, req flightsql.ActionEndTransactionRequest) error {
	return s.pool.End(ctx, req.GetTransactionId(), req.GetAction() == flightsql.EndTransactionCommit)
}

// docs:end

// docs:begin postgres-query
func (s *service) GetFlightInfoStatement(ctx context.Context, cmd flightsql.StatementQuery, desc *flight.FlightDescriptor) (*flight.FlightInfo, error) {
	return s.flightInfo(ctx, sqlsession.Statement{SQL: cmd.GetQuery(), Transaction: cmd.GetTransactionId()}, desc)
}

func (s *service) flightInfo(ctx context.Context, st sqlsession.Statement, desc *flight.FlightDescriptor) (*flight.FlightInfo, error) {
	columns, _, err := s.describe(ctx, st)
	if err == nil && columns.NumFields() == 0 { // A client may not fetch a result that has no columns.
		_, err = s.pool.Exec(ctx, st)
		st = sqlsession.Statement{}
	}
	if err != nil {
		return nil, err
	}
	ticket, err := s.pool.Ticket(ctx, st)
	if err != nil {
		return nil, err
	}
	return newFlightInfo(desc, columns, ticket)
}

func (s *service) describe(ctx context.Context, st sqlsession.Statement) (columns, parameters *arrow.Schema, err error) {
	conn, err := s.pool.Describe(ctx, st)
	if err != nil {
		return nil, nil, err
	}
	columns, parameters, err = describe(ctx, conn.Conn, st.SQL)
	return columns, parameters, cmp.Or(err, conn.Close())
}

func (s *service) DoGetStatement(ctx context.Context, ticket flightsql.StatementQueryTicket) (*arrow.Schema, <-chan flight.StreamChunk, error) {
	st, err := s.pool.OpenTicket(ticket.GetStatementHandle())
	if err != nil || st.SQL == "" {
		none := make(chan flight.StreamChunk)
		close(none)
		return arrow.NewSchema(nil, nil), none, err
	}
	conn, err := s.pool.Conn(ctx, st)
	if err != nil {
		return nil, nil, err
	}
	return stream(ctx, conn.Conn, st, conn.Close)
}

// docs:end

// docs:begin postgres-prepared
func (s *service) CreatePreparedStatement(ctx context.Context, req flightsql.ActionCreatePreparedStatementRequest) (r flightsql.ActionCreatePreparedStatementResult, err error) {
	st := sqlsession.Statement{SQL: req.GetQuery(), Transaction: req.GetTransactionId()}
	if r.DatasetSchema, r.ParameterSchema, err = s.describe(ctx, st); err == nil {
		r.Handle, err = s.pool.Prepare(ctx, st, r.ParameterSchema.NumFields())
	}
	return r, err
}

func (s *service) DoPutPreparedStatementQuery(ctx context.Context, cmd flightsql.PreparedStatementQuery, in flight.MessageReader, out flight.MetadataWriter) error {
	rows, err := readParameters(in)
	if err != nil || len(rows) > 1 {
		return cmp.Or(err, errors.New("a query takes one row of parameters"))
	}
	result, err := s.pool.Bind(ctx, cmd.GetPreparedStatementHandle(), rows[0])
	if err != nil {
		return err
	}
	return out.WriteMetadata(result)
}

func (s *service) GetFlightInfoPreparedStatement(ctx context.Context, cmd flightsql.PreparedStatementQuery, desc *flight.FlightDescriptor) (*flight.FlightInfo, error) {
	st, err := s.pool.Bound(ctx, cmd.GetPreparedStatementHandle())
	if err != nil {
		return nil, err
	}
	return s.flightInfo(ctx, st, desc)
}

// docs:end

func (s *service) DoPutPreparedStatementUpdate(ctx context.Context, cmd flightsql.PreparedStatementUpdate, in flight.MessageReader) (total int64, err error) {
	st, err := s.pool.Prepared(ctx, cmd.GetPreparedStatementHandle())
	if err != nil {
		return 0, err
	}
	rows, err := readParameters(in)
	for i, changed := 0, int64(0); i < len(rows) && err == nil; i++ {
		st.Arguments = rows[i]
		changed, err = s.pool.Exec(ctx, st)
		total += changed
	}
	return total, err
}

func (s *service) ClosePreparedStatement(ctx context.Context, req flightsql.ActionClosePreparedStatementRequest) error {
	return s.pool.Unprepare(ctx, req.GetPreparedStatementHandle())
}
