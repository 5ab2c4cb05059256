package flightsql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/flightsession/flightsession/internal/engine"
	"github.com/flightsession/flightsession/internal/flightmsg"
	"github.com/flightsession/flightsession/internal/record"
	"github.com/flightsession/flightsession/internal/seal"
	"github.com/flightsession/flightsession/internal/wire"
)

// The fields of the Ticket message in docs/session.proto.
const (
	ticketSession = 1<<3 | wire.Bytes
	ticketPayload = 2<<3 | wire.Bytes
	ticketExpires = 3<<3 | wire.Fixed64
)

// tickets seals and opens a server's tickets.
type tickets struct {
	ring     *seal.Ring
	lifetime time.Duration
	isPlain  func([]byte) bool
}

type ticketsKey struct{}

func newTickets(cfg Config) (*tickets, error) {
	switch {
	case cfg.TicketLifetime < 0:
		return nil, errors.New("flightsql: Config.TicketLifetime is negative")
	case len(cfg.TicketKeys) == 0 && (cfg.TicketLifetime != 0 || cfg.PlainTicket != nil):
		return nil, errors.New("flightsql: TicketLifetime and PlainTicket need Config.TicketKeys")
	case len(cfg.TicketKeys) == 0:
		return nil, nil
	}
	ring, err := seal.NewRing(cfg.TicketKeys)
	if err != nil {
		return nil, fmt.Errorf("flightsql: Config.TicketKeys: %w", err)
	}
	t := &tickets{ring, cmp.Or(cfg.TicketLifetime, time.Hour), cfg.PlainTicket}
	if t.isPlain == nil {
		t.isPlain = func([]byte) bool { return false }
	}
	return t, nil
}

// OpenTicket returns the handler's own ticket from inside a sealed one, with
// the checks that DoGet makes. It is for handlers of CancelFlightInfo and
// RenewFlightEndpoint, whose requests hold tickets as the client has them. A
// ticket that the server does not seal comes back as it is.
func OpenTicket(ctx context.Context, ticket []byte) ([]byte, error) {
	call, err := engine.From(ctx)
	if err != nil {
		return nil, err
	}
	t, ok := ctx.Value(ticketsKey{}).(*tickets)
	if !ok {
		return ticket, nil
	}
	payload, snapshot, err := t.open(ticket)
	if err == nil && snapshot != "" {
		err = call.ReadSnapshot(snapshot, new(record.Session))
	}
	if err != nil {
		return nil, err
	}
	return payload, nil
}

// open returns a ticket's payload and session. A plain ticket has no session.
func (t *tickets) open(ticket []byte) (payload []byte, snapshot string, err error) {
	plain, err := t.ring.Open(seal.Ticket, string(ticket))
	if err != nil {
		if t.isPlain(ticket) {
			return ticket, "", nil
		}
		return nil, "", status.Errorf(codes.InvalidArgument, "the ticket is not valid: %v", err)
	}
	var expires int64
	for plain != "" {
		tag, text, num, rest := wire.Next(plain)
		switch plain = rest; tag {
		case ticketSession:
			snapshot = text
		case ticketPayload:
			payload = []byte(text)
		case ticketExpires:
			expires = int64(num)
		}
	}
	switch {
	case snapshot == "":
		return nil, "", status.Error(codes.InvalidArgument, "the ticket is not valid: it holds no session")
	case time.Now().UnixMilli() >= expires:
		return nil, "", status.Error(codes.NotFound, "the ticket has expired; run the query again")
	}
	return payload, snapshot, nil
}

// openRequest returns a DoGet's stream with its ticket opened.
func (t *tickets) openRequest(stream grpc.ServerStream) (_ grpc.ServerStream, snapshot string, err error) {
	request, replay, err := flightmsg.Peek(stream, "Ticket")
	if err != nil {
		return stream, "", err
	}
	message := request.ProtoReflect()
	payload, snapshot, err := t.open(message.Get(flightmsg.Field(message, "ticket")).Bytes())
	flightmsg.Set(request, "ticket", payload)
	return replay, snapshot, err
}

// sealAll returns a FlightInfo or PollInfo with its tickets sealed. It changes
// a copy, since the handler may keep the original for other callers.
func (t *tickets) sealAll(ctx context.Context, response any) (any, error) {
	original, ok := response.(proto.Message)
	if !ok || !original.ProtoReflect().IsValid() {
		return response, nil
	}
	call, err := engine.From(ctx)
	if err != nil {
		return nil, err
	}
	snapshot, err := call.Snapshot()
	if err != nil {
		return nil, err
	}
	sealed := proto.Clone(original)
	info := sealed.ProtoReflect()
	if field := flightmsg.Field(info, "info"); field != nil {
		info = info.Get(field).Message()
	}
	field := flightmsg.Field(info, "endpoint")
	if field == nil {
		return response, nil
	}
	expires := time.Now().Add(t.lifetime).UnixMilli()
	for i, endpoints := 0, info.Get(field).List(); i < endpoints.Len(); i++ {
		endpoint := endpoints.Get(i).Message()
		t.seal(endpoint.Mutable(flightmsg.Field(endpoint, "ticket")).Message(), wire.Own(snapshot), expires)
	}
	return sealed, nil
}

func (t *tickets) seal(ticket protoreflect.Message, snapshot string, expires int64) {
	field := flightmsg.Field(ticket, "ticket")
	payload := ticket.Get(field).Bytes()
	if t.isPlain(payload) {
		return
	}
	plain := wire.AppendText(nil, ticketSession, snapshot)
	plain = wire.AppendText(plain, ticketPayload, wire.Own(payload))
	plain = wire.AppendNumber(plain, ticketExpires, uint64(expires))
	ticket.Set(field, protoreflect.ValueOfBytes([]byte(t.ring.Seal(seal.Ticket, plain))))
}

// A sealingStream is a ListFlights whose tickets are sealed as they leave.
type sealingStream struct {
	grpc.ServerStream
	tickets *tickets
}

func (s sealingStream) SendMsg(m any) error {
	sealed, err := s.tickets.sealAll(s.Context(), m)
	if err != nil {
		return err
	}
	return s.ServerStream.SendMsg(sealed)
}
