package flighttest

import (
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
)

// bubbles holds the tests that run on fake time.
var bubbles sync.Map

// raceDetector says that the test was built with -race.
var raceDetector bool

// FakeTime runs f in a synctest bubble. Its servers speak gRPC over in-memory
// pipes, since a socket would keep the clock from moving.
//
// Under the race detector, the bubble runs on one thread, so the test must not
// be parallel. Go gives all of a bubble's timers one context in the detector,
// and crashes if two threads run timers at once. gRPC causes that, since it sets
// timers that are due already. The detector still finds accesses that nothing orders.
func FakeTime(t *testing.T, f func(t *testing.T)) {
	t.Helper()
	if raceDetector {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	}
	synctest.Test(t, func(t *testing.T) {
		bubbles.Store(testing.TB(t), true)
		defer bubbles.Delete(testing.TB(t))
		f(t)
	})
}
