//go:build interop

package sqltools

import (
	"path/filepath"
	"testing"

	"github.com/flightsession/flightsession/internal/testkit/testserver"
)

// serve starts "flightsession serve", and returns its address. The programs that
// the tests run against it make their own assertions.
func serve(t *testing.T) string {
	t.Helper()
	addr := testserver.FreeAddr(t)
	server := testserver.Serve(t, addr, filepath.Join(testserver.Peer(t, "go"), "flightsession"), "serve", "--listen", addr)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the server printed:\n%s", server.Log())
		}
	})
	return addr
}

func TestJDBC(t *testing.T) {
	t.Log(testserver.JDBC(t, "testdata/JdbcChecks.java", serve(t)))
}

func TestADBC(t *testing.T) {
	t.Log(testserver.Output(t, filepath.Join(testserver.Peer(t, "python"), "bin", "python"), "testdata/adbc_checks.py", serve(t)))
}
