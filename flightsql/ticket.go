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
	polled   recentTickets
}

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
	t := &tickets{ring: ring, lifetime: cmp.Or(cfg.TicketLifetime, time.Hour), isPlain: cfg.PlainTicket}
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
	if call.Tickets == nil {
		return ticket, nil
	}
	payload, snapshot, err := call.Tickets.Open(ticket)
	if err == nil && snapshot != "" {
		err = call.ReadSnapshot(snapshot, new(record.Session))
	}
	if err != nil {
		return nil, err
	}
	return payload, nil
}

// seal returns a ticket that holds a session and the handler's own ticket.
func (t *tickets) seal(s *record.Session, payload []byte) (ticket []byte, expires int64) {
	var room [1024]byte // spares most tickets an allocation
	expires = record.Now() + t.lifetime.Milliseconds()
	return t.ring.SealBytes(seal.Ticket, appendContents(room[:0], s, payload, expires)), expires
}

func appendContents(b []byte, s *record.Session, payload []byte, expires int64) []byte {
	var room [512]byte
	b = wire.AppendText(b, ticketSession, wire.Own(s.Append(room[:0], record.Sealed)))
	b = wire.AppendText(b, ticketPayload, wire.Own(payload))
	return wire.AppendNumber(b, ticketExpires, uint64(expires))
}

// contents is what a sealed ticket holds.
type contents struct {
	snapshot, payload string
	expires           int64
}

func (t *tickets) unseal(ticket []byte) (c contents, err error) {
	plain, err := t.ring.Open(seal.Ticket, wire.Own(ticket)) // Open keeps none of its input.
	for plain != "" {
		tag, text, num, rest := wire.Next(plain)
		switch plain = rest; tag {
		case ticketSession:
			c.snapshot = text
		case ticketPayload:
			c.payload = text
		case ticketExpires:
			c.expires = int64(num)
		}
	}
	return c, err
}

// Open returns a ticket's payload and session. A plain ticket has no session.
func (t *tickets) Open(ticket []byte) (payload []byte, snapshot string, err error) {
	c, err := t.unseal(ticket)
	switch {
	case err != nil && t.isPlain(ticket):
		return ticket, "", nil
	case err != nil:
		return nil, "", status.Errorf(codes.InvalidArgument, "the ticket is not valid: %v", err)
	case c.snapshot == "":
		return nil, "", status.Error(codes.InvalidArgument, "the ticket is not valid: it holds no session")
	case record.Now() >= c.expires:
		return nil, "", status.Error(codes.NotFound, "the ticket has expired; run the query again")
	}
	return []byte(c.payload), c.snapshot, nil
}

// openRequest returns a DoGet's stream with its ticket opened, and the ticket's
// session in its context.
func (t *tickets) openRequest(ctx context.Context, stream grpc.ServerStream) (grpc.ServerStream, error) {
	request, replay, err := flightmsg.Peek(stream, "Ticket")
	if err != nil {
		return flightmsg.WithContext(ctx, stream), err
	}
	message := request.ProtoReflect()
	payload, snapshot, err := t.Open(message.Get(field(message, ticketBytes)).Bytes())
	message.Set(field(message, ticketBytes), protoreflect.ValueOfBytes(payload))
	return flightmsg.WithContext(engine.WithSnapshot(ctx, snapshot), replay), err
}
