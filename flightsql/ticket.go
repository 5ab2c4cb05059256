package flightsql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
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
	ticketHeaders = 4<<3 | wire.Bytes
)

// tickets seals and opens a server's tickets.
type tickets struct {
	ring      *seal.Ring
	lifetime  time.Duration
	isPlain   func([]byte) bool
	polled    recentTickets
	snapshots record.Recent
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
	if err == nil && snapshot != nil {
		err = call.CheckSnapshot(snapshot)
	}
	if err != nil {
		return nil, err
	}
	return payload, nil
}

// An origin is what a ticket keeps of the call that it came from.
type origin struct {
	session *record.Session
	headers wire.Map
}

// seal returns a ticket that holds an origin and the handler's own ticket.
func (t *tickets) seal(from origin, payload []byte) (ticket []byte, expires int64) {
	var room [1024]byte // spares most tickets an allocation
	expires = record.Now() + t.lifetime.Milliseconds()
	return t.ring.SealBytes(seal.Ticket, appendContents(room[:0], from, payload, expires)), expires
}

func appendContents(b []byte, from origin, payload []byte, expires int64) []byte {
	var room [512]byte
	b = wire.AppendText(b, ticketSession, wire.Own(from.session.Append(room[:0], record.Sealed)))
	b = wire.AppendText(b, ticketPayload, wire.Own(payload))
	b = wire.AppendNumber(b, ticketExpires, uint64(expires))
	if from.headers != "" {
		b = wire.AppendText(b, ticketHeaders, string(from.headers))
	}
	return b
}

// contents is what a sealed ticket holds.
type contents struct {
	snapshot *record.Session
	payload  string
	headers  wire.Map
	expires  int64
}

func (t *tickets) unseal(ticket []byte) (c contents, err error) {
	var unreadable error
	err = t.ring.Lend(seal.Ticket, wire.Own(ticket), func(plain string) { c, unreadable = t.copyContents(plain) }) // Lend keeps none of its input.
	return c, cmp.Or(err, unreadable)
}

func (t *tickets) copyContents(plain string) (c contents, err error) {
	for plain != "" && err == nil {
		tag, text, num, rest := wire.Next(plain)
		switch plain = rest; tag {
		case ticketSession:
			c.snapshot, err = t.snapshots.Decode(text)
		case ticketPayload:
			c.payload = strings.Clone(text)
		case ticketHeaders:
			c.headers = wire.Map(strings.Clone(text))
		case ticketExpires:
			c.expires = int64(num)
		}
	}
	return c, err
}

// open is unseal with the checks that a ticket must pass. A plain ticket has only a payload.
func (t *tickets) open(ticket []byte) (contents, error) {
	c, err := t.unseal(ticket)
	switch {
	case err != nil && t.isPlain(ticket):
		return contents{payload: string(ticket)}, nil
	case err != nil:
		return contents{}, status.Errorf(codes.InvalidArgument, "the ticket is not valid: %v", err)
	case c.snapshot == nil:
		return contents{}, status.Error(codes.InvalidArgument, "the ticket is not valid: it holds no session")
	case record.Now() >= c.expires:
		return contents{}, status.Error(codes.NotFound, "the ticket has expired; run the query again")
	}
	return c, nil
}

// Open returns a ticket's payload and session, for [OpenTicket].
func (t *tickets) Open(ticket []byte) (payload []byte, snapshot *record.Session, err error) {
	c, err := t.open(ticket)
	return []byte(c.payload), c.snapshot, err
}

// openRequest returns a DoGet's stream with its ticket opened, and the ticket's
// session in its context.
func (t *tickets) openRequest(ctx context.Context, stream grpc.ServerStream) (grpc.ServerStream, error) {
	request, err := flightmsg.New("Ticket")
	if err == nil {
		err = stream.RecvMsg(request)
	}
	if err != nil {
		return flightmsg.WithContext(ctx, stream), err
	}
	// The ticket is not opened in place, since an outer interceptor may have
	// kept its bytes, and must not find the session in them.
	c, err := t.open(flightmsg.TicketOf(request))
	message := request.ProtoReflect()
	message.Set(field(message, ticketBytes), protoreflect.ValueOfBytes(wire.View(c.payload))) // The handler gets a copy.
	return flightmsg.Replay(engine.WithTicket(ctx, c.snapshot, c.headers), stream, request), err
}
