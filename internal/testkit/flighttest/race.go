//go:build race

package flighttest

func init() { raceDetector = true }
