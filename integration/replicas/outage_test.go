package replicas

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/flightsession/flightsession/internal/testkit/testserver"
)

func TestStoreOutage(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, store *testserver.Store) {
		f := newFleet(t, store.URL)
		for _, outage := range []struct {
			name       string
			begin, end func()
			reader     *client
		}{
			{"stopped", store.Kill, store.Start, startSession(t, f.proxy)},
			{"stalled", store.Stall, store.Resume, startSession(t, f.proxy)},
		} {
			reader := outage.reader
			writer, closer, newcomer := reader.copyTo(f.proxy), reader.copyTo(f.proxy), dial(t, f.proxy)

			outage.begin()
			calls := map[string]<-chan error{
				"a read":        inBackground(func() error { return reader.has("app.name", "first") }),
				"a write":       inBackground(func() error { return writer.set("second", "app.name") }),
				"a close":       inBackground(closer.closeSession),
				"a new session": inBackground(func() error { return newcomer.set("first", "app.name") }),
			}
			for what, result := range calls {
				err := <-result
				expectCode(t, what+" with the store "+outage.name, err, codes.Unavailable)
				if err != nil && !strings.Contains(err.Error(), "session store") {
					t.Errorf("%s failed for another reason: %v", what, err)
				}
			}
			outage.end()

			// Each client still has its cookie, and each replica recovers.
			for _, c := range []*client{reader, writer, closer} {
				for _, replica := range f.replicas {
					direct := c.copyTo(replica.Addr)
					testserver.Eventually(t, func() error { return direct.has("app.name", "first") })
				}
			}
			testserver.Eventually(t, func() error { return writer.set("second", "app.name") })
			testserver.Eventually(t, func() error { return reader.has("app.name", "second") })
		}
		for _, replica := range f.replicas {
			if strings.Contains(replica.Log(), store.Password) {
				t.Errorf("a replica logged the password:\n%s", replica.Log())
			}
		}
	})
}

func TestServeNamesAnUnreachableStore(t *testing.T) {
	t.Parallel()
	addr := testserver.FreeAddr(t)
	for _, url := range []string{"redis://:hunter2@" + addr, "postgres://app@" + addr + "/db?password=hunter2"} {
		cmd := testserver.Command(t, binary(t), "serve", "--listen", "127.0.0.1:0", "--store", url)
		start := time.Now()
		output, err := cmd.CombinedOutput()
		if text := string(output); err == nil || !strings.Contains(text, addr) ||
			!strings.Contains(text, "connection refused") || strings.Contains(text, "hunter2") || time.Since(start) > patience {
			t.Errorf("serve ended after %v with %v:\n%s", time.Since(start), err, output)
		}
	}
}
