package clientcheck

import (
	"context"
	"net"
	"strings"
	"sync"

	"github.com/apache/arrow/go/v16/arrow/flight"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// A server is a Flight SQL server on loopback. It sends the cookies that a check
// tells it to, and records those that come back.
type server struct {
	uri  string
	grpc *grpc.Server

	mu       sync.Mutex
	calls    []call
	replies  map[command]reply // each is used once
	location string            // where results are to be read; empty for here
	option   string            // the value of optionName
}

// A call is a request that reached a server.
type call struct {
	method  string
	command command // set if it is the call that does the work of a command
	cookies cookies
}

// cookies holds each value that a call carried under each name.
type cookies map[string][]string

// A reply is what a server adds to its answer to one command.
type reply struct {
	headers, trailers []string // Set-Cookie lines
	err               error    // the call fails with this
	// ifNoSession holds the reply back from a call that has a session cookie.
	ifNoSession bool
}

// everywhere sends Set-Cookie lines in both the headers and the trailers.
func everywhere(lines ...string) reply { return reply{headers: lines, trailers: lines} }

func startServer() (*server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &server{uri: "grpc+tcp://" + listener.Addr().String(), replies: map[command]reply{}}
	s.grpc = grpc.NewServer(
		grpc.UnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			s.record(ctx, "")
			return handler(ctx, request)
		}),
		grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			s.record(stream.Context(), "")
			return handler(service, stream)
		}),
	)
	flight.RegisterFlightServiceServer(s.grpc, flightsql.NewFlightServer(&service{server: s}))
	go func() { _ = s.grpc.Serve(listener) }() // It returns when the server is stopped.
	return s, nil
}

func (s *server) stop() { s.grpc.Stop() }

// record notes a call. A call that does the work of a command is noted a second
// time, with that command, once its handler knows.
func (s *server) record(ctx context.Context, c command) call {
	method, _ := grpc.Method(ctx)
	seen := call{method[strings.LastIndexByte(method, '/')+1:], c, parseCookies(metadata.ValueFromIncomingContext(ctx, "cookie"))}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, seen)
	return seen
}

// parseCookies reads every spelling that real clients use: separate entries,
// either separator, and quoted values.
func parseCookies(entries []string) cookies {
	found := cookies{}
	for pair := range strings.SplitSeq(strings.Join(entries, ";"), ";") {
		if name, value, ok := strings.Cut(strings.TrimSpace(pair), "="); ok {
			found[name] = append(found[name], strings.Trim(value, `"`))
		}
	}
	return found
}

// answer records the call that does the work of a command, and gives it the
// reply that was prepared for that command.
func (s *server) answer(ctx context.Context, c command) error {
	seen := s.record(ctx, c)
	s.mu.Lock()
	r := s.replies[c]
	delete(s.replies, c)
	s.mu.Unlock()
	if r.ifNoSession && len(seen.cookies[statefulCookie]) > 0 {
		return nil
	}
	// These fail only if the client has gone.
	_ = grpc.SetHeader(ctx, metadata.MD{"set-cookie": r.headers})
	_ = grpc.SetTrailer(ctx, metadata.MD{"set-cookie": r.trailers})
	return r.err
}

// prepare sets the reply to the next call of a command.
func (s *server) prepare(c command, r reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.replies[c] = r
}

// takeCalls returns the calls that have come since it was last called.
func (s *server) takeCalls() []call {
	s.mu.Lock()
	defer s.mu.Unlock()
	calls := s.calls
	s.calls = nil
	return calls
}

// sendResultsTo makes the endpoints of later queries name another server.
func (s *server) sendResultsTo(other *server) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.location = other.uri
}
