package record

import (
	"cmp"
	"hash/maphash"
	"strings"
	"sync/atomic"

	"github.com/flightsession/flightsession/internal/wire"
)

// These bound what a Recent keeps alive. Once far more sessions are in use than it
// has slots, each call allocates its own copy.
const (
	recentSlots   = 1024
	maxRecentSize = 4096
)

var recentSeed = maphash.MakeSeed()

// A Recent remembers one state of each of some sessions. A session's calls come in quick
// succession and mostly read the same state, so only the first need allocate it. No one
// may change what it returns. It is safe for concurrent use, and its zero value is empty.
type Recent struct {
	slots [recentSlots]atomic.Pointer[Session]
}

func (r *Recent) slot(key string) *atomic.Pointer[Session] {
	return &r.slots[maphash.String(recentSeed, key)%recentSlots]
}

func (r *Recent) slotOf(s *Session) *atomic.Pointer[Session] {
	return r.slot(cmp.Or(s.ID, s.Principal))
}

// Keep remembers s, which no one may change afterwards.
func (r *Recent) Keep(s *Session) {
	if s.Size(Stored) <= maxRecentSize {
		r.slotOf(s).Store(s)
	}
}

// find returns the remembered state that equals s, or nil.
func (r *Recent) find(s *Session) *Session {
	if known := r.slotOf(s).Load(); known != nil && *known == *s {
		return known
	}
	return nil
}

// Share returns a state that equals s. It does not keep s itself.
func (r *Recent) Share(s *Session) *Session {
	if known := r.find(s); known != nil {
		return known
	}
	own := *s
	r.Keep(&own)
	return &own
}

// Decode returns the state in encoded, and keeps none of encoded's memory.
func (r *Recent) Decode(encoded string) (*Session, error) {
	var lent Session
	if err := lent.Decode(encoded); err != nil {
		return nil, err
	}
	if known := r.find(&lent); known != nil {
		return known, nil
	}
	own := new(Session)
	_ = own.Decode(strings.Clone(encoded)) // It has decoded once already.
	r.Keep(own)
	return own, nil
}

// Digest is the function [Digest], with no allocation if the result is a remembered session's id.
func (r *Recent) Digest(text string) string {
	id := digest(text)
	if known := r.slot(wire.Own(id[:])).Load(); known != nil && known.ID == string(id[:]) {
		return known.ID
	}
	return string(id[:])
}
