package replicas

import (
	"testing"
	"time"

	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
	"google.golang.org/grpc/codes"

	"github.com/flightsession/flightsession/internal/testkit/testserver"
)

const endlessQuery = `WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n`

func TestEndStopsAQueryInAnotherProcess(t *testing.T) {
	t.Parallel()
	onEachStore(t, func(t *testing.T, store *testserver.Store) {
		home, busy := serve(t, store.URL), serve(t, store.URL)
		for how, end := range map[string]func(*client){
			"close": func(c *client) { must(t, c.closeSession()) },
			"kill":  func(*client) { killOnlySession(t, store.URL) },
		} {
			c := startSession(t, home.Addr)
			ctx, cancel := c.context()
			defer cancel()
			sql := flightsql.Client{Client: c.copyTo(busy.Addr).Client}
			info, err := sql.Execute(ctx, endlessQuery)
			must(t, err)
			rows, err := sql.Client.DoGet(ctx, info.Endpoint[0].Ticket)
			must(t, err)
			_, err = rows.Recv()
			must(t, err)

			end(c)
			for err == nil {
				time.Sleep(time.Millisecond) // A slow reader leaves the processor to other tests.
				_, err = rows.Recv()
			}
			expectCode(t, "the query after a "+how, err, codes.NotFound)
		}
	})
}
