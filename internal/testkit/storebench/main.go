// Storebench measures what the session interceptor adds to a read from Redis
// and from PostgreSQL, each a server of its own on loopback.
//
// It alternates calls through the interceptor with bare reads of the same
// records through the same client, and prints the median round of each as
// "report NAME VALUE". No gRPC transport is involved. It then measures what
// caps add when thousands of sessions start at once on Redis.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/flightsession/flightsession/internal/testkit/sessioncall"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/middleware"
	"github.com/flightsession/flightsession/session"
)

const (
	sessions = 1000
	options  = 8
	callers  = 32
	rounds   = 15
)

func main() {
	round := flag.Duration("round", 400*time.Millisecond, "length of each of the 15 rounds of each measurement")
	flag.Parse()
	log.SetFlags(0)
	var p program
	defer p.cleanUp()
	for _, open := range []func(*program) subject{openRedis, openPostgres} {
		compare(&p, open(&p), *round)
		p.cleanUp()
	}
	compareStorms(&p, openRedis(&p))
}

// A read fetches session number i.
type read func(i int) error

func compare(p *program, s subject, round time.Duration) {
	through := fill(p, s.store)
	reads := [2]read{through, s.bare()}
	var rates [2][]float64
	var ratios []float64
	for n := range rounds + 1 {
		var rate [2]float64
		for _, which := range []int{n % 2, 1 - n%2} { // Neither always goes first.
			rate[which] = measure(p, reads[which], round)
		}
		if n > 0 { // The first round warms up.
			rates[0], rates[1] = append(rates[0], rate[0]), append(rates[1], rate[1])
			ratios = append(ratios, rate[0]/rate[1])
		}
	}
	fmt.Printf("report %s_session_calls_per_s %.0f\n", s.name, median(rates[0]))
	fmt.Printf("report %s_bare_reads_per_s %.0f\n", s.name, median(rates[1]))
	fmt.Printf("report %s_session_to_bare_ratio %.3f\n", s.name, median(ratios))
}

func newInterceptor(p *program, store session.Store, cfg session.Config) grpc.UnaryServerInterceptor {
	manager, err := session.NewStateful(store, cfg)
	testserver.Must(p, err)
	p.Cleanup(func() { _ = manager.Shutdown(context.Background()) })
	interceptors, err := middleware.Server(manager, middleware.Config{})
	testserver.Must(p, err)
	return interceptors.Unary
}

func setOptions(s *session.State) error {
	for n := range options {
		s.SetOption(fmt.Sprint("option_", n), session.NewValue("a value of some length"))
	}
	return nil
}

// fill starts the sessions, and returns a read through the interceptor.
func fill(p *program, store session.Store) read {
	intercept := newInterceptor(p, store, session.Config{})
	calls := make([]context.Context, sessions)
	for i := range calls {
		var err error
		calls[i], err = sessioncall.Start(context.Background(), intercept, setOptions)
		testserver.Must(p, err)
	}
	return func(i int) error {
		state, err := sessioncall.Get(calls[i], intercept)
		if err == nil && state.Option("option_0").Text() == "" {
			err = errors.New("a call did not get its session")
		}
		return err
	}
}

// measure returns reads a second.
func measure(p *program, r read, round time.Duration) float64 {
	var count atomic.Int64
	var stop atomic.Bool
	var running errgroup.Group
	start := time.Now()
	time.AfterFunc(round, func() { stop.Store(true) })
	for range callers {
		running.Go(func() error {
			for !stop.Load() {
				if err := r(int(count.Add(1) % sessions)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	testserver.Must(p, running.Wait())
	return float64(count.Load()) / time.Since(start).Seconds()
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// A program is the testserver.TB of a process that is not a test.
type program struct{ cleanUps []func() }

func (*program) Helper()                            {}
func (p *program) Cleanup(f func())                 { p.cleanUps = append(p.cleanUps, f) }
func (p *program) Skipf(format string, args ...any) { p.Fatalf(format, args...) }

func (p *program) Fatalf(format string, args ...any) {
	log.Printf("storebench: "+format, args...)
	p.cleanUp()
	os.Exit(1)
}

func (p *program) cleanUp() {
	for _, f := range slices.Backward(p.cleanUps) {
		f()
	}
	p.cleanUps = nil
}
