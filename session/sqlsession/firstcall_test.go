package sqlsession_test

import (
	"cmp"
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/arrow/go/v16/arrow/flight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession"
)

// These tests are about a jar whose first calls each start a session.

// A gate stops the first call of one method ahead of the session middleware.
type gate struct{ arrived, open chan struct{} }

func (c *cluster) gateFirst(method string) gate {
	g := gate{make(chan struct{}), make(chan struct{})}
	first := make(chan struct{}, 1)
	first <- struct{}{}
	wait := func(fullMethod string) {
		if !strings.HasSuffix(fullMethod, method) {
			return
		}
		select {
		case <-first:
			close(g.arrived)
			<-g.open
		default:
		}
	}
	c.cfg.Outer = []flight.ServerMiddleware{{
		Unary: func(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
			wait(info.FullMethod)
			return handler(ctx, req)
		},
		Stream: func(srv any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
			wait(info.FullMethod)
			return handler(srv, stream)
		},
	}}
	return g
}

// stop runs f until its call reaches the gate. resume lets it through, and returns its error.
func (g gate) stop(f func() error) (resume func() error) {
	ended := make(chan error)
	go func() { ended <- f() }()
	<-g.arrived
	return func() error {
		close(g.open)
		return <-ended
	}
}

func (c client) trySet() error {
	_, result := c.TrySet(map[string]any{"name": "x"})
	return result.Err
}

func visit(ctx context.Context) error {
	return session.Update(ctx, func(state *session.State) error {
		state.SetData("visited", session.NewValue(true))
		return nil
	})
}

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
