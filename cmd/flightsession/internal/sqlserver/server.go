// Package sqlserver is the Flight SQL server behind `flightsession serve`: a
// small model of how a server uses sessions. This file sets them up, and
// connection.go gives each one a SQLite connection.
package sqlserver

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"time"

	"github.com/apache/arrow/go/v16/arrow/flight"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/recovery"
	sessionsql "github.com/flightsession/flightsession/flightsql"
	"github.com/flightsession/flightsession/middleware"
	"github.com/flightsession/flightsession/session"
)

// Config describes a server. The zero value is stateful, in memory and open to all.
type Config struct {
	Stateless bool
	// Store holds the sessions, or in stateless mode the revocations.
	Store session.Store
	// Keys seal tokens, tickets and logins. With none, one is made at start.
	Keys    []session.Key
	Session session.Config
	Start   middleware.Start
	// Bearer carries the session as the bearer token, and not in a cookie.
	Bearer bool
	// Users maps names to passwords. With none, no call needs credentials.
	Users map[string]string
	// DataLocation, if set, is the node that clients fetch results from.
	DataLocation        string
	ImportUnsignedUntil time.Time
	TLS                 *tls.Config
}

// A Server is a Flight SQL server with its own copy of the sample catalogs.
type Server struct {
	Sessions *session.Manager

	flight   flight.Server
	health   *health.Server
	catalogs *catalogs
}

// New returns a server, which the caller must shut down.
func New(cfg Config) (_ *Server, err error) {
	if len(cfg.Keys) == 0 {
		cfg.Keys = []session.Key{session.NewKey()}
	}
	if cfg.Session.Logger == nil {
		cfg.Session.Logger = slog.Default()
	}
	chain := []flight.ServerMiddleware{recovery.Middleware(cfg.Session.Logger), awaitHalfClose()}
	transport := middleware.Config{Start: cfg.Start}
	auth := &authenticator{users: cfg.Users, keys: cfg.Keys}
	if cfg.Bearer {
		transport.Bearer = auth.checkPassword
	} else if len(cfg.Users) > 0 {
		chain, cfg.Session.Principal = append(chain, auth.middleware()), principalOf
	}

	s := &Server{health: health.NewServer()}
	if s.Sessions, err = newManager(cfg); err != nil {
		return nil, err
	}
	if s.catalogs, err = newCatalogs(); err != nil {
		return nil, err
	}
	service, err := newService(s.catalogs, cfg)
	if err != nil {
		return nil, errors.Join(err, s.catalogs.close())
	}
	sessions, err := sessionsql.Server(s.Sessions, sessionsql.Config{
		Options:             options,
		Engine:              service.connections,
		Transport:           transport,
		TicketKeys:          cfg.Keys,
		ImportUnsignedUntil: cfg.ImportUnsignedUntil,
	})
	if err != nil {
		return nil, errors.Join(err, s.catalogs.close())
	}

	var opts []grpc.ServerOption
	if cfg.TLS != nil {
		opts = append(opts, grpc.Creds(credentials.NewTLS(cfg.TLS)))
	}
	s.flight = flight.NewServerWithMiddleware(append(chain, sessions), opts...)
	s.flight.RegisterFlightService(flightsql.NewFlightServer(service))
	grpc_health_v1.RegisterHealthServer(s.flight, s.health)
	reflection.Register(s.flight)
	return s, nil
}

func newManager(cfg Config) (*session.Manager, error) {
	if cfg.Stateless {
		cfg.Session.Revocations = cfg.Store
		return session.NewStateless(cfg.Keys, cfg.Session)
	}
	if cfg.Store == nil {
		cfg.Store = session.NewMemoryStore()
	}
	return session.NewStateful(cfg.Store, cfg.Session)
}

// Serve answers calls until Shutdown.
func (s *Server) Serve(listener net.Listener) error {
	s.flight.InitListener(listener)
	if err := s.flight.Serve(); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// Shutdown lets running calls finish for up to patience, then cancels those of
// sessions, rolls back what those left open, and deletes the catalogs.
func (s *Server) Shutdown(patience time.Duration) error {
	s.health.Shutdown()
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		s.flight.Shutdown()
	}()
	select {
	case <-stopped:
	case <-time.After(patience):
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	return errors.Join(s.Sessions.Shutdown(ctx), s.catalogs.close())
}
