package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/flightsession/flightsession/session"
)

func reportScale() {
	for _, size := range []struct {
		stateless         bool
		sessions, options int
	}{
		{false, 10_000, 8}, {false, 100_000, 8}, {false, 1_000_000, 8}, {false, 100_000, 80},
		{true, 100_000, 8}, {true, 100_000, 80}, // A stateless server holds nothing that could grow.
	} {
		s := ourSubject(size.stateless, defaults).populate(size.sessions, size.options)
		costs := interleave(7, 100*time.Millisecond, s.visits(s.read, 1), s.visits(s.write, 1))
		name := fmt.Sprintf("%s-%d-sessions-%d-options", modeName(size.stateless), size.sessions, size.options)
		report(name+"-read", median(costs[0]), "ns")
		report(name+"-write", median(costs[1]), "ns")
		if size.stateless {
			report(name+"-cookie", float64(len(s.cookies[0])), "B")
		} else {
			report(name+"-heap", s.heapBytesPerEntry, "B")
		}
		s.discard()
	}
}

// reportExpiryStall times every call on 1,000 busy sessions while a million
// others expire, and for as long afterwards to show the machine's own stalls.
func reportExpiryStall() {
	const idle, expiring = 20 * time.Second, 1_000_000
	s := ourSubject(false, session.Config{IdleTimeout: idle, MaxSessions: -1})
	begun := time.Now()
	s.populate(expiring, usualOptions)
	s.cookies = s.cookies[expiring-len(users):]
	if time.Since(begun) > idle {
		check(errors.New("the sessions began to expire before they were all made"))
	}
	r := newRequest()
	longestWhile := func(going func() bool) (longest time.Duration) {
		for going() {
			for i, cookie := range s.cookies {
				r.user, r.cookie[0] = users[i], cookie
				start := time.Now()
				must(s.middleware.Unary(r.ctx, nil, getFlightInfo, s.read))
				longest = max(longest, time.Since(start))
			}
			time.Sleep(time.Millisecond)
		}
		return longest
	}
	var ended atomic.Int64
	s.manager.Observe(func(_ context.Context, e session.Event) {
		if e.Kind == session.EventEnded {
			ended.Add(1)
		}
	})
	longestWhile(func() bool { return time.Since(begun) < idle })
	start := time.Now()
	during := longestWhile(func() bool { return ended.Load() < int64(expiring-len(users)) })
	until := time.Now().Add(time.Since(start))
	after := longestWhile(func() bool { return time.Now().Before(until) })
	report("expiry-longest-call", during.Seconds()*1000, "ms")
	report("expiry-longest-call-afterwards", after.Seconds()*1000, "ms")
}

type discardingStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s *discardingStream) Context() context.Context { return s.ctx }
func (*discardingStream) SendMsg(any) error          { return nil }

// reportMessageCost measures what the interceptor adds to each message of a DoGet.
func reportMessageCost() {
	s, r := ourSubject(false, defaults).populate(1, usualOptions), newRequest()
	r.user, r.cookie[0] = users[0], s.cookies[0]
	bare := grpc.ServerStream(&discardingStream{ctx: r.ctx})
	check(s.middleware.Stream(nil, bare, &grpc.StreamServerInfo{FullMethod: doGet}, func(_ any, wrapped grpc.ServerStream) error {
		send := func(stream grpc.ServerStream) func() { return func() { check(stream.SendMsg(nil)) } }
		costs := interleave(7, 20*time.Millisecond, repeat(10_000, send(wrapped)), repeat(10_000, send(bare)))
		report("doget-message", median(costs[0])-median(costs[1]), "ns")
		report("doget-message-allocations", testing.AllocsPerRun(10_000, send(wrapped)), "allocs")
		return nil
	}))
}
