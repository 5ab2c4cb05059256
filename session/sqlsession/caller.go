package sqlsession

import (
	"context"
	"time"

	"github.com/flightsession/flightsession/internal/engine"
	"github.com/flightsession/flightsession/session"
)

// A caller is a call's session, and what the call shows of its client.
type caller struct {
	session.State
	call engine.Access
	// inSession means that the pool may keep things in the session.
	inSession bool
}

// identify prepares the pool on first use, and returns the caller.
func (p *Pool) identify(ctx context.Context) (who caller, err error) {
	if err := p.start(); err != nil {
		return who, err
	}
	if who.call, err = engine.AccessTo(ctx); err != nil {
		return who, err
	}
	if who.call.HasKey() && !who.call.HasSealedTicket() {
		who.call.StartEarly()
	}
	if who.State, err = session.Get(ctx); err != nil {
		return who, err
	}
	// A server that starts sessions early also starts them for clients with no jar.
	who.inSession = who.ID != "" && (who.call.BroughtSession() || p.StartSessions)
	return who, nil
}

// startSession starts one for a statement that is going to make state, now or when its ticket is fetched.
func (p *Pool) startSession(ctx context.Context, who caller) (caller, error) {
	who.call.ExpectPin()
	if _, err := p.connectionPin.Get(ctx); err != nil {
		return caller{}, err
	}
	return p.identify(ctx)
}

// keepsSession reports whether the client has sent its session back with this call.
func (who caller) keepsSession() bool {
	return who.ID != "" && who.call.BroughtSession() && !who.call.HasSealedTicket()
}

// mayHaveMade reports whether something that was made with no session, at that
// time, may be this caller's: its session, if it has one, is no older.
func (who caller) mayHaveMade(made time.Time) bool {
	return who.ID == "" || !who.Created.Before(made.Truncate(time.Millisecond))
}
