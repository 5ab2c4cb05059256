package sqlserver

import (
	"context"

	"github.com/apache/arrow/go/v16/arrow/flight"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
)

func (s *service) CreatePreparedStatement(ctx context.Context, req flightsql.ActionCreatePreparedStatementRequest) (result flightsql.ActionCreatePreparedStatementResult, err error) {
	st := statementOf(req)
	p, err := s.plan(ctx, st, true)
	if err != nil {
		return result, err
	}
	names := p.text.parameters()
	result.DatasetSchema, result.ParameterSchema = p.schema(), parameterSchema(names, p.parameters)
	result.Handle, err = s.pool.Prepare(ctx, st, len(names))
	return result, s.sqlError(err)
}

func (s *service) ClosePreparedStatement(ctx context.Context, req flightsql.ActionClosePreparedStatementRequest) error {
	return s.pool.Unprepare(ctx, req.GetPreparedStatementHandle())
}

func (s *service) DoPutPreparedStatementQuery(ctx context.Context, cmd flightsql.PreparedStatementQuery, in flight.MessageReader, out flight.MetadataWriter) error {
	st, err := s.pool.Prepared(ctx, cmd.GetPreparedStatementHandle())
	if err != nil {
		return err
	}
	rows, err := readArguments(in, st.SQL, func(row []any) error {
		if st.Arguments != nil {
			return badRequest("a query takes one row of parameters")
		}
		st.Arguments = row
		return nil
	})
	if err != nil || rows == 0 {
		return err
	}
	result, err := s.pool.Bind(ctx, cmd.GetPreparedStatementHandle(), st.Arguments)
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

func (s *service) GetSchemaPreparedStatement(ctx context.Context, cmd flightsql.PreparedStatementQuery, _ *flight.FlightDescriptor) (*flight.SchemaResult, error) {
	st, err := s.pool.Prepared(ctx, cmd.GetPreparedStatementHandle())
	if err != nil {
		return nil, err
	}
	return s.schemaOf(ctx, st)
}

// DoPutPreparedStatementUpdate runs the statement once for each row of parameters.
func (s *service) DoPutPreparedStatementUpdate(ctx context.Context, cmd flightsql.PreparedStatementUpdate, in flight.MessageReader) (total int64, err error) {
	st, err := s.pool.Prepared(ctx, cmd.GetPreparedStatementHandle())
	if err != nil {
		return 0, err
	}
	run := func(row []any) error {
		st.Arguments = row
		changed, err := s.exec(ctx, st)
		total += changed
		return err
	}
	rows, err := readArguments(in, st.SQL, run)
	if err == nil && rows == 0 && st.Parameters == 0 { // Otherwise, no rows means no runs.
		err = run(nil)
	}
	return total, err
}
