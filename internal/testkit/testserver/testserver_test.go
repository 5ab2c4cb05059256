package testserver

import (
	"fmt"
	"strings"
	"testing"
)

type verdict struct {
	TB
	text string
}

func (v *verdict) Fatalf(format string, args ...any) {
	v.text = "fail: " + fmt.Sprintf(format, args...)
}
func (v *verdict) Skipf(format string, args ...any) { v.text = "skip: " + fmt.Sprintf(format, args...) }

func TestMissingProgramFailsOnlyInCI(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	for ci, want := range map[string]string{"": "skip: ", "true": "fail: "} {
		t.Setenv("CI", ci)
		v := &verdict{TB: t}
		Find(v, "redis-server", "redis-server")
		if !strings.HasPrefix(v.text, want) || v.text == want {
			t.Errorf("with CI=%q, got %q, want %q and a reason", ci, v.text, want)
		}
	}
}
