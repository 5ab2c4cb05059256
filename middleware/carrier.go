package middleware

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc/metadata"

	"github.com/flightsession/flightsession/internal/engine"
	"github.com/flightsession/flightsession/internal/flightmsg"
)

// A carrier moves tokens in metadata.
type carrier interface {
	// read returns what a request carries.
	read(ctx context.Context) engine.Tokens
	render(engine.Change) metadata.MD
}

// tombstone is a value that means "no session". It goes before each deletion,
// because Arrow C++ up to 23.0.0 can add a cookie but never remove one.
const tombstone = "deleted"

type cookieCarrier struct {
	name, idleClockName string // idleClockName is empty in stateful mode
	attributes          string // with its leading separator
}

func newCookieCarrier(name, attributes string, stateless bool) (carrier, error) {
	if err := checkName("Cookie", name); err != nil {
		return nil, err
	}
	c := &cookieCarrier{name: name}
	if stateless {
		c.idleClockName = name + flightmsg.ClockSuffix
	}
	for attribute := range strings.SplitSeq(attributes, ";") {
		attribute = strings.Trim(attribute, " ")
		key, _, _ := strings.Cut(strings.ToLower(attribute), "=")
		switch key = strings.TrimSpace(key); {
		case strings.ContainsFunc(attribute, func(r rune) bool { return r < ' ' || r > '~' }):
			return nil, fmt.Errorf("middleware: cookie attribute %q is not printable ASCII", attribute)
		case key == "max-age" || key == "expires":
			return nil, fmt.Errorf("middleware: cookie attribute %q would make clients drop a live session silently; "+
				"use session.Config.Lifetime", attribute)
		case attribute != "":
			c.attributes += "; " + attribute
		}
	}
	return c, nil
}

func (c *cookieCarrier) read(ctx context.Context) (t engine.Tokens) {
	headers := requestHeader(ctx, "cookie")
	if t.Token, t.LastToken = findCookie(headers, c.name); t.Token != "" && c.idleClockName != "" {
		t.IdleClock, t.LastIdleClock = findCookie(headers, c.idleClockName)
	}
	return t
}

// findCookie returns the first and the last copy of a cookie, which may be the same one.
// A missing copy and a tombstone are both "".
func findCookie(headers []string, name string) (first, last string) {
	found := false
	for _, header := range headers {
		for header != "" {
			var pair string
			pair, header, _ = strings.Cut(header, ";")
			rest, ok := strings.CutPrefix(strings.TrimSpace(pair), name)
			if !ok {
				continue
			}
			if value, ok := strings.CutPrefix(strings.TrimSpace(rest), "="); ok {
				if last = tokenIn(value); !found {
					first, found = last, true
				}
			}
		}
	}
	return first, last
}

func tokenIn(value string) string {
	value = strings.TrimSpace(value)
	if len(value) >= 2 && value[0] == '"' && value[len(value)-1] == '"' {
		value = value[1 : len(value)-1]
	}
	if value == tombstone {
		return ""
	}
	return value
}

func (c *cookieCarrier) render(change engine.Change) metadata.MD {
	var lines []string
	if change.Clear {
		for _, name := range []string{c.name, c.idleClockName} {
			if name != "" {
				// Max-Age goes first, since C++ misses it after Secure or HttpOnly.
				lines = append(lines, name+"="+tombstone+c.attributes, name+"=; Max-Age=0"+c.attributes)
			}
		}
	}
	if change.Hold {
		lines = append(lines, c.name+"="+flightmsg.LossMarker+c.attributes)
	}
	if change.Token != "" {
		lines = append(lines, c.name+"="+change.Token+c.attributes)
	}
	if change.IdleClock != "" {
		lines = append(lines, c.idleClockName+"="+change.IdleClock+c.attributes)
	}
	return metadata.MD{"set-cookie": lines}
}

// A headerCarrier is a metadata key. An empty value in a response is a deletion.
type headerCarrier string

func newHeaderCarrier(name string) (carrier, error) {
	if err := checkName("Header", name); err != nil {
		return nil, err
	}
	name = strings.ToLower(name)
	if !flightmsg.IsFreeHeader(name) {
		return nil, fmt.Errorf("middleware: Config.Header is %q, which gRPC or HTTP gives another meaning", name)
	}
	return headerCarrier(name), nil
}

func (h headerCarrier) read(ctx context.Context) (t engine.Tokens) {
	if values := requestHeader(ctx, string(h)); len(values) > 0 {
		t.Token = tokenIn(values[0])
	}
	return t
}

func (h headerCarrier) render(change engine.Change) metadata.MD {
	if change.Hold {
		return metadata.MD{string(h): {flightmsg.LossMarker}}
	}
	return metadata.MD{string(h): {change.Token}}
}

type bearerCarrier struct{}

// read takes the last authorization, since arrow-go's client appends that of
// each login to those before it. A bearer token that cannot be a session's, such
// as a JWT, is left for Config.Bearer to check.
func (bearerCarrier) read(ctx context.Context) (t engine.Tokens) {
	if values := requestHeader(ctx, "authorization"); len(values) > 0 {
		scheme, token, _ := strings.Cut(values[len(values)-1], " ")
		if token = strings.TrimSpace(token); strings.EqualFold(scheme, "Bearer") && engine.IsStatefulToken(token) {
			t.Token = token
		}
	}
	return t
}

// render sends nothing for a deletion: no client knows how to drop a bearer token.
func (bearerCarrier) render(change engine.Change) metadata.MD {
	if change.Token == "" {
		return nil
	}
	return metadata.MD{"authorization": {"Bearer " + change.Token}}
}
