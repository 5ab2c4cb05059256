package jar

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const (
	maxCookies     = 64
	maxHostBytes   = 64 << 10
	maxCookieBytes = maxHostBytes / 2
)

var errJarFull = status.Errorf(codes.ResourceExhausted,
	"middleware: the session cookie does not fit in the jar, which takes cookies of up to %d KiB from %d servers", maxCookieBytes>>10, maxHosts)

// A host is what a jar holds for one server: its cookies, and what is known of
// the session that they carry. The jar's lock guards all but actionLock.
type host struct {
	// actionLock is full while a SetSessionOptions or CloseSession runs. It is a
	// channel so that a call can stop waiting when its context ends. It is
	// taken before the jar's lock.
	actionLock chan struct{}

	cookies []cookie // oldest first
	outgoing
	sessionRecord

	start sessionStart
	// actionIsFirst means, while an action runs, that it left with no token. Its
	// session may yet displace one that another call has started meanwhile.
	actionIsFirst bool

	latestCall   uint64 // the number of the latest call to this host
	droppedAfter uint64 // calls up to this number belong to a session that the jar has dropped
	outsideTable bool   // the jar has no room for this host, so it can keep no cookie

	shared    bool            // Jar.Share has named it
	locations map[string]bool // the addresses that borrow its cookies
	issuer    string          // the target that set the current token
}

// A sessionStart is how the session that a jar has kept came to be.
type sessionStart struct {
	call   uint64 // the number of the call that started it
	pinned bool   // the server has said that it was for a transaction or the like
}

// outgoing is what a request needs to know of a host's cookies. host.refresh
// derives it, and replaces its maps without ever changing them.
type outgoing struct {
	all, insecure metadata.MD // nil for no cookies; insecure lacks the Secure ones, if there are any
	token         string      // the session's name=value, or ""
	hasSecure     bool        // some cookie is Secure
	secureSession bool        // a cookie of the session is Secure
	hasMarker     bool        // the server has marked the session as lost
	nextExpiry    time.Time   // zero for none
}

func newHost() *host { return &host{actionLock: make(chan struct{}, 1)} }

func (h *host) clone() *host {
	h.dropExpired()
	clone := *h
	clone.actionLock = make(chan struct{}, 1)
	clone.cookies, clone.options, clone.locations = slices.Clone(h.cookies), maps.Clone(h.options), maps.Clone(h.locations)
	clone.listed = maps.Clone(h.listed)
	return &clone
}

func (h *host) lockActions(ctx context.Context) error {
	select {
	case h.actionLock <- struct{}{}:
		return nil
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	}
}

func (h *host) unlockActions()      { <-h.actionLock }
func (h *host) actionRunning() bool { return len(h.actionLock) > 0 }

// isBorrower reports whether a server only borrows the cookies, and so has no
// say in whether the session is alive.
func (h *host) isBorrower(to *destination) bool {
	return (h.locations[to.target] || h.locations[to.name]) && to.target != h.issuer
}

func (h *host) dropExpired() {
	if !h.nextExpiry.IsZero() && !time.Now().Before(h.nextExpiry) {
		h.refresh(time.Now())
	}
}

// refresh must follow any change to the cookies. It deletes those that have
// expired, and notes a loss if that leaves the session without its token.
func (h *host) refresh(now time.Time) {
	var next outgoing
	var all, insecure []string
	for i := range h.cookies {
		c := &h.cookies[i]
		if !c.expires.IsZero() && !now.Before(c.expires) {
			c.pair, c.expires = "", time.Time{}
		}
		if c.pair == "" {
			continue
		}
		if all = append(all, c.pair); !c.secure {
			insecure = append(insecure, c.pair)
		}
		if !c.expires.IsZero() && (next.nextExpiry.IsZero() || c.expires.Before(next.nextExpiry)) {
			next.nextExpiry = c.expires
		}
		if c.isToken() && next.token == "" {
			next.token = c.pair
		}
		next.hasMarker = next.hasMarker || c.isMarker()
		next.secureSession = next.secureSession || c.session && c.secure
	}
	// One entry for each cookie is the only form that both C++ and Java servers read.
	if len(all) > 0 {
		next.all = metadata.MD{"cookie": all}
	}
	if next.hasSecure = len(insecure) < len(all); next.hasSecure && len(insecure) > 0 {
		next.insecure = metadata.MD{"cookie": insecure}
	}
	if next.token == "" && (h.token != "" || next.hasMarker) {
		h.noteLoss(h.token)
	}
	h.outgoing = next
}

// put stores a cookie from a response, unless the jar has something newer. It
// fails only for a session cookie that does not fit.
func (h *host) put(c cookie) (stored bool, err error) {
	if c.session && c.setBy <= h.droppedAfter {
		return false, nil
	}
	if c.pair != "" && (h.outsideTable || len(c.pair) > maxCookieBytes) {
		if c.session {
			return false, errJarFull
		}
		return false, nil
	}
	switch i := slices.IndexFunc(h.cookies, func(old cookie) bool { return old.name == c.name }); {
	case i < 0:
		h.cookies = append(h.cookies, c)
	case c.replaces(h.cookies[i]):
		h.cookies[i] = c
	default:
		return false, nil
	}
	h.trim()
	return true, nil
}

// trim drops deleted cookies and then old ones, until the rest fit.
func (h *host) trim() {
	for {
		size := 0
		for _, c := range h.cookies {
			size += max(len(c.pair), len(c.name))
		}
		if len(h.cookies) <= maxCookies && size <= maxHostBytes {
			return
		}
		victim := slices.IndexFunc(h.cookies, func(c cookie) bool { return !c.session && c.pair == "" })
		if victim < 0 {
			victim = slices.IndexFunc(h.cookies, func(c cookie) bool { return !c.session })
		}
		if victim < 0 {
			return // The few session cookies are each bounded.
		}
		h.cookies = slices.Delete(h.cookies, victim, victim+1)
	}
}

// dropSessionCookies removes the session's cookies, and ignores any that the
// calls so far still bring: each of those calls ran in that session.
func (h *host) dropSessionCookies(latestCall uint64) {
	h.droppedAfter, h.changedAfter = latestCall, latestCall
	h.cookies = slices.DeleteFunc(h.cookies, func(c cookie) bool { return c.session })
	h.refresh(time.Now())
}

// forgetSession leaves the host as if it had never had a session.
func (h *host) forgetSession(latestCall uint64) {
	h.dropSessionCookies(latestCall)
	h.sessionRecord = sessionRecord{changedAfter: latestCall}
}

// hasTokenBesides reports whether a call other than this one has set a token.
func (h *host) hasTokenBesides(call uint64) bool {
	return slices.ContainsFunc(h.cookies, func(c cookie) bool { return c.isToken() && c.setBy != call })
}

// lostDuring reports whether another call has removed the token since this one began.
func (h *host) lostDuring(call uint64) bool {
	return h.token == "" && slices.ContainsFunc(h.cookies, func(c cookie) bool { return c.session && c.setBy != call && c.setAfter >= call })
}
