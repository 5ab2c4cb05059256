package replicas

import (
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/flightsession/flightsession/internal/testkit/testserver"
)

func TestCapHoldsAcrossReplicas(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, store *testserver.Store) {
		f := newFleet(t, store.URL, "--max-sessions", "10")
		results := make(map[*client]<-chan error)
		for range 30 {
			c := dial(t, f.proxy)
			results[c] = inBackground(func() error { return c.set("first", "app.name") })
		}
		var admitted []*client
		for c, result := range results {
			if err := <-result; err == nil {
				admitted = append(admitted, c)
			} else {
				expectCode(t, "a session beyond the cap", err, codes.ResourceExhausted)
			}
		}
		if stored := listSessions(t, store.URL); len(admitted) != 10 || len(stored) != 10 {
			t.Fatalf("%d sessions were admitted and %d are stored, want 10", len(admitted), len(stored))
		}

		must(t, admitted[0].set("second", "app.name"))
		must(t, admitted[0].closeSession())
		startSession(t, f.proxy)
		expectCode(t, "a second session in one free place", dial(t, f.proxy).set("first", "app.name"), codes.ResourceExhausted)
	})
}
