package sqlsession_test

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/arrow/go/v16/arrow/flight"
	"google.golang.org/grpc/codes"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/session/sqlsession"
)

// These tests are about a jar whose first calls each start a session.

func (c client) trySet() error {
	_, result := c.TrySet(map[string]any{"name": "x"})
	return result.Err
}

func visit(ctx context.Context) error { return ft.Put(ctx, "name", "visited") }

func wantDisplaced(t *testing.T, err error) {
	t.Helper()
	ft.WantCode(t, err, codes.Aborted, "each started a session")
}

func TestAJarFailsTheFirstCallWhoseTransactionItCannotKeep(t *testing.T) {
	bothModesOnSQLite(t, func(t *testing.T, c *cluster) {
		s := c.start(&sqlsession.Pool{StartSessions: true}).newcomer()
		begin := s.paused(func(ctx context.Context) error { return failure(s.pool.Exec(ctx, s.statement("BEGIN"))) })
		pinsNothing := s.paused(visit)
		s.run("CREATE TEMP TABLE a (n INT)")
		wantDisplaced(t, begin())
		ft.OK(t, pinsNothing())
		s.want("SELECT count(*) FROM a", "0")
	})
}

// Arrow's ExecuteUpdate reads one message, and so never sees the trailers.
func TestADisplacedBeginFailsAtItsFirstMessageAndIsCancelled(t *testing.T) {
	bothModesOnSQLite(t, func(t *testing.T, c *cluster) {
		g := c.gateFirst("DoAction")
		s := c.start(&sqlsession.Pool{StartSessions: true}).newcomer()
		var cancelled atomic.Bool
		beginner := s.Handling(func(stream ft.Stream) error {
			err := cmp.Or(failure(s.pool.Exec(stream.Context(), s.statement("BEGIN"))), stream.Send(nil))
			<-stream.Context().Done()
			cancelled.Store(true)
			return err
		})
		begin := g.stop(func() error {
			return failure(ft.Must(beginner.DoAction(beginner.Ctx, &flight.Action{Type: "begin"})).Recv())
		})
		s.run("CREATE TEMP TABLE a (n INT)")
		wantDisplaced(t, begin())
		ft.Eventually(t, "the handler is cancelled", cancelled.Load)
	})
}

func TestADisplacedBeginFailsWhenItIsPlanned(t *testing.T) {
	bothModesOnSQLite(t, func(t *testing.T, c *cluster) {
		g := c.gateFirst("GetFlightInfo")
		s := c.start(&sqlsession.Pool{StartSessions: true}).newcomer()
		plan := g.stop(func() error { return failure(s.plan("BEGIN")) })
		s.Set("name", "x")
		wantDisplaced(t, plan())
	})
}

func TestAFirstSetDoesNotDisplaceATransaction(t *testing.T) {
	bothModesOnSQLite(t, func(t *testing.T, c *cluster) {
		g := c.gateFirst("DoAction")
		s := c.start(&sqlsession.Pool{StartSessions: true}).newcomer()
		begin := s.paused(func(ctx context.Context) error { return failure(s.pool.Exec(ctx, s.statement("BEGIN"))) })
		set := g.stop(s.trySet)
		ft.OK(t, begin())
		wantDisplaced(t, set())
		ft.OK(t, s.trySet())
		s.run("INSERT INTO t VALUES (1)")
		ft.Equal(t, c.stored(), "")
		s.run("COMMIT")
		ft.Equal(t, c.stored(), "1")
	})
}

func TestNoTransactionBeginsInASessionThatAFirstSetWillDisplace(t *testing.T) {
	bothModesOnSQLite(t, func(t *testing.T, c *cluster) {
		g := c.gateFirst("DoAction")
		s := c.start(&sqlsession.Pool{}).newcomer()
		first := s.paused(visit)
		set := g.stop(s.trySet)
		ft.OK(t, first())
		var begin sync.WaitGroup
		begin.Go(func() { s.run("BEGIN") })
		time.Sleep(100 * time.Millisecond) // It would have run by now, if it did not wait.
		ft.OK(t, set())
		begin.Wait()
		s.run("INSERT INTO t VALUES (1)")
		ft.Equal(t, c.stored(), "")
	})
}
