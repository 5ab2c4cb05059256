package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/apache/arrow/go/v16/arrow/flight"

	"github.com/flightsession/flightsession/flightsql"
	"github.com/flightsession/flightsession/session"
)

// A server gives each session a resource, and answers with its option.
type server struct {
	flight.BaseFlightServer
	address  string
	flight   flight.Server
	manager  *session.Manager
	resource session.Resource[[]byte]
	open     atomic.Int64
}

const option = "step"

func startServer(stateless bool, idle time.Duration) (_ *server, err error) {
	s, cfg := new(server), session.Config{IdleTimeout: idle}
	if stateless {
		s.manager, err = session.NewStateless([]session.Key{session.NewKey()}, cfg)
	} else {
		s.manager, err = session.NewStateful(session.NewMemoryStore(), cfg)
	}
	if err != nil {
		return nil, err
	}
	s.resource.Open = func(context.Context) ([]byte, error) { s.open.Add(1); return make([]byte, 1024), nil }
	s.resource.Close = func(context.Context, []byte, session.Reason) error { s.open.Add(-1); return nil }
	sessions, err := flightsql.Server(s.manager, flightsql.Config{})
	if err != nil {
		return nil, err
	}
	s.flight = flight.NewServerWithMiddleware([]flight.ServerMiddleware{sessions})
	s.flight.RegisterFlightService(s)
	if err := s.flight.Init("127.0.0.1:0"); err != nil {
		return nil, err
	}
	s.address = s.flight.Addr().String()
	go s.flight.Serve() //nolint:errcheck // Calls would fail too.
	return s, nil
}

func (s *server) GetFlightInfo(ctx context.Context, _ *flight.FlightDescriptor) (*flight.FlightInfo, error) {
	_, unlock, err := s.resource.Lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	state, err := session.Get(ctx)
	return &flight.FlightInfo{AppMetadata: []byte(state.Option(option).Text())}, err
}

// DoGet sends one message, and then holds the resource until it is cancelled.
func (s *server) DoGet(_ *flight.Ticket, stream flight.FlightService_DoGetServer) error {
	if _, err := s.resource.Get(stream.Context()); err != nil {
		return err
	}
	if err := stream.Send(new(flight.FlightData)); err != nil {
		return err
	}
	<-stream.Context().Done()
	return stream.Context().Err()
}

// settle waits, with no traffic, for every resource to be closed.
func (s *server) settle(expiry time.Duration) error {
	for deadline := time.Now().Add(expiry + 30*time.Second); s.open.Load() != 0; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return fmt.Errorf("%v: opens and closes of resources differ by %d", s.manager, s.open.Load())
		}
	}
	return nil
}

func (s *server) stop() {
	s.flight.Shutdown()
	_ = s.manager.Shutdown(context.Background()) // Only its context can fail it.
}
