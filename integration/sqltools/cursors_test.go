//go:build interop

package sqltools

import (
	"testing"

	"github.com/flightsession/flightsession/internal/testkit/testserver"
)

// The programs of this test use their cursors carelessly, and make their own assertions.
func TestCursors(t *testing.T) {
	onBothServers(t, func(t *testing.T, engine string, start func(*testing.T, ...string) *testserver.Process) {
		for group, flags := range map[string][]string{
			"plain":     nil,
			"impatient": {"--transaction-timeout", "2s"},
			"full":      {"--max-connections", "1"},
		} {
			for _, client := range []string{"cookies", "defaults"} {
				t.Run(group+" ADBC "+client, func(t *testing.T) {
					t.Log(testserver.Output(t, python(t), "testdata/adbc_cursor_checks.py", start(t, flags...).Addr, engine, group, client))
				})
			}
			t.Run(group+" JDBC", func(t *testing.T) { // It always keeps cookies.
				testserver.JDBC(t, "testdata/JdbcCursorChecks.java", start(t, flags...).Addr, engine, group)
			})
		}
	})
}
