// Package redisstore keeps sessions in Redis 6.2 or later, or in Valkey, on one
// node, with Sentinel or in a cluster.
//
// The server's clock decides when a record expires. What survives a restart, a
// failover or a shortage of memory depends on the server's settings; see
// docs/stores.md, which also describes the keys. While a slot moves between
// nodes, writes to its sessions wait, and fail if that outlasts their context.
package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/flightsession/flightsession/internal/storeargs"
	"github.com/flightsession/flightsession/session"
)

// Config adjusts a [Store]. The zero value is ready to use.
type Config struct {
	// Prefix starts the name of every key, so that deployments can share a
	// server. It holds no braces. The default is "flightsession".
	Prefix string
}

// A Store is a [session.Store], a [session.Lister], a [session.Capper] and a
// [session.BatchLoader]. It is safe for concurrent use, and does no work
// between calls.
type Store struct {
	client valkey.Client
	layout layout

	cappedWrites chan struct{} // has an element for each that is under way
	waiting      *waitingRoom  // a pointer, so that a Store is comparable

	reconnecting sync.Mutex
	reconnected  time.Time // guarded by reconnecting
}

var _ interface {
	session.Store
	session.Lister
	session.Capper
	session.BatchLoader
} = (*Store)(nil)

// New returns a store that uses client, which stays the caller's to close. It
// sends nothing; [Store.Check] finds out whether the server will do.
//
// The client must send the store's commands, none of which is marked read-only,
// to primaries. If a failover leaves it connected to a replica, the store uses
// no answer from there and makes the client reconnect, which also fails any
// other command that the client has under way.
func New(client valkey.Client, cfg Config) (*Store, error) {
	if client == nil {
		return nil, errors.New("redisstore: the client is nil")
	}
	if strings.ContainsAny(cfg.Prefix, "{}") {
		return nil, fmt.Errorf("redisstore: the prefix %q has a brace, which would change the keys' cluster slots", cfg.Prefix)
	}
	return &Store{
		client:       client,
		layout:       newLayout(cmp.Or(cfg.Prefix, "flightsession")),
		cappedWrites: make(chan struct{}, maxCappedWrites),
		waiting:      new(waitingRoom),
	}, nil
}

// Save implements [session.Store] with one script.
func (s *Store) Save(ctx context.Context, key string, r session.Record, prevRev uint64) error {
	return s.SaveWithin(ctx, key, r, prevRev, 0, 0)
}

// Delete implements [session.Store] with one script.
func (s *Store) Delete(ctx context.Context, key string) error {
	if err := storeargs.Key(key); err != nil {
		return failure("delete", err)
	}
	sh := s.layout.shardOf(key)
	_, err := s.run(ctx, deleteScript, call{sh.indexesAnd(sh.record(key)), []string{key}})
	return failure("delete", err)
}

func failure(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("redisstore: %s: %w", op, err)
}
