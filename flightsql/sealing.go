package flightsql

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/flightsession/flightsession/internal/engine"
	"github.com/flightsession/flightsession/internal/flightmsg"
)

// This file finds the tickets in a handler's responses, and seals them.

// The numbers of the fields of Flight.proto that lead to a ticket.
const (
	pollInfoInfo       = 1
	flightInfoEndpoint = 3
	endpointTicket     = 1
	endpointExpiration = 3
	ticketBytes        = 1
	timestampSeconds   = 1
	timestampNanos     = 2
)

func field(m protoreflect.Message, number protoreflect.FieldNumber) protoreflect.FieldDescriptor {
	return m.Descriptor().Fields().ByNumber(number)
}

// A sealer makes the sealed ticket for a handler's own, and says when it expires.
type sealer func(from origin, payload []byte) (ticket []byte, expires int64)

// sealResponse returns a FlightInfo or PollInfo with its tickets sealed. It changes
// only copies, since the handler may keep the original for other callers.
func (t *tickets) sealResponse(ctx context.Context, response any) (any, error) {
	message, ok := response.(proto.Message)
	if !ok {
		return response, nil
	}
	call, err := engine.From(ctx)
	if err != nil {
		return nil, err
	}
	s, err := call.Snapshot()
	if err != nil {
		return nil, err
	}
	switch m, from := message.ProtoReflect(), (origin{s, call.Headers.Options}); {
	case !m.IsValid():
	case m.Descriptor().Name() == "FlightInfo":
		return t.sealInfo(m, from, t.seal).Interface(), nil
	case m.Descriptor().Name() == "PollInfo" && m.Has(field(m, pollInfoInfo)):
		info := t.sealInfo(m.Get(field(m, pollInfoInfo)).Message(), from, t.sealAsBefore)
		return with(m, pollInfoInfo, protoreflect.ValueOfMessage(info)).Interface(), nil
	}
	return response, nil
}

func (t *tickets) sealInfo(info protoreflect.Message, from origin, seal sealer) protoreflect.Message {
	endpoints := info.Get(field(info, flightInfoEndpoint)).List()
	sealed := info.NewField(field(info, flightInfoEndpoint))
	for i := range endpoints.Len() {
		endpoint := endpoints.Get(i).Message()
		ticket := endpoint.Get(field(endpoint, endpointTicket)).Message()
		if payload := ticket.Get(field(ticket, ticketBytes)).Bytes(); !t.isPlain(payload) {
			text, expires := seal(from, payload)
			endpoint = with(endpoint, endpointTicket, protoreflect.ValueOfMessage(with(ticket, ticketBytes, protoreflect.ValueOfBytes(text))))
			limitExpiration(endpoint, expires)
		}
		sealed.List().Append(protoreflect.ValueOfMessage(endpoint))
	}
	return with(info, flightInfoEndpoint, sealed)
}

// with returns a copy of m in which one field is v. The two share their other fields.
func with(m protoreflect.Message, number protoreflect.FieldNumber, v protoreflect.Value) protoreflect.Message {
	result := m.New()
	for i, fields := 0, m.Descriptor().Fields(); i < fields.Len(); i++ {
		if f := fields.Get(i); f.Number() == number {
			result.Set(f, v)
		} else if m.Has(f) {
			result.Set(f, m.Get(f))
		}
	}
	if unknown := m.GetUnknown(); len(unknown) > 0 {
		result.SetUnknown(unknown)
	}
	return result
}

// limitExpiration keeps an endpoint from claiming to outlast its ticket. One that
// claims nothing stays so, since a claim also promises that DoGet can be retried.
func limitExpiration(endpoint protoreflect.Message, expires int64) {
	f := field(endpoint, endpointExpiration)
	if f == nil || !endpoint.Has(f) {
		return
	}
	claim, limit := endpoint.Get(f).Message(), time.UnixMilli(expires)
	seconds, nanos := field(claim, timestampSeconds), field(claim, timestampNanos)
	if s := claim.Get(seconds).Int(); s > limit.Unix() || s == limit.Unix() && claim.Get(nanos).Int() > int64(limit.Nanosecond()) {
		claim = claim.New()
		claim.Set(seconds, protoreflect.ValueOfInt64(limit.Unix()))
		claim.Set(nanos, protoreflect.ValueOfInt32(int32(limit.Nanosecond())))
		endpoint.Set(f, protoreflect.ValueOfMessage(claim))
	}
}

// A sealingStream seals the tickets of each FlightInfo as it leaves.
type sealingStream struct {
	grpc.ServerStream
	tickets *tickets
}

func (s sealingStream) SendMsg(m any) error {
	sealed, err := s.tickets.sealResponse(s.Context(), m)
	if err != nil {
		return err
	}
	return s.ServerStream.SendMsg(sealed)
}

// A renewalStream is a RenewFlightEndpoint action. A sealed ticket's life cannot be
// extended, so the stream keeps the handler's answer from claiming that it was.
type renewalStream struct {
	grpc.ServerStream
	tickets *tickets
}

func (s renewalStream) SendMsg(m any) error {
	message, err := flightmsg.New("FlightEndpoint")
	if err != nil || proto.Unmarshal(flightmsg.BodyOf(m), message) != nil {
		return s.ServerStream.SendMsg(m)
	}
	endpoint := message.ProtoReflect()
	ticket := endpoint.Get(field(endpoint, endpointTicket)).Message()
	contents, err := s.tickets.unseal(ticket.Get(field(ticket, ticketBytes)).Bytes())
	if err != nil {
		return s.ServerStream.SendMsg(m)
	}
	limitExpiration(endpoint, contents.expires)
	body, err := proto.Marshal(message)
	if err != nil {
		return err
	}
	return flightmsg.SendResult(s.ServerStream, body)
}
