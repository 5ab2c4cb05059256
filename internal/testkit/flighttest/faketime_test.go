package flighttest_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
)

// On several threads, this crashes the race detector.
func TestTimersThatAreDueAtOnceRunOnFakeTime(t *testing.T) {
	const goroutines, timers = 4, 20_000
	ft.FakeTime(t, func(t *testing.T) {
		var fired atomic.Int64
		var all sync.WaitGroup
		for range goroutines {
			all.Go(func() {
				for range timers {
					<-time.After(0)
					fired.Add(1)
				}
			})
		}
		all.Wait()
		ft.Equal(t, fired.Load(), goroutines*timers)
	})
}
