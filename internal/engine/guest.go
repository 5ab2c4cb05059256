package engine

import (
	"context"
	"errors"

	"github.com/flightsession/flightsession/internal/record"
)

// BeginGuest begins a call that visits c's session as the DoGet of a sealed ticket
// would. It lets work that brings no token keep the session's values in use, and
// give up their pins. c may have ended. The caller must end the new call.
func (c *Call) BeginGuest(ctx context.Context) (*Call, error) {
	s := c.Session()
	return c.m.begin(ctx, newTicketCall(), noClient, Request{snapshot: string(s.Encode(record.Sealed)), Principal: s.Principal})
}

// PinCountedOn returns the pin of the named resource that the call has made, or
// else the one that it began under. The pin may have been given up since.
func (c *Call) PinCountedOn(name string) record.Pin {
	return c.m.registry.Values.PinCountedOn(c.live(), name)
}

// LatestPin returns the pin of the named resource, without relying on a ticket's
// snapshot where it need not. It must if the session is stateless and its token has not come.
func (c *Call) LatestPin(ctx context.Context, name string) (pin record.Pin, err error) {
	err = c.source.asOwner(ctx, c, func(owner *Call) error {
		pin = owner.Session().Pin(name)
		return nil
	})
	if errors.Is(err, errNoToken) {
		return c.Session().Pin(name), nil
	}
	return pin, err
}
