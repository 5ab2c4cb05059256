package record_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/flightsession/flightsession/internal/record"
	"github.com/flightsession/flightsession/internal/wire"
)

func TestSessionsThatShareASlotStayApart(t *testing.T) {
	var recent record.Recent
	for i := range 10_000 {
		token := strconv.Itoa(i)
		s := record.Session{ID: recent.Digest(token)}
		for s.Changes = range uint64(2) {
			if first, second := recent.Share(&s), recent.Share(&s); *first != s || first != second || first == &s {
				t.Fatalf("%v gave %v at %p, and then %v at %p", s, *first, first, *second, second)
			}
		}
		if want := record.Digest(token); s.ID != want || recent.Digest(token) != want {
			t.Fatalf("the digest of %q is %q, and then %q; want %q", token, s.ID, recent.Digest(token), want)
		}
	}
}

func TestALargeSessionIsNotRemembered(t *testing.T) {
	var recent record.Recent
	s := record.Session{ID: "a", Unknown: strings.Repeat("x", 1<<20)}
	if first, second := recent.Share(&s), recent.Share(&s); first == second {
		t.Error("it was remembered")
	}
}

func TestADecodedSessionOutlastsItsBuffer(t *testing.T) {
	var recent record.Recent
	for _, principal := range []string{"small", "small", "other", strings.Repeat("large", 1<<10)} {
		want := record.Session{ID: record.Digest("a"), Principal: principal}
		buffer := want.Encode(record.Sealed)
		got, err := recent.Decode(wire.Own(buffer))
		if clear(buffer); err != nil || *got != want {
			t.Errorf("got %.20v and %v, want %.20v", got, err, want)
		}
	}
	if _, err := recent.Decode("\xff"); err == nil {
		t.Error("it decoded what is no session")
	}
}
