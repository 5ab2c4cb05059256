package jar

import (
	"context"
	"iter"
	"maps"
	"strings"

	"github.com/flightsession/flightsession/internal/flightmsg"
	"github.com/flightsession/flightsession/internal/wire"
)

// This file finds the losses that a server does not report, for a jar with HoldOnLoss.

// confirmSession makes a harmless call before a stream whose own response would
// show a loss too late, or not at all.
//
// arrow-go's server runs a write in a new session before the jar sees the new
// id, and other servers give the new session the old id. A stateless server lets
// a login with a lost token start a new session, whose token looks just like a
// renewed one.
func (c *call) confirmSession(ctx context.Context, next *nextHop, method string) error {
	writes := method == flightmsg.DoPut || method == flightmsg.Service+"DoExchange"
	if !writes && c.kind != callLogin {
		return nil
	}
	j := c.jar
	j.mu.Lock()
	h, _ := j.hostOf(next)
	hasID := sessionID(h.token) != ""
	needed := h.state == sessionLive && (writes && (hasID || len(h.listed) > 0) || !writes && h.token != "" && !hasID)
	j.mu.Unlock()
	if !needed {
		return nil
	}
	err := j.checkOptions(ctx, next, callIndependent)
	if writes && IsSessionLost(err) {
		return errSessionHeld
	}
	c.unconfirmed = err != nil && !writes
	return nil
}

// learnListed finds out, after a set, which options the server shows. The
// caller holds h's action lock.
func (j *Jar) learnListed(ctx context.Context, h *host, next *nextHop) {
	j.mu.Lock()
	// A stateless token holds its options, so they cannot go while it stays.
	name, value, _ := strings.Cut(h.token, "=")
	needed := j.holdsOnLoss() && h.state == sessionLive && len(h.listed) < len(h.options) && name != flightmsg.StatelessCookie && !isSealed(value)
	j.mu.Unlock()
	if needed {
		_ = j.checkOptions(ctx, next, callAction) // The set has succeeded, whatever this says.
	}
}

// checkOptions asks for the session's options, and notes a loss if all that the
// server used to show are gone. Less than that may be the work of a statement,
// as may a changed value.
func (j *Jar) checkOptions(ctx context.Context, next *nextHop, kind callKind) error {
	c := j.newCall(kind)
	result, err := c.act(ctx, next, flightmsg.GetSessionOptions, nil)
	if err != nil {
		return err
	}
	shown := maps.Collect(wire.Map(result).All())
	maps.DeleteFunc(shown, func(_, value string) bool { return value == "" })

	j.mu.Lock()
	defer j.mu.Unlock()
	h := c.host
	if c.number <= max(h.changedAfter, j.resetAfter) || kind != callAction && h.actionRunning() || h.isBorrower(c.to) {
		return nil // The answer may be about other options than the jar's.
	}
	survives := len(h.listed) == 0
	for name := range h.listed {
		survives = survives || shown[name] != ""
	}
	if survives {
		h.listed = h.rememberedAmong(maps.Keys(shown))
	} else {
		c.reportLoss()
	}
	return nil
}

// rememberedAmong returns those of the names whose options the jar remembers.
func (r *sessionRecord) rememberedAmong(names iter.Seq[string]) map[string]bool {
	found := map[string]bool{}
	for name := range names {
		if r.options[name] != "" {
			found[name] = true
		}
	}
	return found
}
