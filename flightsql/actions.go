package flightsql

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/internal/engine"
	"github.com/flightsession/flightsession/internal/flightmsg"
	"github.com/flightsession/flightsession/internal/wire"
	"github.com/flightsession/flightsession/session"
)

// actions answers the three session actions.
type actions struct {
	declared declarations
	limits   engine.Traits
	engine   interface {
		Update(context.Context, func(*session.State) error) (map[string]error, error)
	}
}

// doAction answers a session action, and passes any other to the handler.
func (s *server) doAction(srv any, stream grpc.ServerStream, handler grpc.StreamHandler) error {
	action, replay, err := flightmsg.Peek(stream, "Action")
	if err != nil {
		return err
	}
	ctx, actionType := stream.Context(), flightmsg.TypeOf(action)
	// A bad header must not keep a client from closing its session.
	if err := s.equip(ctx, actionType != flightmsg.CloseSession); err != nil {
		return err
	}
	var result []byte
	switch actionType {
	case flightmsg.SetSessionOptions:
		result, err = s.setOptions(ctx, flightmsg.BodyOf(action))
	case flightmsg.GetSessionOptions:
		result, err = s.getOptions(ctx)
	case flightmsg.CloseSession:
		result, err = []byte(flightmsg.Closed), session.Close(ctx)
	default:
		if actionType == flightmsg.RenewFlightEndpoint && s.tickets != nil {
			replay = renewalStream{replay, s.tickets}
		}
		return handler(srv, replay)
	}
	if err != nil {
		return err
	}
	return flightmsg.SendResult(stream, result)
}

// getOptions returns a GetSessionOptionsResult.
func (a *actions) getOptions(ctx context.Context) ([]byte, error) {
	state, err := session.Get(ctx)
	if err != nil {
		return nil, err
	}
	var result []byte
	for _, o := range a.declared.defaults {
		if state.Option(o.Name) == (session.Value{}) {
			result = appendOption(result, o.Name, o.Default)
		}
	}
	for name, v := range state.Options() {
		result = appendOption(result, name, v)
	}
	return result, nil
}

func appendOption(b []byte, name string, v session.Value) []byte {
	return wire.AppendEntry(b, name, encode(v))
}

var sessionActions = []struct{ name, description string }{
	{flightmsg.SetSessionOptions, "Sets or erases options of the caller's session."},
	{flightmsg.GetSessionOptions, "Returns the options of the caller's session."},
	{flightmsg.CloseSession, "Ends the caller's session."},
}

// listActions lists the handler's actions, and then those of ours that it lacks.
func listActions(srv any, stream grpc.ServerStream, handler grpc.StreamHandler) error {
	recorder := &listingStream{ServerStream: stream}
	if err := handler(srv, recorder); err != nil && status.Code(err) != codes.Unimplemented {
		return err
	}
	for _, action := range sessionActions {
		if slices.Contains(recorder.listed, action.name) {
			continue
		}
		entry, err := flightmsg.New("ActionType")
		if err != nil {
			return err
		}
		flightmsg.Set(entry, "type", action.name)
		flightmsg.Set(entry, "description", action.description)
		if err := stream.SendMsg(entry); err != nil {
			return err
		}
	}
	return nil
}

type listingStream struct {
	grpc.ServerStream
	listed []string
}

func (s *listingStream) SendMsg(m any) error {
	s.listed = append(s.listed, flightmsg.TypeOf(m))
	return s.ServerStream.SendMsg(m)
}
