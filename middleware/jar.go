package middleware

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/internal/fault"
)

// A Jar keeps the cookies of any Flight server for a client, and so its
// session. The zero Jar is empty and ready. It is safe for concurrent use, and
// must not be copied; see [Jar.Clone].
//
// Cookies go only to the host and port that set them, unless [Jar.Share] says
// otherwise. Expires, Max-Age and Secure are honoured; Domain and Path are
// ignored. A jar holds up to 64 cookies and 64 KiB for each of 1,024 servers,
// and no cookie over 32 KiB. Past that it drops the oldest cookie, but never a
// session's: a call whose session cookie does not fit fails.
type Jar struct {
	// SessionCookie is the name of the session's cookie, for a server that
	// uses neither of Arrow's. Set it before use.
	SessionCookie string

	mu    sync.Mutex
	sites map[string]*site // by address; those that share have one site
	clock uint64           // counts calls, to tell older from newer
	reset uint64           // calls up to this one began before a Reset or Load

	// The last lookup, since most jars serve one target.
	lastTarget string
	lastSite   *site
}

const maxSites = 1024

// address returns the host and port of a gRPC target or Flight location.
func address(target string) string {
	if strings.HasPrefix(target, "unix") || strings.HasPrefix(target, "grpc+unix:") {
		if scheme, path, ok := strings.Cut(target, ":"); ok && strings.HasPrefix(path, "/") {
			return strings.TrimPrefix(scheme, "grpc+") + ":/" + strings.TrimLeft(path, "/")
		}
	}
	for _, scheme := range []string{"dns:///", "passthrough:///", "grpc://", "grpc+tcp://", "grpc+tls://"} {
		if rest, ok := strings.CutPrefix(target, scheme); ok {
			target = rest
			break
		}
	}
	return strings.ToLower(strings.TrimSuffix(target, "/"))
}

// siteFor returns target's site, which it makes if needed. j must be locked.
func (j *Jar) siteFor(target string) *site {
	if j.lastSite != nil && j.lastTarget == target {
		return j.lastSite
	}
	addr := address(target)
	s := j.sites[addr]
	if s == nil {
		if s = newSite(); j.makeRoom() {
			j.sites[addr] = s
		} else {
			s.homeless = true
			return s
		}
	}
	j.lastTarget, j.lastSite = target, s
	return s
}

// makeRoom reports whether another site fits, after dropping if need be the
// longest unused one that is idle, unshared and has no session.
func (j *Jar) makeRoom() bool {
	if j.sites == nil {
		j.sites = map[string]*site{}
	}
	if len(j.sites) < maxSites {
		return true
	}
	var victim *site
	var victimAddr string
	for addr, s := range j.sites {
		if !s.shared && !s.hasSession && len(s.turn) == 0 && (victim == nil || s.lastCall < victim.lastCall) {
			victim, victimAddr = s, addr
		}
	}
	if victim == nil {
		return false
	}
	victim.homeless, j.lastSite = true, nil
	delete(j.sites, victimAddr)
	return true
}

func (j *Jar) isSession(name string) bool {
	name = strings.TrimSuffix(name, clockSuffix)
	return name == statefulCookie || name == statelessCookie || name == j.SessionCookie && name != ""
}

// Share makes locations use server's cookies, live and in both directions,
// in place of any of their own. Each is a gRPC target or a Flight location,
// such as "grpc+tcp://data-1:31337". Share only with servers that you trust
// with the session.
func (j *Jar) Share(server string, locations ...string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	s := j.siteFor(server)
	s.shared, s.homeless = true, false
	j.sites[address(server)] = s
	for _, location := range locations {
		j.sites[address(location)] = s
	}
	j.lastSite = nil
}

// Clone returns an independent jar with the same cookies and sharing.
func (j *Jar) Clone() *Jar {
	j.mu.Lock()
	defer j.mu.Unlock()
	clone := &Jar{SessionCookie: j.SessionCookie, clock: j.clock, sites: map[string]*site{}}
	twins := map[*site]*site{}
	for addr, s := range j.sites {
		if twins[s] == nil {
			twin := newSite()
			twin.shared, twin.cookies = s.shared, slices.Clone(s.cookies)
			twin.rebuild(time.Now())
			twins[s] = twin
		}
		clone.sites[addr] = twins[s]
	}
	return clone
}

// Reset forgets every cookie, and ignores those of calls already running. It
// keeps the sharing, and does not close any session on its server.
func (j *Jar) Reset() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.reset = j.clock
	for _, s := range j.sites {
		s.cookies = nil
		s.rebuild(time.Now())
	}
}

// Format prints no cookie.
func (j *Jar) Format(f fmt.State, _ rune) { fmt.Fprint(f, "middleware.Jar{…}") }

// IsSessionLost reports whether err says that the server no longer has the
// caller's session. It knows the answers of this library and of Arrow's C++ and
// Java servers. Not every such answer deletes the cookie, so to start anew, call
// [Jar.Reset] and then set the options again.
func IsSessionLost(err error) bool {
	s, ok := status.FromError(err)
	if !ok || err == nil {
		return false
	}
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && info.GetDomain() == fault.Domain {
			return info.GetReason() == fault.InfoLost
		}
	}
	return (s.Code() == codes.NotFound || s.Code() == codes.InvalidArgument) &&
		strings.Contains(s.Message(), statefulCookie+" cookie")
}
