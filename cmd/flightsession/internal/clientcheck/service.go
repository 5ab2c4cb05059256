package clientcheck

import (
	"context"

	"github.com/apache/arrow/go/v16/arrow"
	"github.com/apache/arrow/go/v16/arrow/array"
	"github.com/apache/arrow/go/v16/arrow/flight"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
	"github.com/apache/arrow/go/v16/arrow/memory"
)

// A service answers the Flight SQL calls of a server. It runs no SQL: every
// query has the same rows, and every update the same count.
type service struct {
	flightsql.BaseServer
	server *server
}

const changedRows = 2

var (
	rowSchema = arrow.NewSchema([]arrow.Field{{Name: "id", Type: arrow.PrimitiveTypes.Int64}}, nil)
	rowIDs    = []int64{101, 102, 103}
)

func (v *service) SetSessionOptions(ctx context.Context, request *flight.SetSessionOptionsRequest) (*flight.SetSessionOptionsResult, error) {
	if err := v.server.answer(ctx, set); err != nil {
		return nil, err
	}
	v.server.mu.Lock()
	defer v.server.mu.Unlock()
	if value, ok := request.SessionOptions[optionName]; ok {
		v.server.option = value.GetStringValue()
	}
	return &flight.SetSessionOptionsResult{}, nil
}

func (v *service) GetSessionOptions(ctx context.Context, _ *flight.GetSessionOptionsRequest) (*flight.GetSessionOptionsResult, error) {
	if err := v.server.answer(ctx, get); err != nil {
		return nil, err
	}
	v.server.mu.Lock()
	defer v.server.mu.Unlock()
	if v.server.option == "" {
		return &flight.GetSessionOptionsResult{}, nil
	}
	options, err := flight.NewSessionOptionValues(map[string]any{optionName: v.server.option})
	return &flight.GetSessionOptionsResult{SessionOptions: options}, err
}

func (v *service) CloseSession(ctx context.Context, _ *flight.CloseSessionRequest) (*flight.CloseSessionResult, error) {
	return &flight.CloseSessionResult{Status: flight.CloseSessionResultClosed}, v.server.answer(ctx, closeSession)
}

func (v *service) GetFlightInfoStatement(ctx context.Context, _ flightsql.StatementQuery, descriptor *flight.FlightDescriptor) (*flight.FlightInfo, error) {
	return v.plan(ctx, descriptor)
}

func (v *service) GetFlightInfoPreparedStatement(ctx context.Context, _ flightsql.PreparedStatementQuery, descriptor *flight.FlightDescriptor) (*flight.FlightInfo, error) {
	return v.plan(ctx, descriptor)
}

func (v *service) plan(ctx context.Context, descriptor *flight.FlightDescriptor) (*flight.FlightInfo, error) {
	if err := v.server.answer(ctx, query); err != nil {
		return nil, err
	}
	ticket, err := flightsql.CreateStatementQueryTicket([]byte("rows"))
	if err != nil {
		return nil, err
	}
	endpoint := &flight.FlightEndpoint{Ticket: &flight.Ticket{Ticket: ticket}}
	v.server.mu.Lock()
	defer v.server.mu.Unlock()
	if v.server.location != "" {
		endpoint.Location = []*flight.Location{{Uri: v.server.location}}
	}
	return &flight.FlightInfo{
		Schema: flight.SerializeSchema(rowSchema, memory.DefaultAllocator), FlightDescriptor: descriptor,
		Endpoint: []*flight.FlightEndpoint{endpoint}, TotalRecords: -1, TotalBytes: -1,
	}, nil
}

func (v *service) DoGetStatement(ctx context.Context, _ flightsql.StatementQueryTicket) (*arrow.Schema, <-chan flight.StreamChunk, error) {
	if err := v.server.answer(ctx, readResults); err != nil {
		return nil, nil, err
	}
	builder := array.NewRecordBuilder(memory.DefaultAllocator, rowSchema)
	defer builder.Release()
	builder.Field(0).(*array.Int64Builder).AppendValues(rowIDs, nil)
	chunks := make(chan flight.StreamChunk, 1)
	chunks <- flight.StreamChunk{Data: builder.NewRecord()}
	close(chunks)
	return rowSchema, chunks, nil
}

func (v *service) DoPutCommandStatementUpdate(ctx context.Context, _ flightsql.StatementUpdate) (int64, error) {
	return changedRows, v.server.answer(ctx, update)
}

func (v *service) DoPutPreparedStatementUpdate(ctx context.Context, _ flightsql.PreparedStatementUpdate, parameters flight.MessageReader) (int64, error) {
	for parameters.Next() {
		// A client that is still sending would take an early answer for a failure.
	}
	return changedRows, v.server.answer(ctx, update)
}

func (*service) CreatePreparedStatement(_ context.Context, request flightsql.ActionCreatePreparedStatementRequest) (flightsql.ActionCreatePreparedStatementResult, error) {
	result := flightsql.ActionCreatePreparedStatementResult{Handle: []byte("statement")}
	// JDBC takes a statement with no columns for an update.
	if request.GetQuery() != updateSQL {
		result.DatasetSchema = rowSchema
	}
	return result, nil
}

func (*service) DoPutPreparedStatementQuery(_ context.Context, _ flightsql.PreparedStatementQuery, parameters flight.MessageReader, _ flight.MetadataWriter) error {
	for parameters.Next() {
		// No statement has parameters, but some clients bind an empty batch.
	}
	return nil
}

func (*service) ClosePreparedStatement(context.Context, flightsql.ActionClosePreparedStatementRequest) error {
	return nil
}
