package main

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// reportParallel shows how the interceptor's rate of reads grows with the
// number of goroutines, when they visit many sessions and when they share one.
// The best that it can do is the number of cores.
func reportParallel() {
	counts := []int{1, 2, 4, 16, 256}
	for _, stateless := range []bool{false, true} {
		for _, sessions := range []int{liveSessions, 1} {
			s := ourSubject(stateless, defaults).populate(sessions, usualOptions)
			var trials []trial
			for _, goroutines := range counts {
				trials = append(trials, s.parallelReads(goroutines))
			}
			costs := interleave(9, time.Nanosecond, trials...) // One run fills a slice.
			name := fmt.Sprintf("parallel-%s-%d-sessions", modeName(stateless), sessions)
			report(name+"-1-goroutine", 1e9/median(costs[0]), "calls/s")
			for i, goroutines := range counts[1:] {
				report(fmt.Sprintf("%s-%d-goroutines", name, goroutines), medianRatio(costs[0], costs[1+i]), "times")
			}
			s.discard()
		}
	}
}

// parallelReads returns a trial in which the goroutines all read for 100 ms. Its
// time is the wall clock's, and so includes making the requests ready.
func (s *subject) parallelReads(goroutines int) trial {
	visitors := make([]trial, goroutines)
	for i := range visitors {
		visitors[i] = s.visits(s.read, uint64(i))
	}
	return func() (int, time.Duration) {
		var total atomic.Int64
		var running sync.WaitGroup
		start := time.Now()
		for _, visit := range visitors {
			running.Go(func() {
				for time.Since(start) < 100*time.Millisecond {
					operations, _ := visit()
					total.Add(int64(operations))
				}
			})
		}
		running.Wait()
		return int(total.Load()), time.Since(start)
	}
}
