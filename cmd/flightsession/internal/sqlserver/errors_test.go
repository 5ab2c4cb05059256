package sqlserver_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/sqlserver"
	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/session"
)

// SQLite reports a missing directory as it reports a want of file descriptors.
func TestACatalogThatCannotBeOpenedIsTheServersFault(t *testing.T) {
	dir, log := t.TempDir(), ft.Must(os.Create(filepath.Join(t.TempDir(), "log")))
	defer log.Close()
	t.Setenv("TMPDIR", dir)
	c := start(t, sqlserver.Config{Session: session.Config{Logger: slog.New(slog.NewTextHandler(log, nil))}}).client()
	ft.OK(t, os.RemoveAll(dir))
	ft.WantCode(t, failure(c.query(count)), codes.ResourceExhausted, "the server's database failed")
	ft.Equal(t, strings.Contains(string(ft.Must(os.ReadFile(log.Name()))), "file descriptors"), true)
}
