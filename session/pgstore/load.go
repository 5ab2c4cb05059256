package pgstore

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/flightsession/flightsession/internal/storeargs"
	"github.com/flightsession/flightsession/session"
)

// loadSQL reads the live records whose key meets the condition. After a
// failover the address may lead to a standby, whose data may be old. A standby
// adds a row with no key.
func loadSQL(condition string) string {
	return `SELECT key, rev, expires, owner, data FROM {records} WHERE ` + condition + ` AND expires > {now}
		UNION ALL SELECT '', 0, 'infinity', '', '' WHERE pg_is_in_recovery()`
}

var errStandby = errors.New("the server is a standby, and the store needs the primary")

// Load implements [session.Store] with one query.
func (s *Store) Load(ctx context.Context, key string) (session.Record, error) {
	if err := storeargs.Key(key); err != nil {
		return session.Record{}, failure("load", err)
	}
	var found session.Record
	if err := s.load(ctx, s.sql.load, key, func(_ string, r session.Record) { found = r }); err != nil {
		return session.Record{}, err
	}
	if found.Rev == 0 {
		return session.Record{}, session.ErrNoRecord
	}
	return found, nil
}

// LoadBatch implements [session.BatchLoader] with one query.
func (s *Store) LoadBatch(ctx context.Context, keys []string, answer func(key string, r session.Record, err error)) {
	var valid []string
	for _, key := range keys {
		if err := storeargs.Key(key); err != nil {
			answer(key, session.Record{}, failure("load", err))
		} else {
			valid = append(valid, key)
		}
	}
	if len(valid) == 0 {
		return
	}
	// The answers wait for the end of the query, so that the connection is free
	// again if answer uses the store.
	found := make(map[string]session.Record, len(valid))
	err := s.load(ctx, s.sql.loadBatch, valid, func(key string, r session.Record) { found[key] = r })
	for _, key := range valid {
		switch r, ok := found[key]; {
		case err != nil:
			answer(key, session.Record{}, err)
		case !ok:
			answer(key, session.Record{}, session.ErrNoRecord)
		default:
			answer(key, r, nil)
		}
	}
}

// load runs a statement from loadSQL. If it fails, what it has passed to each
// must not be used.
func (s *Store) load(ctx context.Context, sql string, arg any, each func(key string, r session.Record)) error {
	var key string
	var r session.Record
	var expires pgtype.Timestamptz // Its Time is zero for infinity.
	_, err := pgx.ForEachRow(s.query(ctx, sql, arg), []any{&key, &r.Rev, &expires, &r.Owner, &r.Data}, func() error {
		if key == "" {
			return errStandby
		}
		r.Expires = expires.Time
		each(key, r)
		return nil
	})
	if errors.Is(err, errStandby) {
		s.reconnect()
	}
	return failure("load", err)
}

// reconnect replaces the pool's connections, at most once a second. New ones
// follow the address when it moves to the primary.
func (s *Store) reconnect() {
	if now := time.Now().Unix(); s.reconnected.Swap(now) != now {
		s.pool.Reset()
	}
}
