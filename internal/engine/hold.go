package engine

import (
	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/internal/record"
)

// A client is held from when it loses a session until it sets options or closes.
// Its calls are refused meanwhile, so that none runs on defaults. Usually it has a
// marker in place of a token, and its call's empty session is flagged as Held. If
// something else starts a session for it, as a login may, that session keeps the flag.

var errHeld = &fault.Error{
	Class: fault.ErrLost, Reason: fault.Unknown,
	Detail: "this connection's session has ended, and its options are gone; to go on, set the options again, " +
		"or close the session to use the defaults, or connect again",
}

// RefuseHeld returns the answer to a held client's call.
func (c *Call) RefuseHeld() error { return c.m.events.Refused(c, c.first.Principal, errHeld) }

// EndHoldOnWrite says that the call is a held client's SetSessionOptions. It must
// come before the handler runs.
func (c *Call) EndHoldOnWrite() { c.writeState().setsOptions = true }

// draft runs edit on base. A draft of a held client's options ends its hold.
func (c *Call) draft(edit Edit, base *record.Session) (*Draft, error) {
	d, err := edit(base, c.Headers().Options)
	if err == nil && d.Wrote && c.writeState().setsOptions {
		d.Next.Held = false
	}
	return d, err
}
