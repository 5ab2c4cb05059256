package session_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/middleware"
	"github.com/flightsession/flightsession/session"
)

func TestASessionEndsBetweenOneAndAQuarterIdleTimeouts(t *testing.T) {
	ft.BothModesOnFakeTime(t, func(t *testing.T, cfg ft.Config) {
		s := ft.Start(t, cfg)
		// The last use falls on either side of the moment that a use is written down.
		for _, lastUse := range []time.Duration{0, time.Minute, 20 * time.Minute, 21 * time.Minute, 119 * time.Minute} {
			alive, gone := s.Client(), s.Client()
			alive.Set("catalog", "archive")
			gone.Set("catalog", "archive")
			time.Sleep(lastUse)
			ft.OK(t, errors.Join(alive.Do(nil).Err, gone.Do(nil).Err))
			time.Sleep(2 * time.Hour)
			ft.Equal(t, alive.Options()["catalog"], "archive")
			time.Sleep(30 * time.Minute)
			ft.Equal(t, middleware.IsSessionLost(gone.Do(nil).Err), true)
			ft.Equal(t, gone.Options(), map[string]any{})
		}
	})
}

func TestLifetimeEndsABusySessionAndItsCalls(t *testing.T) {
	ft.BothModesOnFakeTime(t, func(t *testing.T, cfg ft.Config) {
		cfg.Session.CheckInterval = time.Minute
		c := ft.Start(t, cfg).Client()
		c.Set("a", "x")
		stream := c.Open(untilCancelled)
		for hour := range 23 {
			time.Sleep(time.Hour)
			c.Set("a", int64(hour))
		}
		time.Sleep(time.Hour)
		ft.WantCode(t, c.Do(nil).Err, codes.NotFound)
		ft.WantCode(t, ft.Drain(stream).Err, codes.NotFound)
	})
}

// untilCancelled reports success, as Arrow's handlers do when their source stops.
func untilCancelled(s ft.Stream) error {
	err := s.Send(nil)
	<-s.Context().Done()
	return err
}

func TestLimitsCanBeTurnedOff(t *testing.T) {
	ft.BothModesOnFakeTime(t, func(t *testing.T, cfg ft.Config) {
		cfg.Session = session.Config{IdleTimeout: -1, Lifetime: -1}
		c := ft.Start(t, cfg).Client()
		c.Set("a", "x")
		time.Sleep(10 * 365 * 24 * time.Hour)
		ft.Equal(t, c.Options()["a"], "x")
	})
}

func TestARunningCallIsUse(t *testing.T) {
	ft.BothModesOnFakeTime(t, func(t *testing.T, cfg ft.Config) {
		cfg.Session.IdleTimeout = time.Minute
		s := ft.Start(t, cfg)
		slow := func(s ft.Stream) error { defer time.Sleep(10 * time.Minute); return s.Send(nil) }
		// The second client never takes another cookie, like one that ignores trailers.
		withJar := s.Client()
		withJar.Set("a", "x")
		for _, c := range []ft.Client{withJar, {}} {
			if c.Client == nil {
				c = s.Dial().With("cookie", s.Dial().Set("a", "x").Cookie())
			}
			stream := c.Open(slow)
			time.Sleep(5 * time.Minute)
			ft.Equal(t, c.Options()["a"], "x")
			ft.OK(t, ft.Drain(stream).Err)
			time.Sleep(time.Minute)
			ft.Equal(t, c.Options()["a"], "x")
			time.Sleep(75 * time.Second)
			ft.WantCode(t, c.Do(nil).Err, codes.NotFound)
		}
	})
}

func TestAClockServesOnlyItsOwnSession(t *testing.T) {
	ft.FakeTime(t, func(t *testing.T) {
		s := ft.Start(t, ft.Config{Stateless: true})
		c := s.Dial()
		own, other := c.Set("a", "x").Cookie(), c.Set("a", "x").Cookie()
		time.Sleep(2 * time.Hour)
		r := c.With("cookie", own).Do(nil)
		clock := r.Cookie()
		ft.Equal(t, r.Header["set-cookie"], []string{clock})
		ft.Equal(t, strings.HasPrefix(clock, s.Cookie+"_seen=") && len(clock) < 160, true)
		time.Sleep(2 * time.Hour)
		ft.OK(t, c.With("cookie", own, "cookie", clock).Do(nil).Err)
		ft.WantCode(t, c.With("cookie", other, "cookie", clock).Do(nil).Err, codes.NotFound, "idle")
		ft.WantCode(t, c.With("cookie", s.Cookie+"="+r.Token()).Do(nil).Err, codes.NotFound)
	})
}

func TestAnUnclaimedSessionEndsEarlyOnlyIfAsked(t *testing.T) {
	for _, timeout := range []time.Duration{0, time.Minute} {
		ft.FakeTime(t, func(t *testing.T) {
			s := ft.Start(t, ft.Config{Session: session.Config{UnclaimedTimeout: timeout}})
			slow := s.Client()
			ft.OK(t, slow.Do(func(ctx context.Context) error { defer time.Sleep(5 * time.Minute); return ft.Put(ctx, "a", "x") }).Err)
			s.Dial().Set("a", "x")
			time.Sleep(time.Minute)
			ft.Equal(t, slow.Options()["a"], "x")
			time.Sleep(time.Hour)
			ft.Equal(t, slow.Options()["a"], "x")
			ft.Equal(t, ft.Must(s.Manager.Count(t.Context())), map[bool]int{true: 2, false: 1}[timeout == 0])
		})
	}
}

func TestExpiryIsReportedOnce(t *testing.T) {
	ft.FakeTime(t, func(t *testing.T) {
		s := ft.Start(t, ft.Config{Session: session.Config{IdleTimeout: time.Minute, Lifetime: 100 * time.Second}})
		idle, busy := s.Client(), s.Client()
		ft.OK(t, idle.Do(ft.Using(new(ledger).resource("r"))).Err)
		busy.Set("a", "x")
		time.Sleep(50 * time.Second)
		busy.Set("a", "y")
		time.Sleep(time.Hour)
		ft.Equal(t, s.Events(session.EventEnded), []session.Reason{session.ReasonIdle, session.ReasonLifetime})
	})
}
