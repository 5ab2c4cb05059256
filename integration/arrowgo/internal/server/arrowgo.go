package server

import (
	"context"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow/flight"
	"github.com/apache/arrow-go/v18/arrow/flight/session"
)

// StartArrowGo starts a server whose sessions are arrow-go's own, with no part
// of this library. It answers the session actions as Arrow's session_options
// scenario expects. Its Manager is nil.
func StartArrowGo(stateless bool) (*Server, error) {
	s := new(Server)
	var manager session.ServerSessionManager = session.NewStatefulServerSessionManager()
	if stateless {
		manager = session.NewStatelessServerSessionManager()
	}
	h := &arrowGoHandlers{sets: &s.Sets}
	h.catalog, h.defaultWrites = arrowGoCatalog, &s.DefaultWrites
	return s, s.listen(flight.CreateServerMiddleware(session.NewServerSessionMiddleware(manager)), h)
}

type arrowGoHandlers struct {
	handlers
	sets *atomic.Int64
}

func arrowGoCatalog(ctx context.Context) (string, error) {
	s, err := session.GetSessionFromContext(ctx)
	if err != nil {
		return "", err
	}
	if value := s.GetSessionOption(catalog.Name); value != nil {
		return value.GetStringValue(), nil
	}
	return catalog.Default.Text(), nil
}

// inSession answers a call with what f makes of the call's session.
func inSession[T any](ctx context.Context, f func(session.ServerSession) (*T, error)) (*T, error) {
	s, err := session.GetSessionFromContext(ctx)
	if err != nil {
		return nil, err
	}
	return f(s)
}

func (h *arrowGoHandlers) SetSessionOptions(ctx context.Context, request *flight.SetSessionOptionsRequest) (*flight.SetSessionOptionsResult, error) {
	const invalid = "lol_invalid"
	if request.SessionOptions[catalog.Name] != nil {
		h.sets.Add(1)
	}
	return inSession(ctx, func(s session.ServerSession) (*flight.SetSessionOptionsResult, error) {
		refused := map[string]*flight.SetSessionOptionsResultError{}
		for name, value := range request.SessionOptions {
			switch invalid {
			case name:
				refused[name] = &flight.SetSessionOptionsResultError{Value: flight.SetSessionOptionsResultErrorInvalidName}
			case value.GetStringValue():
				refused[name] = &flight.SetSessionOptionsResultError{Value: flight.SetSessionOptionsResultErrorInvalidValue}
			default:
				s.SetSessionOption(name, value)
			}
		}
		return &flight.SetSessionOptionsResult{Errors: refused}, nil
	})
}

func (*arrowGoHandlers) GetSessionOptions(ctx context.Context, _ *flight.GetSessionOptionsRequest) (*flight.GetSessionOptionsResult, error) {
	return inSession(ctx, func(s session.ServerSession) (*flight.GetSessionOptionsResult, error) {
		return &flight.GetSessionOptionsResult{SessionOptions: s.GetSessionOptions()}, nil
	})
}

func (*arrowGoHandlers) CloseSession(ctx context.Context, _ *flight.CloseSessionRequest) (*flight.CloseSessionResult, error) {
	return inSession(ctx, func(s session.ServerSession) (*flight.CloseSessionResult, error) {
		return &flight.CloseSessionResult{Status: flight.CloseSessionResultClosed}, s.Close()
	})
}
