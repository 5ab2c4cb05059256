package session_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/middleware"
	"github.com/flightsession/flightsession/session"
)

func reveal(keys []session.Key) (lines []string) {
	for _, key := range keys {
		lines = append(lines, key.Reveal())
	}
	return lines
}

func TestKeyFiles(t *testing.T) {
	a, b := base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{0xfb}, 32)), session.NewKey().Reveal()
	utf16 := "\xff\xfe" + strings.Join(strings.Split(a+"\r\n"+b, ""), "\x00") + "\x00"
	urlSafe := strings.NewReplacer("+", "-", "/", "_", "=", "").Replace(a)
	for _, text := range []string{a + "\n" + b, "\ufeff# new first\r\n\r\n  " + a + " # current\r\n" + b + "\r\n", a + "\r" + b, utf16, urlSafe + "\n" + b} {
		path := filepath.Join(t.TempDir(), "keys")
		ft.OK(t, os.WriteFile(path, []byte(text), 0o600))
		ft.Equal(t, reveal(ft.Must(session.ReadKeyFile(path))), []string{a, b})
	}
	for text, want := range map[string]string{
		"": "no key", "# nothing\n": "no key", a + "\n\n" + b[:20]: "line 3 holds 15 bytes",
		a + " " + b: "line 1 is not one", strings.Repeat("ab", 32): "48 bytes", strings.Repeat("\n", 2<<20): "1 MiB",
	} {
		_, err := session.ParseKeys([]byte(text))
		ft.WantError(t, err, want)
		ft.Equal(t, strings.Contains(err.Error(), b[:20]), false)
	}
	_, err := session.ReadKeyFile(filepath.Join(t.TempDir(), "absent"))
	ft.Equal(t, errors.Is(err, os.ErrNotExist), true)
}

// Each step of a rotation reaches the replicas one at a time, so a session must
// survive moving back and forth between any two neighbouring steps.
func TestRollingKeyRotationLosesNoSession(t *testing.T) {
	ft.FakeTime(t, func(t *testing.T) {
		old, next := session.NewKey(), session.NewKey()
		jar := new(middleware.Jar)
		var steps []ft.Client
		for _, keys := range [][]session.Key{{old}, {old, next}, {next, old}, {next}} {
			s := ft.Start(t, ft.Config{Stateless: true, Keys: keys, Session: session.Config{IdleTimeout: time.Hour}})
			steps = append(steps, s.Dial(jar.Client()))
		}
		count := int64(0)
		for _, step := range []int{0, 1, 0, 1, 2, 1, 2, 3, 2, 3} {
			time.Sleep(50 * time.Minute)
			if count > 0 {
				ft.Equal[any](t, steps[step].Options()["n"], count)
				time.Sleep(50 * time.Minute) // Only the clock that the read set keeps it alive.
			}
			count++
			steps[step].Set("n", count)
		}
		ft.WantCode(t, steps[0].Do(nil).Err, codes.NotFound, "key that this server lacks")
	})
}

func TestTokensCrossReplicasWhoseClocksDiffer(t *testing.T) {
	cfg := ft.Config{Stateless: true, Keys: []session.Key{session.NewKey()}}
	// Every bubble's clock starts at the same instant.
	var cookie string
	ft.FakeTime(t, func(t *testing.T) {
		time.Sleep(10 * time.Minute)
		cookie = ft.Start(t, cfg).Dial().Set("a", "from the future").Cookie()
	})
	ft.FakeTime(t, func(t *testing.T) {
		c := ft.Start(t, cfg).Dial()
		ft.Equal(t, c.With("cookie", cookie).Options()["a"], "from the future")
		cookie = c.With("cookie", cookie).Set("a", "from the past").Cookie()
	})
	ft.FakeTime(t, func(t *testing.T) {
		time.Sleep(10*time.Minute + 2*time.Hour) // The slow clock took none of its idle time.
		ft.Equal(t, ft.Start(t, cfg).Dial().With("cookie", cookie).Options()["a"], "from the past")
	})
}
