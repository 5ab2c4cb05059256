//go:build interop

package sqltools

import (
	"testing"

	"github.com/flightsession/flightsession/internal/testkit/testserver"
)

// The programs that these tests run make their own assertions.

func TestJDBC(t *testing.T) {
	t.Log(testserver.JDBC(t, "testdata/JdbcChecks.java", serve(t).Addr))
}

func TestADBC(t *testing.T) {
	t.Log(testserver.Output(t, python(t), "testdata/adbc_checks.py", serve(t).Addr))
}
