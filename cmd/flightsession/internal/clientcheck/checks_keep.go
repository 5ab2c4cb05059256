package clientcheck

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// The checks in this file are about cookies that a client must keep.

// stickyCookie is the name of a load balancer's cookie.
const stickyCookie = "node"

// stick returns the Set-Cookie line of a load balancer's cookie, as HAProxy writes it.
func stick(c cookie) string { return c.String() + "; path=/" }

// expectKept sends a reply, and fails unless the next call carries these cookies.
func (t *trial) expectKept(r reply, want ...cookie) error {
	if err := t.send(r); err != nil {
		return err
	}
	return t.expectSent(want...)
}

func sessionCookie(t *trial) error {
	session := newCookie(statefulCookie)
	return t.expectKept(everywhere(session.String()), session)
}

func everyCall(t *trial) error {
	session, err := t.start()
	if err != nil {
		return err
	}
	for _, c := range t.available(get, query, update, set, closeSession) {
		o, err := t.do(c)
		if err != nil {
			return err
		}
		for _, seen := range o.calls {
			if err := seen.cookies.expect(session); err != nil {
				return during(fmt.Sprintf("in the %s call of the %s command", seen.method, c), err)
			}
			if seen.command == closeSession {
				break
			}
		}
	}
	return nil
}

func headersOnly(t *trial) error {
	session := newCookie(statefulCookie)
	return t.expectKept(reply{headers: []string{session.String()}}, session)
}

func trailersOnly(t *trial) error {
	session := newCookie(statelessCookie)
	return t.expectKept(reply{trailers: []string{session.String()}}, session)
}

func changingToken(t *trial) error {
	var old []cookie
	for range 3 {
		token := newCookie(statelessCookie)
		if err := t.send(everywhere(token.String())); err != nil {
			return err
		}
		sent, err := t.nextCookies()
		if err != nil {
			return err
		}
		if err := sent.expect(token); err != nil {
			return t.afterCarrier(err)
		}
		for _, c := range old {
			if sent.has(c) {
				return fmt.Errorf("the client sent an old value of the cookie %s beside the new one", c.name)
			}
		}
		old = append(old, token)
	}
	return nil
}

func longToken(t *trial) error {
	const size, padding = 3800, "=="
	token := newCookie(statelessCookie)
	token.value = (token.value + strings.Repeat("a+/Z", size/4))[:size-len(padding)] + padding
	return t.expectKept(everywhere(token.String()), token)
}

func balancerCookie(t *trial) error {
	// A balancer adds its cookie to the headers of the first response, and to no other.
	session, sticky := newCookie(statelessCookie), newCookie(stickyCookie)
	first := everywhere(session.String())
	first.headers = []string{session.String(), stick(sticky)}
	if err := t.expectKept(first, session, sticky); err != nil {
		return err
	}
	return during("when only the session's cookie came again", t.expectKept(everywhere(newCookie(statelessCookie).String()), sticky))
}

func lastingCookie(t *trial) error {
	tomorrow := time.Now().Add(24 * time.Hour).UTC().Format(http.TimeFormat)
	for i, attribute := range []string{"Max-Age=86400", "Expires=" + tomorrow} {
		sticky := newCookie(fmt.Sprint(stickyCookie, i))
		r := reply{headers: []string{sticky.String() + "; " + attribute + "; Path=/; HttpOnly"}}
		if err := t.expectKept(r, sticky); err != nil {
			return during("with "+attribute, err)
		}
	}
	return nil
}

func cookieOnError(t *trial) error {
	session := newCookie(statefulCookie)
	r := everywhere(session.String())
	r.err = status.Error(codes.Aborted, "this call fails on purpose")
	return t.expectKept(r, session)
}
