package flightsql

import (
	"context"
	"errors"
	"reflect"
	"time"

	"google.golang.org/grpc"

	"github.com/flightsession/flightsession/internal/engine"
	"github.com/flightsession/flightsession/internal/flightmsg"
	"github.com/flightsession/flightsession/middleware"
	"github.com/flightsession/flightsession/session"
)

// Config describes a server's sessions. The zero value accepts any option, and
// carries the session in a cookie.
type Config struct {
	// Options are the options that clients may set. With none, any is accepted.
	Options []Option

	// Engine, if not nil, is a *[session.Resource] whose Apply must accept an
	// option before it is stored. A refusal is that option's error:
	// INVALID_VALUE if it has the status INVALID_ARGUMENT, and otherwise ERROR.
	Engine interface {
		Update(context.Context, func(*session.State) error) (refused map[string]error, err error)
	}

	// Transport says how the token travels.
	Transport middleware.Config

	// TicketKeys, if not empty, seal every ticket that a handler puts in a
	// FlightInfo together with a snapshot of the session; the first key seals
	// and all open. DoGet, on any node with the key, then gets the handler's own
	// ticket and a read-only session as it was, whatever cookie came. A ticket
	// that is unsealed, edited, expired or another principal's is refused.
	TicketKeys []session.Key
	// TicketLifetime is how long a sealed ticket works. Zero means 1 hour.
	TicketLifetime time.Duration
	// PlainTicket, if not nil, picks tickets that are neither sealed nor
	// refused for being unsealed: those for another system's servers, or those
	// that clients make themselves.
	PlainTicket func(ticket []byte) bool

	// ImportUnsignedUntil, if not zero, accepts the unsigned tokens of
	// arrow-go's stateless sessions until that time. Each is checked like a
	// client's SetSessionOptions, refused whole if any option fails, and
	// otherwise reissued sealed. It needs stateless mode.
	ImportUnsignedUntil time.Time
}

// Server returns interceptors that give each Flight call its session and answer
// the session actions. Install them after authentication, and without
// [middleware.Server], which they include.
func Server(m *session.Manager, cfg Config) (middleware.ServerInterceptors, error) {
	s, err := newServer(m, cfg)
	if err != nil {
		return middleware.ServerInterceptors{}, err
	}
	if s.tickets == nil && s.importUntil.IsZero() {
		return middleware.ServerInterceptors{Stream: s.stream, Unary: s.sessions.Unary}, nil
	}
	return middleware.ServerInterceptors{Stream: s.stream, Unary: s.unary}, nil
}

type server struct {
	actions
	sessions    middleware.ServerInterceptors
	tickets     *tickets // nil if they are not sealed
	importUntil time.Time
}

func newServer(m *session.Manager, cfg Config) (s *server, err error) {
	s = &server{importUntil: cfg.ImportUnsignedUntil}
	if s.sessions, err = middleware.Server(m, cfg.Transport); err != nil {
		return nil, err
	}
	if v := reflect.ValueOf(cfg.Engine); v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errors.New("flightsql: Config.Engine is a nil pointer")
	}
	s.limits, _ = (*engine.Manager)(m).Traits()
	s.engine = cfg.Engine
	if !s.importUntil.IsZero() && !s.limits.Stateless {
		return nil, errors.New("flightsql: ImportUnsignedUntil reissues tokens sealed, so it needs stateless mode")
	}
	if s.declared, err = declare(cfg.Options); err != nil {
		return nil, err
	}
	s.tickets, err = newTickets(cfg)
	return s, err
}

// prepare adds what the session layer and OpenTicket look for.
func (s *server) prepare(ctx context.Context) context.Context {
	if !s.importUntil.IsZero() && time.Now().Before(s.importUntil) {
		ctx = engine.WithImporter(ctx, s.importToken)
	}
	if s.tickets != nil {
		ctx = context.WithValue(ctx, ticketsKey{}, s.tickets)
	}
	return ctx
}

func (s *server) unary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if s.tickets == nil || info.FullMethod != flightmsg.GetFlightInfo && info.FullMethod != flightmsg.PollFlightInfo {
		return s.sessions.Unary(s.prepare(ctx), req, info, handler)
	}
	return s.sessions.Unary(s.prepare(ctx), req, info, func(ctx context.Context, req any) (any, error) {
		response, err := handler(ctx, req)
		if err != nil {
			return nil, err
		}
		return s.tickets.sealAll(ctx, response)
	})
}

func (s *server) stream(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) (err error) {
	ctx := s.prepare(stream.Context())
	next := handler
	switch {
	case info.FullMethod == flightmsg.DoAction:
		next = func(srv any, stream grpc.ServerStream) error { return s.doAction(srv, stream, handler) }
	case info.FullMethod == flightmsg.ListActions:
		next = func(srv any, stream grpc.ServerStream) error { return listActions(srv, stream, handler) }
	case s.tickets == nil:
	case info.FullMethod == flightmsg.ListFlights:
		next = func(srv any, stream grpc.ServerStream) error { return handler(srv, sealingStream{stream, s.tickets}) }
	case info.FullMethod == flightmsg.DoGet:
		var snapshot string
		if stream, snapshot, err = s.tickets.openRequest(stream); err != nil {
			// The session layer still goes first, since it may be what authenticates.
			next = func(any, grpc.ServerStream) error { return err }
		}
		ctx = engine.WithSnapshot(ctx, snapshot)
	}
	if s.tickets != nil || !s.importUntil.IsZero() {
		stream = flightmsg.WithContext(ctx, stream)
	}
	return s.sessions.Stream(srv, stream, info, next)
}
