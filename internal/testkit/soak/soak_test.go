package main

import (
	"io"
	"testing"
	"time"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
)

func TestAShortRunReleasesEverything(t *testing.T) {
	samples, err := soak(io.Discard, 8, time.Second, 300*time.Millisecond)
	ft.OK(t, err)
	ft.Equal(t, len(samples), sampleCount)
}

func TestOnlyLastingGrowthFails(t *testing.T) {
	verdict := func(at func(i int) sample) error {
		var samples []sample
		for i := range sampleCount {
			samples = append(samples, at(i))
		}
		return judge(io.Discard, samples)
	}
	ft.OK(t, verdict(func(i int) sample { return sample{100 * min(i, 10), 1000} }))
	ft.OK(t, verdict(func(i int) sample { return sample{1000, 1000 + 5000*(i/(sampleCount-1))} }))
	ft.WantError(t, verdict(func(i int) sample { return sample{1000 + 5*i, 1000} }), "heap bytes grew")
	ft.WantError(t, verdict(func(i int) sample { return sample{1000, 1000 + 5*i} }), "goroutines grew")
}
