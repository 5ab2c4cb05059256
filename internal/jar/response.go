package jar

import (
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/internal/flightmsg"
)

// A responseStage is how much of a response the jar has taken.
type responseStage int8

const (
	stageHeaders responseStage = iota + 1
	stageTrailers
)

var errSecondSession = status.Error(codes.Aborted, "middleware: this call and another each started a session, and the jar kept the other's. "+
	"The options, transaction or other state that this call made are out of reach, so make the call again")

// take keeps the cookies of a response that has got as far as stage, and notes
// any loss that it shows. Each stage is taken once, by whichever goroutine comes
// first. end is the call's error, if that is known.
func (c *call) take(stage responseStage, header, trailer metadata.MD, end error) {
	inHeader, inTrailer := header["set-cookie"], trailer["set-cookie"]
	refused := end != nil && end != io.EOF && IsSessionLost(end) //nolint:errorlint // gRPC returns it bare.
	if len(inHeader)+len(inTrailer) == 0 && !refused {
		return
	}
	if slices.Equal(inHeader, inTrailer) {
		inHeader = nil
	}
	j, h, now := c.jar, c.host, time.Now()
	cookies := j.parseCookies(slices.Concat(inHeader, inTrailer), now)

	j.mu.Lock()
	defer j.mu.Unlock()
	if c.number <= j.resetAfter {
		return
	}
	if c.stage < stage {
		c.keep(cookies, refused)
		c.stage, c.taken = stage, &cookies
		h.refresh(now)
	}
	if refused {
		c.reportLoss()
	}
	if c.started && len(header[flightmsg.PinnedKey])+len(trailer[flightmsg.PinnedKey]) > 0 {
		c.notePin()
	}
}

// notePin deals with a call that has started a session for a transaction or the
// like. Either the jar keeps that session, or the call fails. The jar must be locked.
func (c *call) notePin() {
	if c.host.start.call == c.number {
		c.host.start.pinned = true
	} else {
		c.failure.Store(&errSecondSession)
	}
}

// keep stores those cookies of a response that should count. refused says that
// the response reports a lost session. The jar must be locked.
func (c *call) keep(cookies []cookie, refused bool) {
	j, h := c.jar, c.host
	for _, in := range cookies {
		in.setBy, in.setAfter = c.number, j.latestCall
		in.byAction, in.byRefusal = c.kind == callAction, refused && in.isRemoval()
		c.started = c.started || in.isToken() && c.token == ""
		switch {
		case in.isToken() && c.taken != nil && slices.ContainsFunc(*c.taken, func(e cookie) bool { return e.pair == in.pair }):
			// The trailers only repeat the headers, and later calls may have built on those.
		case in.session && c.token == "" && (c.kind != callAction || h.start.pinned) && h.hasTokenBesides(c.number):
			// This call left with no session. The one that it started must not displace a session that
			// other calls have begun to use. A set's does, to keep its options, unless the other has a pin.
			if c.kind == callAction && c.started {
				c.failure.Store(&errSecondSession)
			}
		case in.session && in.isRemoval() && h.isBorrower(c.to):
			// A data node may not know a session that is alive on the planner.
		case in.isToken():
			c.takeToken(in)
		default:
			c.put(in)
		}
	}
}

func (c *call) put(in cookie) (stored bool) {
	stored, err := c.host.put(in)
	if err != nil {
		c.failure.Store(&err)
	}
	return stored
}

// takeToken keeps a session's token, unless it shows that the server has put
// the call in a new session without saying so.
func (c *call) takeToken(in cookie) {
	j, h := c.jar, c.host
	otherSession := c.token != "" && in.pair != c.token && (c.unconfirmed || sessionID(in.pair) != sessionID(c.token))
	switch {
	case otherSession && j.holdsOnLoss() && c.kind != callLogin:
		c.failure.Store(&errSessionReplaced)
		c.reportLoss()
		return
	case otherSession && h.isBorrower(c.to), !c.put(in), in.pair == h.token:
		return
	}
	h.changedAfter, h.issuer = j.latestCall, c.to.target
	switch {
	case c.token == "" && h.start.call != c.number:
		h.start = sessionStart{call: c.number}
	case otherSession && c.kind == callLogin:
		// The new session is the login, so it stays, but it lacks the options.
		h.noteLoss(c.token)
	case !otherSession && c.token != "" && c.token == h.lostToken:
		// This call renewed the token, and that is why another was refused.
		h.noteAlive()
	}
}

// sessionID returns the part of a token's name=value that stays the same for a
// stateful session's whole life; session.Renew changes only what follows a dot.
// It returns "" for a stateless token, which changes with every write.
func sessionID(pair string) string {
	name, value, _ := strings.Cut(pair, "=")
	id, _, _ := strings.Cut(value, ".")
	if name == flightmsg.StatefulCookie && !isSealed(value) || name != flightmsg.StatelessCookie && uuid.Validate(id) == nil {
		return id
	}
	return ""
}

// reportLoss notes that the server did not have the session that the call
// carried. The jar must be locked.
func (c *call) reportLoss() {
	j, h := c.jar, c.host
	hadNothing := c.token == "" && len(h.options) == 0
	if hadNothing || c.number <= h.changedAfter || h.isBorrower(c.to) {
		return
	}
	h.noteLoss(c.token)
	if !j.holdsOnLoss() {
		return
	}
	// Not every server deletes the token that it refuses.
	for i, old := range h.cookies {
		if old.session && !old.isRemoval() {
			h.cookies[i] = cookie{name: old.name, session: true, setBy: c.number, setAfter: j.latestCall, byRefusal: true}
		}
	}
	h.refresh(time.Now())
}

// outcome returns what to tell the caller, given what gRPC says. An error from
// a session that the caller did not ask for would only mislead.
func (c *call) outcome(err error) error {
	if failure := c.failure.Load(); failure != nil && (err == nil || errors.Is(err, io.EOF) || failure == &errSessionReplaced) {
		return *failure
	}
	return err
}
