package replicas

import (
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/flightsession/flightsession/internal/testkit/testserver"
)

func TestClosedTokenIsRefusedEverywhere(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, store *testserver.Store) {
		f := newFleet(t, store.URL, "--mode", "stateless")
		c, bystander := startSession(t, f.proxy), startSession(t, f.proxy)
		older := c.copyTo(f.proxy)
		must(t, c.set("second", "app.other"))
		for _, replica := range f.replicas {
			must(t, older.copyTo(replica.Addr).has("app.name", "first"))
		}

		must(t, c.closeSession())
		expectRefusedEverywhere(t, older, f.replicas...)

		// With no way to tell a closed token from a live one, both wait.
		store.Kill()
		for _, waiting := range []*client{older, bystander} {
			expectCode(t, "a token with the store stopped", waiting.has("app.name", "first"), codes.Unavailable)
		}
		store.Start()
		restarted := f.replicas[0]
		restarted.Kill()
		restarted.Start()
		expectRefusedEverywhere(t, older, restarted)
		testserver.Eventually(t, func() error { return bystander.has("app.name", "first") })
	})
}
