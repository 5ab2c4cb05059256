package replicas

import (
	"fmt"
	"path/filepath"
	"testing"

	"google.golang.org/grpc/codes"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
)

// Each release must be able to serve beside this build.
const releaseWithoutPool, releaseWithPool = "22fbfbf", "255061f"

func releasedBinary(t *testing.T, releasedCommit string) string {
	t.Helper()
	return buildOnce(t, releasedCommit, func() string {
		dir := t.TempDir()
		archive := filepath.Join(dir, "source.tar")
		if err := testserver.Command(t, "git", "-C", "../..", "archive", "-o", archive, releasedCommit).Run(); err != nil {
			testserver.Unavailable(t, fmt.Sprintf("git does not have commit %s (%v)", releasedCommit, err))
		}
		testserver.Output(t, "tar", "-x", "-f", archive, "-C", dir)
		return dir
	})
}

func TestTheReleasedBuildServesBesideThisOne(t *testing.T) {
	t.Run("redis", func(t *testing.T) { serveBeside(t, testserver.Redis(t).URL) })
	t.Run("postgres", func(t *testing.T) { serveBeside(t, testserver.Postgres(t).URL) })
	t.Run("stateless", func(t *testing.T) { serveBeside(t, testserver.Redis(t).URL, "--mode", "stateless") })
}

func serveBeside(t *testing.T, storeURL string, flags ...string) {
	flags = append(flags, "--key-file", keyFile(t))
	released, current := serveWith(t, releasedBinary(t, releaseWithoutPool), t.TempDir(), storeURL, flags...).Addr, serve(t, storeURL, flags...).Addr
	archive := []string{"101"}

	for _, order := range [][2]string{{released, current}, {current, released}} {
		here := dial(t, order[0])
		must(t, here.set("archive", "catalog"))
		there := here.copyTo(order[1])
		ft.Equal(t, ft.Must(there.query(firstID)), archive)

		// A ticket and a handle of one build work on the other.
		ft.Equal(t, ft.Must(there.fetch(here.sql().Execute(t.Context(), firstID))), archive)
		mover := here.sql()
		prepared := ft.Must(mover.Prepare(t.Context(), firstID))
		mover.Client = there.Client
		ft.Equal(t, ft.Must(there.fetch(prepared.Execute(t.Context()))), archive)

		// The builds disagree on which call runs a write with RETURNING, so neither takes the other's ticket.
		_, err := there.fetch(here.sql().Execute(t.Context(), "UPDATE orders SET item = item RETURNING id"))
		expectCode(t, "the ticket of a write", err, codes.InvalidArgument)

		must(t, there.set("second", "app.name"))
		back := there.copyTo(order[0])
		must(t, back.has("app.name", "second"))
		must(t, there.closeSession())
		expectCode(t, "a session that the other build closed", back.has("app.name", "second"), codes.NotFound)
	}

	// The released build keeps a pin that it does not understand, so a transaction stays refused elsewhere.
	owner := startSession(t, current)
	must(t, owner.exec("BEGIN; DELETE FROM orders"))
	visitor := owner.copyTo(released)
	must(t, visitor.set("second", "app.name"))
	expectCode(t, "COMMIT on another replica", visitor.copyTo(serve(t, storeURL, flags...).Addr).exec("COMMIT"), codes.FailedPrecondition)
	owner = visitor.copyTo(current)
	ft.Equal(t, ft.Must(owner.query("SELECT count(*) FROM orders")), []string{"0"})
	must(t, owner.exec("ROLLBACK"))

	// Through one proxy, the two take turns with each call.
	c := dial(t, testserver.HAProxy(t, released, current).Addr)
	for _, catalog := range []string{"archive", "sales", "archive", "sales"} {
		must(t, c.set(catalog, "catalog"))
		ft.Equal(t, ft.Must(c.query(firstID)), map[string][]string{"archive": archive, "sales": {"1"}}[catalog])
	}
}
