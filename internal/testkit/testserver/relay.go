package testserver

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
)

// A Relay forwards TCP connections to a server, and can delay a request or
// lose its reply.
type Relay struct {
	// Addr is the HOST:PORT that it listens on.
	Addr string

	target atomic.Value // a string
	trap   atomic.Pointer[trap]
	trips  atomic.Int64
}

// A trap springs on the first request that contains marker.
type trap struct {
	marker []byte
	cut    bool
	hold   <-chan struct{}
	sprung chan struct{}
}

// NewRelay starts a relay to the server at target.
func NewRelay(t TB, target string) *Relay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	r := &Relay{Addr: listener.Addr().String()}
	r.Retarget(target)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { r.serve(ctx, client, r.target.Load().(string)) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		cancel()
		running.Wait()
	})
	return r
}

// Retarget sends new connections to another server, and leaves the open ones
// where they are, as a change of a DNS name does.
func (r *Relay) Retarget(target string) { r.target.Store(target) }

// CutAfter delivers the next request that contains marker, and closes its
// connection when the server starts to reply. The channel is closed then.
func (r *Relay) CutAfter(marker string) <-chan struct{} { return r.set(marker, trap{cut: true}) }

// MuteAfter is CutAfter, except that the connection stays open and silent.
func (r *Relay) MuteAfter(marker string) <-chan struct{} { return r.set(marker, trap{}) }

// Hold keeps back the next request that contains marker until release is
// closed. The result is closed when it has that request.
func (r *Relay) Hold(marker string, release <-chan struct{}) <-chan struct{} {
	return r.set(marker, trap{hold: release})
}

func (r *Relay) set(marker string, t trap) <-chan struct{} {
	t.marker, t.sprung = []byte(marker), make(chan struct{})
	r.trap.Store(&t)
	return t.sprung
}

// RoundTrips returns how often a server has begun to answer a client.
func (r *Relay) RoundTrips() int { return int(r.trips.Load()) }

func (r *Relay) serve(ctx context.Context, client net.Conn, target string) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	hangUp := func() {
		client.Close()
		server.Close()
	}
	defer context.AfterFunc(ctx, hangUp)()

	var losing atomic.Pointer[trap]
	var asked atomic.Bool
	var requests sync.WaitGroup
	requests.Go(func() {
		defer hangUp()
		forward(server, client, func(request []byte) bool {
			asked.Store(true)
			switch t := r.trap.Load(); {
			case t == nil || !bytes.Contains(request, t.marker) || !r.trap.CompareAndSwap(t, nil):
			case t.hold == nil:
				losing.Store(t)
			default:
				close(t.sprung)
				select {
				case <-t.hold:
				case <-ctx.Done():
				}
			}
			return true
		})
	})
	muted := false
	forward(client, server, func([]byte) bool {
		if asked.Swap(false) {
			r.trips.Add(1)
		}
		if t := losing.Swap(nil); t != nil {
			muted = true
			close(t.sprung)
			if t.cut {
				hangUp()
			}
		}
		return !muted
	})
	hangUp()
	requests.Wait()
}

// forward copies the chunks that pass accepts, until either side fails.
func forward(dst, src net.Conn, pass func([]byte) bool) {
	buf := make([]byte, 64<<10)
	for {
		n, err := src.Read(buf)
		if err != nil {
			return
		}
		if !pass(buf[:n]) {
			continue
		}
		if _, err := dst.Write(buf[:n]); err != nil {
			return
		}
	}
}
