package session_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"log/slog"
	"maps"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/flightsession/flightsession/internal/seal"
	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/internal/testkit/sessioncall"
	"github.com/flightsession/flightsession/middleware"
	"github.com/flightsession/flightsession/session"
)

func FuzzKeyFile(f *testing.F) {
	key := base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{0xfb}, 32))
	for _, seed := range []string{key, "\ufeff# note\r\n\r\n " + key + " # old\r" + key[:43], "\xff\xfeA\x00", key[:20] + "\n"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		keys, err := session.ParseKeys(text)
		if err != nil {
			if strings.Contains(err.Error(), key[:8]) || keys != nil {
				t.Fatalf("got %d keys and %v", len(keys), err)
			}
			return
		}
		for _, k := range keys {
			ft.Equal(t, ft.Must(session.ParseKeys([]byte(k.Reveal())))[0].Reveal(), k.Reveal())
		}
		ft.Must(session.NewStateless(keys, session.Config{}))
	})
}

var quiet = session.Config{Logger: slog.New(slog.DiscardHandler)}

func interceptorOf(f *testing.F, m *session.Manager) grpc.UnaryServerInterceptor {
	f.Cleanup(func() { ft.OK(f, m.Shutdown(context.Background())) })
	return ft.Must(middleware.Server(m, middleware.Config{Cookie: "s"})).Unary
}

func withCookie(cookie string) context.Context {
	return metadata.NewIncomingContext(context.Background(), metadata.MD{"cookie": {cookie}})
}

// FuzzToken splices the input into a good token of each mode.
func FuzzToken(f *testing.F) {
	intercepts := []grpc.UnaryServerInterceptor{
		interceptorOf(f, ft.Must(session.NewStateful(session.NewMemoryStore(), quiet))),
		interceptorOf(f, ft.Must(session.NewStateless([]session.Key{session.NewKey()}, quiet))),
	}
	var tokens []string
	for _, intercept := range intercepts {
		ctx := ft.Must(sessioncall.Start(context.Background(), intercept, func(s *session.State) error {
			s.SetOption("a", session.NewValue("x"))
			return nil
		}))
		tokens = append(tokens, strings.TrimPrefix(metadata.ValueFromIncomingContext(ctx, "cookie")[0], "s="))
	}
	f.Add("", uint8(0), uint8(0))
	f.Add("\n", uint8(20), uint8(0))
	f.Add("=", uint8(255), uint8(0))
	f.Add("v1.", uint8(0), uint8(255))
	f.Fuzz(func(t *testing.T, insert string, at, drop uint8) {
		for i, good := range tokens {
			token := good[:min(int(at), len(good))] + insert + good[min(int(at)+int(drop), len(good)):]
			state, err := sessioncall.Get(withCookie("s=\""+strings.ReplaceAll(token, ";", ":")+"\""), intercepts[i])
			switch token {
			case good:
				ft.Equal(t, state.Option("a").Text(), "x")
			case "", "deleted":
				ft.OK(t, err)
				ft.Equal(t, state.ID, "")
			default:
				ft.WantCode(t, err, codes.NotFound)
			}
		}
	})
}

// A oneRecordStore has the same record under every key.
type oneRecordStore struct {
	session.Store
	data []byte
}

func (s *oneRecordStore) Load(context.Context, string) (session.Record, error) {
	return session.Record{Data: s.data, Rev: 1}, nil
}

func (s *oneRecordStore) Save(_ context.Context, _ string, r session.Record, _ uint64) error {
	s.data = r.Data
	return nil
}

// FuzzRecord reads and changes the input as a store's record, and as a token's plaintext.
func FuzzRecord(f *testing.F) {
	cfg := quiet
	cfg.IdleTimeout, cfg.Lifetime, cfg.CheckInterval = -1, -1, time.Hour
	store, keys := new(oneRecordStore), []session.Key{session.NewKey()}
	stateful := interceptorOf(f, ft.Must(session.NewStateful(store, cfg)))
	stateless := interceptorOf(f, ft.Must(session.NewStateless(keys, cfg)))
	ring := ft.Must(seal.NewRing(keys))
	f.Add([]byte("\x08\x01\x32\x01i\x52\x0a\x0a\x08\x0a\x01a\x12\x03\x0a\x01x\x5a\x0b\x0a\x09\x0a\x01b\x12\x04\x2a\x02\x0a\x00\x78\x01"))
	f.Add([]byte("\x08\x01\x4a\x06killed"))
	f.Add([]byte("\x08\x01\x52\x12\x0a\x07\x0a\x01z\x12\x02\x10\x01\x0a\x07\x0a\x01m\x12\x02\x10\x01")) // out of order
	f.Fuzz(func(t *testing.T, record []byte) {
		var wrote bool
		handler := func(ctx context.Context, _ any) (any, error) {
			err := session.Update(ctx, func(s *session.State) error {
				for _, v := range s.Options() {
					_ = v.String()
				}
				s.SetOption("m", session.NewValue("new"))
				return nil
			})
			wrote = err == nil
			return nil, err
		}
		call := func(intercept grpc.UnaryServerInterceptor, ctx context.Context) {
			wrote = false
			_, err := intercept(ctx, nil, &grpc.UnaryServerInfo{FullMethod: "/arrow.flight.protocol.FlightService/GetSchema"}, handler)
			if err != nil && !errors.Is(err, session.ErrLost) && !errors.Is(err, session.ErrUnavailable) && !errors.Is(err, session.ErrLimit) {
				t.Fatalf("got %v", err)
			}
		}
		call(stateless, withCookie("s="+ring.Seal(seal.Token, record)))

		store.data = record
		ctx := withCookie("s=00000000-0000-4000-8000-000000000000")
		if call(stateful, ctx); wrote {
			state, err := sessioncall.Get(ctx, stateful)
			ft.OK(t, err)
			ft.Equal(t, state.Option("m").Text(), "new")
			ft.Equal(t, maps.Collect(state.Options())["m"].Text(), "new")
		}
	})
}
