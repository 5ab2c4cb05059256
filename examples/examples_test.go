package examples_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
)

func TestTheClientKeepsASessionWithTheServer(t *testing.T) {
	if _, err := exec.LookPath("go"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("the go command is missing")
	}
	dir := t.TempDir()
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", dir, "./server", "./client", "./byhand").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	addr := testserver.FreeAddr(t)
	server := testserver.Run(t, addr, func() *exec.Cmd { return exec.Command(filepath.Join(dir, "server"), "-listen", addr) })
	for range 2 { // Each run has a session of its own.
		out, err := exec.Command(filepath.Join(dir, "client"), "-server", addr).CombinedOutput()
		ft.Equal(t, string(out), "updates in this session: 1\nupdates in this session: 2\nupdates in this session: 3\nsession: CLOSED\n")
		ft.OK(t, err)
	}
	ft.Eventually(t, "six updates in the client's catalog", func() bool { return strings.Count(server.Log(), `in catalog "sales"`) == 6 })

	byHand := string(ft.Must(exec.Command(filepath.Join(dir, "byhand"), "-server", addr).CombinedOutput()))
	for _, want := range []string{"< archive, error: <nil>", "< CLOSED, error: <nil>", "NotFound", "set again\n  > cookie: arrow_flight_session_id=lost\n  < set-cookie"} {
		if !strings.Contains(byHand, want) {
			t.Errorf("no %q in:\n%s", want, byHand)
		}
	}

	longLived := exec.CommandContext(t.Context(), filepath.Join(dir, "client"), "-server", addr, "-updates", "10000", "-pause", "20ms")
	ft.OK(t, longLived.Start())
	t.Cleanup(func() { _ = longLived.Wait() }) // The test's end kills it.
	for range 2 {
		before := strings.Count(server.Log(), `in catalog "sales"`)
		ft.Eventually(t, "the long-lived client runs updates", func() bool { return strings.Count(server.Log(), `in catalog "sales"`) > before })
		ft.Equal(t, strings.Contains(server.Log(), `in catalog ""`), false)
		server.Kill()
		server.Start()
	}
}
