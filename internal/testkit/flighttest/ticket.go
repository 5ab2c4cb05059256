package flighttest

import (
	"context"

	"github.com/apache/arrow/go/v16/arrow/flight"
)

// Plan makes a GetFlightInfo whose handler is f, if that is not nil, and returns its ticket.
func (c Client) Plan(f func(context.Context) error) ([]byte, error) {
	if f != nil {
		id, forget := register(f)
		defer forget()
		c = c.With("handler", id)
	}
	info, err := c.GetFlightInfo(c.Ctx, &flight.FlightDescriptor{})
	if err != nil {
		return nil, err
	}
	return info.Endpoint[0].Ticket.Ticket, nil
}

// Redeem makes a DoGet of ticket whose handler is f, and reads it to its end.
func (c Client) Redeem(ticket []byte, f func(context.Context) error) Reply {
	id, forget := register(func(s Stream) error { return f(s.Context()) })
	defer forget()
	stream, err := c.DoGet(c.With("handler", id).Ctx, &flight.Ticket{Ticket: ticket})
	if err != nil {
		return Reply{Err: err}
	}
	return Drain(stream)
}
