//go:build interop

package sqltools

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/flightsession/flightsession/internal/testkit/testserver"
)

// runAgainstAdopt is runAgainstServe for examples/adopt, whose sessions are named by its own tokens.
func runAgainstAdopt(t *testing.T, program string, args ...string) {
	t.Helper()
	addr, dir := testserver.FreeAddr(t), t.TempDir()
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", dir, "../../examples/adopt").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	server := testserver.Run(t, addr, func() *exec.Cmd {
		cmd := exec.Command(filepath.Join(dir, "adopt"), "-listen", addr)
		cmd.Env = append(os.Environ(), "TMPDIR="+dir, "TOKENS=ann=first ann=second")
		return cmd
	})
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	if out, err := exec.CommandContext(ctx, program, append(args, addr)...).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s\n%s", err, out, server.Log())
	}
}

func TestJDBCWithASessionKey(t *testing.T) {
	runAgainstAdopt(t, "java", "--add-opens=java.base/java.nio=ALL-UNNAMED", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC",
		"-cp", filepath.Join(install(t, "jdbc"), "lib", "*"), "testdata/JdbcKeyChecks.java")
}

func TestADBCWithASessionKey(t *testing.T) {
	runAgainstAdopt(t, filepath.Join(install(t, "python"), "bin", "python"), "testdata/adbc_key_checks.py")
}
