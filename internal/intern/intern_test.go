package intern_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/flightsession/flightsession/internal/intern"
	"github.com/flightsession/flightsession/internal/wire"
)

func TestValuesThatShareASlotStayApart(t *testing.T) {
	var table intern.Table[string]
	for i := range 10_000 {
		text := strconv.Itoa(i)
		if first, second := table.Share(text, 1), table.Share(text, 1); *first != text || first != second {
			t.Fatalf("%q gave %q at %p, and then %q at %p", text, *first, first, *second, second)
		}
	}
}

func TestALargeValueIsNotKept(t *testing.T) {
	var table intern.Table[string]
	if first, second := table.Share("x", 1<<20), table.Share("x", 1<<20); first == second {
		t.Error("the table kept it")
	}
}

func TestACloneOutlastsItsBuffer(t *testing.T) {
	var table intern.Table[string]
	for _, want := range []string{"small", "small", strings.Repeat("large", 1<<10)} {
		buffer := []byte(want)
		got := intern.Clone(&table, wire.Own(buffer))
		if clear(buffer); got != want {
			t.Errorf("got %.10q, want %.10q", got, want)
		}
	}
}
