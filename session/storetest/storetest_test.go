package storetest_test

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/storetest"
)

// flaws maps each way to break a flawedStore to the start of the line that must
// report it, and a part of that line's reason.
var flaws = map[string][2]string{
	"absent is not an error":      {"Load returns what was saved", `Load of "absent" returned <nil>`},
	"rounds expiry to seconds":    {"Load returns what was saved", "has Expires"},
	"cuts data at a NUL":          {"Load returns what was saved", "has Data"},
	"keeps 32 bits of a revision": {"Load returns what was saved", "has Rev"},
	"keeps the caller's data":     {"Data is copied", "has Data"},
	"returns its own data":        {"Data is copied", "has Data"},
	"overwrites blindly":          {"Save compares revisions", "returned <nil>"},
	"creates over a record":       {"Save compares revisions", "Save after revision 0 of a record at 5"},
	"resends writes":              {"Save compares revisions", "another revision, want <nil>"},
	"keeps the first owner":       {"Save compares revisions", "has Owner"},
	"compares, then swaps":        {"one concurrent Save wins", "8 of 8 writes"},
	"never deletes":               {"Delete removes one record", `Load of "k" returned <nil>`},
	"deletes by prefix":           {"Delete removes one record", `Load of "k.2"`},
	"fails to delete nothing":     {"Delete removes one record", `Delete of "k" returned`},
	"never expires":               {"an expired record is absent", `Load of "loaded"`},
	"expires only for Load":       {"an expired record is absent", "Save after the revision of an expired record"},
	"keeps the first timer":       {"Save replaces the expiry", `Load of "later"`},
	"failure means absent":        {"an ended context gives no false answer", "Load of a stored record"},
	"failure means conflict":      {"an ended context gives no false answer", "Save of a new record"},
	"hangs":                       {"an ended context gives no false answer", "did not return"},
	"lists markers":               {"List gives an owner's records", `"marker"`},
	"lists by owner's prefix":     {"List gives an owner's records", `"aa1"`},
	"ignores the limit":           {"List pages through every record once", "70 keys for a limit of 1"},
	"ignores the cursor":          {"List pages through every record once", "does not end"},
	"pages by offset":             {"List keeps its place during writes", "gave"},
	"lists expired records":       {"List omits expired records", `"gone"`},
	"counts markers":              {"Count follows the owned records", "is 4, want 3"},
	"caps without comparing":      {"SaveWithin compares revisions", "an update of an absent record"},
	"admits one too many":         {"SaveWithin keeps the total cap", "one more returned <nil>"},
	"caps updates":                {"SaveWithin keeps the total cap", "an update in a full store"},
	"stores what it refuses":      {"SaveWithin keeps the total cap", `Load of "k3"`},
	"caps only new keys":          {"SaveWithin keeps the owner's cap", "a move to a full owner"},
	"counts, then swaps":          {"caps hold for concurrent writes", "admitted 16"},
	"counts expired records":      {"expired records take no room", "a record after others expired"},
	"skips absent keys":           {"LoadBatch answers each key as Load does", `0 answers for "expired"`},
	"answers twice":               {"LoadBatch answers each key as Load does", "2 answers"},
	"answers after it returns":    {"LoadBatch answers each key as Load does", "0 answers"},
	"answers for the next key":    {"LoadBatch answers each key as Load does", `LoadBatch of "expired" returned <nil>`},
	"batches lose the owner":      {"LoadBatch answers each key as Load does", "has Owner"},
	"a failed batch is absent":    {"LoadBatch gives no false answer when its context has ended", "a stored record"},
}

func TestBrokenStoresFail(t *testing.T) {
	for flaw, want := range flaws {
		t.Run(flaw, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				err := storetest.TestStore(t.Context(), newFlawedStore(t, flaw))
				if err == nil {
					t.Fatal("the store passed")
				}
				for line := range strings.Lines(err.Error()) {
					if strings.HasPrefix(line, want[0]+": ") && strings.Contains(line, want[1]) {
						return
					}
				}
				t.Errorf("want a line with %q, got:\n%v", want, err)
			})
		})
	}
}

func TestMemoryStorePasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if err := storetest.TestStore(t.Context(), session.NewMemoryStore()); err != nil {
			t.Error(err)
		}
	})
}

func TestSoundStorePassesAndIsLeftAsItWas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newFlawedStore(t, "")
		store.records["earlier"] = entry{Record: session.Record{Rev: 1, Owner: "someone"}}
		if err := storetest.TestStore(t.Context(), store); err != nil {
			t.Error(err)
		}
		if keys := slices.Collect(maps.Keys(store.records)); !slices.Equal(keys, []string{"earlier"}) {
			t.Errorf("the store is left with %q", keys)
		}
	})
}

func TestCapabilitiesAreOptional(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		plain := struct{ session.Store }{newFlawedStore(t, "lists markers")}
		if err := storetest.TestStore(t.Context(), plain); err != nil {
			t.Error(err)
		}
	})
}

func TestNothingCheckedIsNotAPass(t *testing.T) {
	if storetest.TestStore(t.Context(), nil) == nil {
		t.Error("a nil store passed")
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if storetest.TestStore(ended, newFlawedStore(t, "")) == nil {
		t.Error("a store passed with an ended context")
	}
}

// A flawedStore is correct but for its flaw.
type flawedStore struct {
	flaw     string
	testDone <-chan struct{}

	mu      sync.Mutex
	records map[string]entry
}

type entry struct {
	session.Record
	timer time.Time
}

func newFlawedStore(t *testing.T, flaw string) *flawedStore {
	return &flawedStore{flaw: flaw, testDone: t.Context().Done(), records: make(map[string]entry)}
}

// live returns the record at key, even an expired one if the flaw is blind.
func (s *flawedStore) live(key, blind string) (entry, bool) {
	e, ok := s.records[key]
	if ok && (e.timer.IsZero() || time.Now().Before(e.timer) || s.flaw == blind || s.flaw == "never expires") {
		return e, true
	}
	return entry{}, false
}

// gapIf lets every other writer run.
func (s *flawedStore) gapIf(flaw string) {
	if s.flaw == flaw {
		s.mu.Unlock()
		time.Sleep(time.Millisecond)
		s.mu.Lock()
	}
}

func (s *flawedStore) Load(ctx context.Context, key string) (session.Record, error) {
	if ctx.Err() != nil && s.flaw == "hangs" {
		<-s.testDone
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	e, ok := s.live(key, "never expires")
	if !ok && s.flaw != "absent is not an error" || ctx.Err() != nil && s.flaw == "failure means absent" {
		return session.Record{}, session.ErrNoRecord
	}
	if s.flaw != "returns its own data" {
		e.Data = bytes.Clone(e.Data)
	}
	return e.Record, nil
}

func (s *flawedStore) LoadBatch(ctx context.Context, keys []string, answer func(string, session.Record, error)) {
	for i, key := range keys {
		r, err := s.Load(ctx, key)
		switch {
		case s.flaw == "skips absent keys" && err != nil:
			continue
		case s.flaw == "answers after it returns":
			time.AfterFunc(time.Millisecond, func() { answer(key, r, err) })
			continue
		case s.flaw == "answers twice":
			answer(key, r, err)
		case s.flaw == "answers for the next key":
			r, err = s.Load(ctx, keys[(i+1)%len(keys)])
		case s.flaw == "batches lose the owner":
			r.Owner = ""
		case s.flaw == "a failed batch is absent" && ctx.Err() != nil:
			r, err = session.Record{}, session.ErrNoRecord
		}
		answer(key, r, err)
	}
}

func (s *flawedStore) Save(ctx context.Context, key string, r session.Record, prevRev uint64) error {
	if s.flaw == "resends writes" {
		_ = s.SaveWithin(ctx, key, r, prevRev, 0, 0)
	}
	return s.SaveWithin(ctx, key, r, prevRev, 0, 0)
}

func (s *flawedStore) SaveWithin(ctx context.Context, key string, r session.Record, prevRev uint64, total, perOwner int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, _ := s.live(key, "expires only for Load")
	blind := s.flaw == "overwrites blindly" ||
		s.flaw == "creates over a record" && prevRev == 0 ||
		s.flaw == "caps without comparing" && total > 0
	if old.Rev != prevRev && !blind || ctx.Err() != nil && s.flaw == "failure means conflict" {
		return session.ErrConflict
	}
	s.gapIf("compares, then swaps")
	refusal := s.refusal(old, r, total, perOwner)
	if total > 0 {
		s.gapIf("counts, then swaps")
	}
	if refusal == nil || s.flaw == "stores what it refuses" {
		s.records[key] = s.entry(old, r)
	}
	return refusal
}

func (s *flawedStore) refusal(old entry, r session.Record, total, perOwner int) error {
	switch {
	case s.flaw == "caps updates":
		old = entry{}
	case s.flaw == "caps only new keys" && old.Rev != 0:
		return nil
	case s.flaw == "admits one too many" && total > 0:
		total++
	}
	switch {
	case r.Owner == "" || r.Owner == old.Owner:
		return nil
	case total > 0 && old.Owner == "" && s.count("") >= total:
		return session.ErrTotalCap
	case perOwner > 0 && s.count(r.Owner) >= perOwner:
		return session.ErrOwnerCap
	}
	return nil
}

func (s *flawedStore) entry(old entry, r session.Record) entry {
	e := entry{r, r.Expires}
	e.Data = bytes.Clone(r.Data)
	switch {
	case s.flaw == "keeps the caller's data":
		e.Data = r.Data
	case s.flaw == "cuts data at a NUL":
		e.Data, _, _ = bytes.Cut(e.Data, []byte{0})
	case s.flaw == "rounds expiry to seconds":
		e.Expires = r.Expires.Round(time.Second)
	case s.flaw == "keeps 32 bits of a revision":
		e.Rev = uint64(uint32(r.Rev))
	case s.flaw == "keeps the first owner" && old.Rev != 0:
		e.Owner = old.Owner
	case s.flaw == "keeps the first timer" && old.Rev != 0:
		e.timer = old.timer
	}
	return e
}

func (s *flawedStore) Delete(_ context.Context, key string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.records[key]; !ok && s.flaw == "fails to delete nothing" {
		return session.ErrNoRecord
	}
	if s.flaw != "never deletes" {
		maps.DeleteFunc(s.records, func(k string, _ entry) bool {
			return k == key || s.flaw == "deletes by prefix" && strings.HasPrefix(k, key)
		})
	}
	return nil
}

func (s *flawedStore) Count(context.Context) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.count(""), nil
}

func (s *flawedStore) count(owner string) int {
	return len(s.owned(owner, "counts expired records", "counts markers"))
}

// owned returns sorted keys. Its last arguments are the flaws that add expired
// records and markers.
func (s *flawedStore) owned(owner, withExpired, withMarkers string) (keys []string) {
	for key := range s.records {
		e, ok := s.live(key, withExpired)
		matches := owner == "" || e.Owner == owner || s.flaw == "lists by owner's prefix" && strings.HasPrefix(e.Owner, owner)
		if ok && matches && (e.Owner != "" || s.flaw == withMarkers) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

func (s *flawedStore) List(_ context.Context, owner, cursor string, limit int) ([]string, string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	keys := s.owned(owner, "lists expired records", "lists markers")
	start, _ := slices.BinarySearch(keys, cursor)
	switch s.flaw {
	case "ignores the limit":
		limit = len(keys)
	case "ignores the cursor":
		start = 0
	case "pages by offset":
		start, _ = strconv.Atoi(cursor)
	}
	end := start + limit
	switch {
	case end >= len(keys):
		return keys[min(start, len(keys)):], "", nil
	case s.flaw == "pages by offset":
		return keys[start:end], strconv.Itoa(end), nil
	}
	return keys[start:end], keys[end], nil
}
