package redisstore

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/valkey-io/valkey-go"
)

// A failover can turn the node at the other end of an open connection into a
// replica. That node still answers reads, with data that may be old, and the
// client has no reason to hang up. So every request also asks for the node's
// role. A cluster needs none of this, since its replicas redirect the client.

var (
	errReplica  = errors.New("the server is a replica, and the store needs the primary")
	errSentinel = errors.New("the server is a Sentinel; give the primary's name as master_set in the URL, or as the client's Sentinel.MasterSet")
)

// send runs the commands that build returns on their primaries, in one round
// trip to each. It may call build twice, so the commands must be safe to repeat.
func (s *Store) send(ctx context.Context, build func() valkey.Commands) ([]valkey.ValkeyResult, error) {
	return detach(ctx, func(ctx context.Context) ([]valkey.ValkeyResult, error) {
		if s.inCluster() {
			return s.client.DoMulti(ctx, build()...), nil
		}
		results, err := s.sendToPrimary(ctx, build())
		if errors.Is(err, errReplica) {
			s.reconnect()
			return s.sendToPrimary(ctx, build())
		}
		return results, err
	})
}

// sendOne is send for one command.
func (s *Store) sendOne(ctx context.Context, build func() valkey.Completed) valkey.ValkeyResult {
	results, err := s.send(ctx, func() valkey.Commands { return valkey.Commands{build()} })
	if err != nil {
		return valkey.NewErrorResult(err)
	}
	return results[0]
}

func (s *Store) inCluster() bool { return s.client.Mode() == valkey.ClientModeCluster }

// sendToPrimary follows the commands with HELLO, which gives the role and which
// no ACL can forbid. Behind a proxy that refuses HELLO, only a refused write
// shows a replica.
func (s *Store) sendToPrimary(ctx context.Context, commands valkey.Commands) ([]valkey.ValkeyResult, error) {
	last := len(commands)
	results := s.client.DoMulti(ctx, append(commands, s.client.B().Hello().Build())...)
	if err := results[last].NonValkeyError(); err != nil {
		return nil, err
	}
	hello, _ := results[last].AsMap()
	mode, role := hello["mode"], hello["role"]
	if name, _ := mode.ToString(); name == "sentinel" {
		return nil, errSentinel
	}
	if name, _ := role.ToString(); name != "" && name != "master" {
		return nil, errReplica
	}
	for _, result := range results[:last] {
		if refusal, ok := valkey.IsValkeyErr(result.Error()); ok && strings.Contains(refusal.Error(), "READONLY") {
			return nil, errReplica
		}
	}
	return results[:last], nil
}

const (
	// reconnectPause spares an address that still leads to the replica.
	reconnectPause = 250 * time.Millisecond
	// The client picks one of its connections, usually four, at random for each
	// request. This many requests seldom miss one, and the next round gets it.
	reconnectRequests = 24
)

// reconnect has the server close the client's connections. The client then
// dials the address again, or asks its Sentinels. Calls that arrive during a
// round wait for it, and do not start another.
func (s *Store) reconnect() {
	s.reconnecting.Lock()
	defer s.reconnecting.Unlock()
	if time.Since(s.reconnected) < reconnectPause {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	var running sync.WaitGroup
	for range reconnectRequests {
		running.Go(func() {
			_, _ = detach(ctx, func(ctx context.Context) ([]valkey.ValkeyResult, error) {
				// A request with no key would always take the first connection.
				// The PING fails, and so shows the client that the connection is gone.
				b := s.client.B()
				return s.client.DoMulti(ctx, b.Exists().Key(s.layout.queue).Build(), b.Arbitrary("QUIT").Build(), b.Ping().Build()), nil
			})
		})
	}
	running.Wait()
	s.reconnected = time.Now()
}

// detach runs f, and returns as soon as ctx ends even if f has not. The client
// ignores a context while its queue is full and while another call dials.
//
// The context of f ends with ctx but has no deadline. The client would put a
// deadline on the connection that all calls share, so that one impatient call
// would fail the others.
func detach[T any](ctx context.Context, f func(context.Context) (T, error)) (T, error) {
	var zero, value T
	if err := ctx.Err(); err != nil {
		return zero, err
	}
	inner, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = f(inner)
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return zero, ctx.Err()
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
