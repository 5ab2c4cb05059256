package sqlserver

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"time"

	"github.com/apache/arrow/go/v16/arrow/flight"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/internal/wire"
	"github.com/flightsession/flightsession/session"
)

// A prepared is a prepared statement's handle. It holds the statement itself,
// because drivers prepare every query, also with cookies off and behind a load
// balancer. So a client that edits one gains nothing that plain SQL would not give.
type prepared struct {
	ID      string    `json:"id"`
	Session string    `json:"session,omitempty"`
	Made    time.Time `json:"made"`
	statement
}

func openHandle(ctx context.Context, handle []byte) (p prepared, err error) {
	state, err := session.Get(ctx)
	if err != nil {
		return p, err
	}
	// A handle made before there was a session serves the one that starts later.
	if json.Unmarshal(handle, &p) != nil || p.ID == "" ||
		p.Session != state.ID && (p.Session != "" || state.Created.Before(p.Made)) {
		return p, status.Error(codes.NotFound, "this session has no such prepared statement")
	}
	return p, nil
}

func (s *service) CreatePreparedStatement(ctx context.Context, req flightsql.ActionCreatePreparedStatementRequest) (result flightsql.ActionCreatePreparedStatementResult, err error) {
	p, err := s.plan(ctx, statement{SQL: req.GetQuery(), Transaction: req.GetTransactionId()}, true)
	if err != nil {
		return result, err
	}
	state, err := session.Get(ctx)
	if err != nil {
		return result, err
	}
	result.DatasetSchema, result.ParameterSchema = p.schema(), parameterSchema(p.text.parameters(), p.parameters)
	result.Handle, err = json.Marshal(prepared{rand.Text(), state.ID, time.Now().Truncate(time.Millisecond), statement{SQL: req.GetQuery()}})
	return result, err
}

func (s *service) ClosePreparedStatement(ctx context.Context, req flightsql.ActionClosePreparedStatementRequest) error {
	p, err := openHandle(ctx, req.GetPreparedStatementHandle())
	if err == nil {
		s.bindings.forget(p.ID)
	}
	return err
}

func (s *service) DoPutPreparedStatementQuery(ctx context.Context, cmd flightsql.PreparedStatementQuery, in flight.MessageReader, out flight.MetadataWriter) error {
	p, err := openHandle(ctx, cmd.GetPreparedStatementHandle())
	if err != nil {
		return err
	}
	p.Arguments = nil
	rows, err := readArguments(in, p.SQL, func(row []argument) error {
		if p.Arguments != nil {
			return badRequest("a query takes one row of parameters")
		}
		p.Arguments = row
		return nil
	})
	if err != nil || rows == 0 {
		return err
	}
	handle, err := json.Marshal(p)
	if err != nil {
		return badRequest("a parameter is not a finite number")
	}
	if len(handle) > maxBoundHandle {
		return status.Errorf(codes.ResourceExhausted, "a query with its parameters may take %d bytes", maxBoundHandle)
	}
	s.bindings.keep(p.ID, p.Arguments)
	// A DoPutPreparedStatementResult, with which newer clients need no binding kept.
	return out.WriteMetadata(wire.AppendText(nil, 1<<3|wire.Bytes, string(handle)))
}

func (s *service) GetFlightInfoPreparedStatement(ctx context.Context, cmd flightsql.PreparedStatementQuery, desc *flight.FlightDescriptor) (*flight.FlightInfo, error) {
	p, err := openHandle(ctx, cmd.GetPreparedStatementHandle())
	if err != nil {
		return nil, err
	}
	if p.Arguments == nil {
		p.Arguments = s.bindings.find(p.ID)
	}
	return s.flightInfo(ctx, p.statement, desc)
}

func (s *service) GetSchemaPreparedStatement(ctx context.Context, cmd flightsql.PreparedStatementQuery, _ *flight.FlightDescriptor) (*flight.SchemaResult, error) {
	p, err := openHandle(ctx, cmd.GetPreparedStatementHandle())
	if err != nil {
		return nil, err
	}
	return s.schemaOf(ctx, p.statement)
}

// DoPutPreparedStatementUpdate runs the statement once for each row of parameters.
func (s *service) DoPutPreparedStatementUpdate(ctx context.Context, cmd flightsql.PreparedStatementUpdate, in flight.MessageReader) (total int64, err error) {
	p, err := openHandle(ctx, cmd.GetPreparedStatementHandle())
	if err != nil {
		return 0, err
	}
	run := func(row []argument) error {
		changed, err := s.update(ctx, statement{SQL: p.SQL, Arguments: row})
		total += changed
		return err
	}
	rows, err := readArguments(in, p.SQL, run)
	if err == nil && rows == 0 {
		err = run(nil)
	}
	return total, err
}
