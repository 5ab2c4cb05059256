package replicas

import (
	"database/sql"
	"fmt"
	"testing"

	_ "github.com/apache/arrow/go/v16/arrow/flight/flightsql/driver"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
)

func TestATransactionIsRefusedAfterARestartUntilItIsRolledBack(t *testing.T) {
	t.Parallel()
	replica := serve(t, testserver.Redis(t).URL)
	c := dial(t, replica.Addr)
	must(t, c.exec("BEGIN"))
	must(t, c.exec("UPDATE orders SET amount = amount - 10 WHERE id = 1"))
	replica.Kill()
	replica.Start()
	c = c.copyTo(replica.Addr) // Its old connection would first report the crash.
	for _, sql := range []string{"UPDATE orders SET amount = amount + 10 WHERE id = 2", "COMMIT", "COMMIT"} {
		ft.WantCode(t, c.exec(sql), codes.FailedPrecondition, "transaction is lost")
	}
	must(t, c.exec("ROLLBACK"))
	ft.Equal(t, ft.Must(c.query("SELECT amount FROM orders WHERE id <= 2")), []string{"120.5", "64"})
}

func TestRoundRobinKeepsNoRowOfATransactionThatWasRolledBack(t *testing.T) {
	t.Parallel()
	f := newFleet(t, testserver.Redis(t).URL)
	c := dial(t, f.proxy)
	must(t, c.exec("BEGIN"))
	ft.WantCode(t, c.exec("INSERT INTO orders (id) VALUES (99)"), codes.FailedPrecondition, "affinity")
	must(t, c.exec("ROLLBACK"))
	for range f.replicas {
		ft.Equal(t, ft.Must(c.query("SELECT max(id) FROM orders")), []string{"12"})
	}
}

// Arrow 16 ignores the handle that carries its parameters, and sends them in a call of their own.
func TestArrow16NeverRunsWithStaleParameters(t *testing.T) {
	t.Parallel()
	keys := keyFile(t)
	addrs := []string{serve(t, "memory", "--key-file", keys).Addr, serve(t, "memory", "--key-file", keys).Addr}
	// The last proxy makes some pairs of calls meet on one replica, and parts others.
	for _, backends := range [][]string{addrs[:1], addrs, {addrs[0], addrs[0], addrs[1]}} {
		db := ft.Must(sql.Open("flightsql", "flightsql://"+testserver.HAProxy(t, backends...).Addr+"?timeout=1m"))
		defer db.Close()
		statement := ft.Must(db.Prepare("SELECT id FROM orders WHERE id = ?"))
		for id := 2; id <= 4; id++ {
			var got int
			if err := statement.QueryRow(id).Scan(&got); err != nil && len(backends) > 1 {
				t.Logf("%d backends, id %d: %v", len(backends), id, err)
			} else if got != id {
				t.Errorf("%d backends: id = %d gave row %d, and %v", len(backends), id, got, err)
			}
		}
	}
}

func TestSixHundredIdleSessionsFitIn1024Files(t *testing.T) {
	t.Parallel()
	addr := testserver.FreeAddr(t)
	replica := testserver.Serve(t, addr, "sh", "-c", `ulimit -n 1024 && exec "$0" serve --listen "$1"`, binary(t), addr)
	clients := make([]*client, 600)
	for round := range 2 {
		var group errgroup.Group
		group.SetLimit(16)
		for i := range clients {
			catalog, want := []string{"sales", "archive"}[i%2], []string{"[1]", "[101]"}[i%2]
			if round == 0 {
				clients[i] = dial(t, replica.Addr)
				must(t, clients[i].set(catalog, "catalog"))
			}
			group.Go(func() error {
				got, err := clients[i].query(firstID)
				if err == nil && fmt.Sprint(got) != want {
					err = fmt.Errorf("a session on %s read %v", catalog, got)
				}
				return err
			})
		}
		must(t, group.Wait())
	}
}

func TestSIGTERMEndsCleanlyDuringASearchForALaterRow(t *testing.T) {
	t.Parallel()
	replica := serve(t, "memory")
	c := startSession(t, replica.Addr)
	ctx, cancel := c.context()
	defer cancel()
	info := ft.Must(c.sql().Execute(ctx, endlessQuery+" WHERE i <= 1025"))
	rows := ft.Must(c.DoGet(ctx, info.Endpoint[0].Ticket))
	ft.Must(rows.Recv())
	ft.Equal(t, replica.Terminate(), 0)
}
