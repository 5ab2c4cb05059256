package main

import (
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc/metadata"
)

// A cookieWatch sees on the wire whether the stock Go jar has dropped a cookie,
// which it now and then does whatever the server does. That, and no other
// failure, earns a cell another attempt.
//
// The jar's fault is narrow: an action succeeds and changes the session's
// cookie, and the client's next call still has the old one. The methods do
// nothing on a nil watch.
type cookieWatch struct {
	mu        sync.Mutex
	hasJar    bool   // the client has its cookies turned on
	changed   bool   // the last call was such an action
	oldCookie string // what that action carried
	dropped   bool
}

// cookieWatches has, for each address that a client may dial, the watches of the
// taps behind it. Each tap has its own, since another client's call between an
// action and the next call would hide a drop.
type cookieWatches map[string][]*cookieWatch

func (all cookieWatches) sawDrop() bool {
	for _, watches := range all {
		if slices.ContainsFunc(watches, (*cookieWatch).sawDrop) {
			return true
		}
	}
	return false
}

// connected starts the watch anew, for a client with an empty jar or with none.
func (w *cookieWatch) connected(hasJar bool) {
	if w != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.hasJar, w.changed, w.dropped = hasJar, false, false
	}
}

func (w *cookieWatch) sawRequest(request metadata.MD) {
	if w != nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.dropped = w.dropped || w.changed && sessionCookie(request) == w.oldCookie
		w.changed = false
	}
}

// sawSuccess takes the headers and trailers of a call that succeeded.
func (w *cookieWatch) sawSuccess(method string, request, response metadata.MD) {
	if w == nil || path.Base(method) != "DoAction" {
		return
	}
	old := sessionCookie(request)
	current := old
	for _, line := range response["set-cookie"] {
		if c, err := http.ParseSetCookie(line); err == nil && isSessionCookie(c.Name) {
			current = c.Value // A deletion has none.
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.changed, w.oldCookie = w.hasJar && current != old, old
}

func (w *cookieWatch) sawDrop() bool {
	if w == nil {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.dropped
}

func isSessionCookie(name string) bool {
	return name == "arrow_flight_session_id" || name == "arrow_flight_session"
}

// sessionCookie returns the value of a request's session cookie, or "".
func sessionCookie(request metadata.MD) string {
	for pair := range strings.SplitSeq(strings.Join(request["cookie"], ";"), ";") {
		if name, value, _ := strings.Cut(strings.TrimSpace(pair), "="); isSessionCookie(name) {
			return value
		}
	}
	return ""
}
