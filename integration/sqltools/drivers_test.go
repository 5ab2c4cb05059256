//go:build interop

package sqltools

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/flightsession/flightsession/internal/testkit/testserver"
)

// install returns the directory of a peer, once install-peer.sh has put it there.
func install(t *testing.T, peer string) string {
	t.Helper()
	const exitUnavailable = 3
	out, err := exec.CommandContext(t.Context(), "../install-peer.sh", peer).CombinedOutput()
	if exit := (*exec.ExitError)(nil); errors.As(err, &exit) && exit.ExitCode() == exitUnavailable && os.Getenv("CI") != "true" {
		t.Skipf("%s cannot be had: %s", peer, out)
	} else if err != nil {
		t.Fatalf("installing %s: %v\n%s", peer, err, out)
	}
	return filepath.Join("../../.tools", peer)
}

// runAgainstServe runs a program with the address of a new server as its last
// argument. The program makes its own assertions.
func runAgainstServe(t *testing.T, program string, args ...string) {
	t.Helper()
	binary, addr, dir := filepath.Join(install(t, "go"), "flightsession"), testserver.FreeAddr(t), t.TempDir()
	server := testserver.Run(t, addr, func() *exec.Cmd {
		cmd := exec.Command(binary, "serve", "--listen", addr)
		cmd.Env = append(os.Environ(), "TMPDIR="+dir) // A killed server leaves its files behind.
		return cmd
	})
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	out, err := exec.CommandContext(ctx, program, append(args, addr)...).CombinedOutput()
	t.Logf("%s", out)
	if err != nil {
		t.Errorf("%v\n%s", err, server.Log())
	}
}

func TestJDBC(t *testing.T) {
	runAgainstServe(t, "java", "--add-opens=java.base/java.nio=ALL-UNNAMED", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC",
		"-cp", filepath.Join(install(t, "jdbc"), "lib", "*"), "testdata/JdbcChecks.java")
}

func TestADBC(t *testing.T) {
	runAgainstServe(t, filepath.Join(install(t, "python"), "bin", "python"), "testdata/adbc_checks.py")
}
