package sqlserver_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/sqlserver"
	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/session"
)

// searchAfter is a query that finds that many rows, and then searches for ever.
func searchAfter(rows int) string { return upTo(-1) + fmt.Sprint("SELECT i FROM n WHERE i <= ", rows) }

// withAndWithoutState runs f with a session whose connection holds nothing, and
// with ones whose queries must share a connection.
func withAndWithoutState(t *testing.T, f func(*testing.T, server, client)) {
	for name, sql := range map[string]string{"clean": "USE sales", "temp": "CREATE TEMP TABLE mine (x)", "transaction": "BEGIN"} {
		t.Run(name, func(t *testing.T) {
			s := start(t, sqlserver.Config{})
			c := s.client().within(t, time.Minute)
			ft.OK(t, c.exec(sql))
			f(t, s, c)
		})
	}
}

func TestADeadlineStopsAQueryAndNoOther(t *testing.T) {
	withAndWithoutState(t, func(t *testing.T, _ server, c client) {
		finish := c.halfRead()
		for _, found := range []int{0, 1, 5000} {
			ft.WantCode(t, failure(c.within(t, 150*time.Millisecond).query(searchAfter(found))), codes.DeadlineExceeded)
			c.want(t, count, "12")
		}
		ft.Equal(t, ft.Must(finish()), 40000)
	})
}

func TestAKillStopsAQueryThatSearchesForALaterRow(t *testing.T) {
	t.Parallel()
	s := start(t, sqlserver.Config{})
	c := s.client().within(t, time.Minute)
	ft.OK(t, c.exec("BEGIN; DELETE FROM orders"))
	reader := ft.Must(c.sql.DoGet(c.Ctx, ft.Must(c.sql.Execute(c.Ctx, searchAfter(1025))).Endpoint[0].Ticket))
	defer reader.Release()
	ft.Equal(t, reader.Next(), true)
	page, _ := ft.Must2(s.Sessions.List(c.Ctx, session.Query{}))
	ft.Must(s.Sessions.Kill(c.Ctx, page[0].ID))
	ft.Equal(t, reader.Next(), false)
	ft.WantError(t, reader.Err(), "operator")
	ft.Equal(t, ft.Must(s.dial().sql.ExecuteUpdate(c.Ctx, "UPDATE orders SET amount = 0")), 12)
}

func TestShutdownStopsAQueryThatSearchesForALaterRow(t *testing.T) {
	t.Parallel()
	s := start(t, sqlserver.Config{})
	c := s.client().within(t, time.Minute)
	c.Set("catalog", "archive")
	reader := ft.Must(c.sql.DoGet(c.Ctx, ft.Must(c.sql.Execute(c.Ctx, searchAfter(1025))).Endpoint[0].Ticket))
	defer reader.Release()
	ft.OK(t, s.Shutdown(0))
	for reader.Next() {
	}
	ft.WantCode(t, reader.Err(), codes.Unavailable)
}

func TestAHalfReadResultDoesNotHideLaterWrites(t *testing.T) {
	s := start(t, sqlserver.Config{})
	c := s.client()
	c.Set("catalog", "sales")
	ctx, cancel := context.WithCancel(c.Ctx)
	defer cancel()
	reader := ft.Must(c.sql.DoGet(ctx, ft.Must(c.sql.Execute(c.Ctx, upTo(40000)+"SELECT id, zeroblob(1000) FROM orders CROSS JOIN n")).Endpoint[0].Ticket))
	defer reader.Release()
	ft.OK(t, s.dial().exec("DELETE FROM orders WHERE id = 1"))
	c.want(t, count, "11")
	ft.OK(t, c.exec("DELETE FROM orders"))
}

func TestARollbackFailsAHalfReadResultOfItsWrites(t *testing.T) {
	c := start(t, sqlserver.Config{}).client()
	for _, end := range []string{"ROLLBACK", "COMMIT"} {
		ft.OK(t, c.exec("BEGIN;"+upTo(40000)+"INSERT INTO orders (item) SELECT 'x' FROM n"))
		reader := ft.Must(c.sql.DoGet(c.Ctx, ft.Must(c.sql.Execute(c.Ctx, "SELECT zeroblob(1500) FROM orders")).Endpoint[0].Ticket))
		defer reader.Release()
		ft.OK(t, c.exec(end))
		var rows int64
		for reader.Next() {
			rows += reader.Record().NumRows()
		}
		if end == "ROLLBACK" {
			ft.WantError(t, reader.Err(), "rolled back")
		} else {
			ft.OK(t, reader.Err())
			ft.Equal(t, rows, 40012)
		}
	}
}
