package redisstore

import (
	"context"
	"sync"

	"github.com/valkey-io/valkey-go"

	"github.com/flightsession/flightsession/internal/storeargs"
	"github.com/flightsession/flightsession/session"
)

// Reads are built with Arbitrary, so that the client does not take them for
// read-only commands, which it may retry or send to a replica.

// Load implements [session.Store] in one round trip.
func (s *Store) Load(ctx context.Context, key string) (session.Record, error) {
	if err := storeargs.Key(key); err != nil {
		return session.Record{}, failure("load", err)
	}
	name := s.layout.shardOf(key).record(key)
	return loaded(s.sendOne(ctx, func() valkey.Completed { return s.client.B().Arbitrary("GET").Keys(name).Build() }).AsBytes())
}

// loaded turns the server's answer for one key into the store's.
func loaded(value []byte, err error) (session.Record, error) {
	if valkey.IsValkeyNil(err) {
		return session.Record{}, session.ErrNoRecord
	}
	if err != nil {
		return session.Record{}, failure("load", err)
	}
	r, err := decodeRecord(value)
	return r, failure("load", err)
}

// LoadBatch implements [session.BatchLoader] with one MGET, or in a cluster
// with one for each of the 32 shards, none of which waits for another.
func (s *Store) LoadBatch(ctx context.Context, keys []string, answer func(key string, r session.Record, err error)) {
	groups := make(map[shard][]string)
	for _, key := range keys {
		if err := storeargs.Key(key); err != nil {
			answer(key, session.Record{}, failure("load", err))
			continue
		}
		var group shard
		if s.inCluster() {
			group = s.layout.shardOf(key)
		}
		groups[group] = append(groups[group], key)
	}
	var running sync.WaitGroup
	for _, keys := range groups {
		running.Go(func() { s.loadGroup(ctx, keys, answer) })
	}
	running.Wait()
}

// loadGroup reads keys that one node holds.
func (s *Store) loadGroup(ctx context.Context, keys []string, answer func(string, session.Record, error)) {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = s.layout.shardOf(key).record(key)
	}
	values, err := s.sendOne(ctx, func() valkey.Completed { return s.client.B().Arbitrary("MGET").Keys(names...).Build() }).ToArray()
	if _, refused := valkey.IsValkeyErr(err); refused {
		// The slot may be moving, or an ACL or a proxy may not allow MGET.
		var running sync.WaitGroup
		for _, key := range keys {
			running.Go(func() {
				r, err := s.Load(ctx, key)
				answer(key, r, err)
			})
		}
		running.Wait()
		return
	}
	if err == nil && len(values) != len(keys) {
		err = errBadReply
	}
	for i, key := range keys {
		if err != nil {
			answer(key, session.Record{}, failure("load", err))
			continue
		}
		r, err := loaded(values[i].AsBytes())
		answer(key, r, err)
	}
}
