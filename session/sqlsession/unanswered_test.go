package sqlsession_test

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow/go/v16/arrow/flight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/middleware"
	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession"
)

// These tests are about a BEGIN whose session's cookie does not come back.

func wantUnanswered(t *testing.T, err error) {
	t.Helper()
	ft.WantCode(t, err, codes.FailedPrecondition, "Send ROLLBACK", "no session cookie came")
}

func TestWithNoJarAWriteAfterBeginIsRefusedUntilARollback(t *testing.T) {
	bothModesOnSQLite(t, func(t *testing.T, c *cluster) {
		r := c.start(&sqlsession.Pool{StartSessions: true})
		s := r.jarless()
		s.run("BEGIN IMMEDIATE")
		wantUnanswered(t, s.exec("INSERT INTO t VALUES (1)"))
		ft.WantCode(t, failure(s.plan("INSERT INTO t VALUES (1) RETURNING n")), codes.FailedPrecondition)
		s.want("SELECT count(*) FROM t", "0")
		s.run("ROLLBACK", "INSERT INTO t VALUES (2)", "BEGIN")
		r.jarless().run("INSERT INTO t VALUES (3)")
		ft.Equal(t, c.stored(), "2 3")
	})
}

func TestWithNoJarNoKindOfCommitOrWriteFollowsABegin(t *testing.T) {
	t.Parallel()
	c := newCluster(t, newPostgres(t), ft.Config{})
	ft.Must(c.admin.Exec("CREATE FUNCTION add_row() RETURNS int LANGUAGE sql AS 'INSERT INTO t VALUES (2) RETURNING n'"))
	s := c.start(&sqlsession.Pool{StartSessions: true}).jarless()
	s.run("BEGIN; INSERT INTO t VALUES (1)")
	for _, text := range []string{"COMMIT", "END", "COMMIT; BEGIN", "SELECT add_row()", "INSERT INTO t VALUES (3); COMMIT; BEGIN"} {
		wantUnanswered(t, s.exec(text))
		wantUnanswered(t, failure(s.plan(text)))
	}
	s.run("ROLLBACK")
	ft.Equal(t, c.stored(), "")
}

func TestAnUnansweredBeginOutlastsItsSession(t *testing.T) {
	t.Parallel()
	expiry := session.Config{UnclaimedTimeout: time.Second, CheckInterval: 100 * time.Millisecond}
	r := newCluster(t, newSQLite(t), ft.Config{Session: expiry}).start(&sqlsession.Pool{StartSessions: true})
	s := r.jarless()
	s.run("BEGIN")
	ft.Eventually(t, "the session's connection is closed", func() bool { return r.pool.DB.Stats().OpenConnections == 0 })
	wantUnanswered(t, s.exec("INSERT INTO t VALUES (1)"))
	s.run("ROLLBACK", "INSERT INTO t VALUES (2)")
	s.want("SELECT n FROM t", "2")
}

func TestAnotherClientsCookieAnswersOnlyItsOwnBegin(t *testing.T) {
	bothModesOnSQLite(t, func(t *testing.T, c *cluster) {
		s := c.start(&sqlsession.Pool{StartSessions: true}).jarless()
		var others []client
		for i := range 20 { // These share the network connection, as they would behind a proxy.
			if i == 10 {
				s.run("BEGIN")
			}
			other := s
			begun := other.Do(func(ctx context.Context) error { return failure(s.pool.Exec(ctx, s.statement("BEGIN"))) })
			cookie, _, _ := strings.Cut(begun.Cookie(), ";")
			other.Client = other.With("cookie", cookie)
			others = append(others, other)
		}
		for _, other := range others {
			other.run("COMMIT")
		}
		wantUnanswered(t, s.exec("INSERT INTO t VALUES (1)"))
	})
}

func TestAFirstCallCanRunItsOwnTransaction(t *testing.T) {
	bothModesOnSQLite(t, func(t *testing.T, c *cluster) {
		s := c.start(&sqlsession.Pool{StartSessions: true}).jarless()
		ft.OK(t, s.Do(func(ctx context.Context) error {
			for _, text := range []string{"BEGIN", "INSERT INTO t VALUES (1)", "COMMIT"} {
				if _, err := s.pool.Exec(ctx, s.statement(text)); err != nil {
					return err
				}
			}
			return nil
		}).Err)
		s.run("INSERT INTO t VALUES (2)")
		ft.Equal(t, c.stored(), "1 2")
	})
}

func TestWithNoJarARollbackSentAsAQueryEndsTheRefusals(t *testing.T) {
	t.Parallel()
	for _, start := range []middleware.Start{middleware.StartOnWrite, middleware.StartOnUnary} {
		c := newCluster(t, newSQLite(t), ft.Config{})
		c.cfg.SQL.Transport.Start = start
		s := c.start(&sqlsession.Pool{StartSessions: true}).jarless()
		s.run("BEGIN")
		wantUnanswered(t, failure(s.plan("COMMIT")))
		ft.Must(ft.Must(s.plan("ROLLBACK"))(s))
		s.run("INSERT INTO t VALUES (1)")
		ft.Equal(t, c.stored(), "1")
	}
}

func TestAnUnansweredBeginEndsWithItsSessionForAClientThatKeepsCookies(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"before the expiry", "after the expiry"} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			expiry := session.Config{UnclaimedTimeout: time.Second, CheckInterval: 100 * time.Millisecond}
			c := newCluster(t, newSQLite(t), ft.Config{Session: expiry})
			s := c.start(&sqlsession.Pool{StartSessions: true}).newcomer()
			s.run("BEGIN IMMEDIATE")
			s.jar.Reset()
			awaitExpiry := func() {
				ft.Eventually(t, "the transaction has ended", func() bool { return failure(c.admin.Exec("DELETE FROM t")) == nil })
			}
			if when == "after the expiry" {
				awaitExpiry()
			}
			s.Set("name", "x")
			s.want("SELECT 1", "1")
			ft.OK(t, s.End().Err)
			awaitExpiry()
			ft.Eventually(t, "a write with no session runs", func() bool { return s.exec("INSERT INTO t VALUES (1)") == nil })
		})
	}
}

func TestAnUnansweredBeginIsFoundBehindAnInterceptorThatReplacesThePeer(t *testing.T) {
	t.Parallel()
	c := newCluster(t, newSQLite(t), ft.Config{})
	c.cfg.Outer = []flight.ServerMiddleware{{Unary: func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		return handler(peer.NewContext(ctx, &peer.Peer{Addr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1}}), req)
	}}}
	s := c.start(&sqlsession.Pool{StartSessions: true}).jarless()
	s.run("BEGIN")
	wantUnanswered(t, s.exec("INSERT INTO t VALUES (1)"))
}
