package main

import (
	"fmt"
	"time"
)

// reportScale shows how a call's cost and a session's memory grow with the
// number of sessions. A stateless server holds nothing that could grow.
func reportScale() {
	for _, sessions := range []int{10_000, 100_000, 1_000_000} {
		s := ourSubject(false).populate(sessions)
		costs := interleave(7, 100*time.Millisecond, s.visits(s.read), s.visits(s.write))
		name := fmt.Sprintf("stateful-%d-sessions-%d-options", sessions, usualOptions)
		report(name+"-read", median(costs[0]), "ns")
		report(name+"-write", median(costs[1]), "ns")
		report(name+"-heap", s.heapBytesPerEntry, "B")
		s.discard()
	}
}
