package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/flightsession/flightsession/internal/testkit/sessioncall"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/session"
)

const (
	stormStarts = 5000
	stormRounds = 7
)

type userKey struct{}

// compareStorms times many sessions that start at once, each for a user of its
// own, with caps that they do not reach and with none.
func compareStorms(p *program, s subject) {
	rows := []struct {
		name string
		cfg  session.Config
	}{
		{"uncapped", session.Config{}},
		{"total_cap", session.Config{MaxSessions: 1_000_000}},
		{"both_caps", session.Config{MaxSessions: 1_000_000, MaxPerPrincipal: 100}},
	}
	seconds := make([][]float64, len(rows))
	for round := range stormRounds {
		for n := range rows {
			i := (n + round) % len(rows)
			seconds[i] = append(seconds[i], storm(p, s.store, rows[i].cfg).Seconds())
		}
	}
	fmt.Printf("report %s_storm_uncapped_s %.3f\n", s.name, median(seconds[0]))
	for i := 1; i < len(rows); i++ {
		var ratios []float64
		for round, took := range seconds[i] {
			ratios = append(ratios, took/seconds[0][round])
		}
		name := s.name + "_storm_" + rows[i].name
		fmt.Printf("ratio %s %.2f\n", name, median(ratios))
	}
}

// storm returns how long the starts take. All must succeed.
func storm(p *program, store session.Store, cfg session.Config) time.Duration {
	cfg.Principal = func(ctx context.Context) (string, error) { return ctx.Value(userKey{}).(string), nil }
	cfg.StoreTimeout = time.Minute // so that a slow storm is measured, and not cut short
	intercept := newInterceptor(p, store, cfg)
	var running errgroup.Group
	start := time.Now()
	for i := range stormStarts {
		running.Go(func() error {
			_, err := sessioncall.Start(context.WithValue(context.Background(), userKey{}, strconv.Itoa(i)), intercept, setOptions)
			return err
		})
	}
	testserver.Must(p, running.Wait())
	return time.Since(start)
}
