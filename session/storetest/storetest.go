// Package storetest checks that a [session.Store] keeps its contract.
package storetest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/flightsession/flightsession/session"
)

// TestStore checks store, also as a [session.Lister], a [session.Capper] and a
// [session.BatchLoader] if it is one. It returns nil, or an error with a line
// for each broken rule.
//
// The store may already hold records, provided that none is written or expires
// meanwhile. TestStore leaves those alone and deletes its own. It takes a few
// seconds, and needs the store's clock to be within 200 ms of this machine's.
//
// It cannot make the store fail. Test separately that a write whose reply is
// lost is neither resent nor reported as [session.ErrConflict], and that calls
// to a stalled server end with their context.
func TestStore(ctx context.Context, store session.Store) error {
	if store == nil {
		return errors.New("storetest: the store is nil")
	}
	checks := storeChecks
	lister, _ := store.(session.Lister)
	if lister != nil {
		checks = slices.Concat(checks, listerChecks)
	}
	capper, _ := store.(session.Capper)
	if capper != nil {
		checks = slices.Concat(checks, capperChecks)
	}
	batchLoader, _ := store.(session.BatchLoader)
	if batchLoader != nil {
		checks = slices.Concat(checks, batchLoaderChecks)
	}
	var failures []error
	for _, c := range checks {
		if err := ctx.Err(); err != nil {
			return errors.Join(append(failures, err)...)
		}
		t := &trial{store: store, lister: lister, capper: capper, batchLoader: batchLoader, prefix: strings.ToLower(rand.Text()[:12]) + "."}
		if err := t.run(ctx, c.run); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", c.rule, err))
		}
	}
	return errors.Join(failures...)
}

type check struct {
	rule string
	run  func(*trial)
}

const (
	checkTimeout = 30 * time.Second
	// grace is how long a call may outlast its context.
	grace = 5 * time.Second
)

// A trial is one run of one check. Its keys and owners start with its prefix,
// which its methods add to the names that they are given.
type trial struct {
	ctx         context.Context
	store       session.Store
	lister      session.Lister
	capper      session.Capper
	batchLoader session.BatchLoader
	prefix      string

	keys    sync.Map // of every key used
	failure error
}

func (t *trial) run(ctx context.Context, check func(*trial)) error {
	var cancel context.CancelFunc
	t.ctx, cancel = context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer t.deleteAll()
		check(t)
	}()
	select {
	case <-done:
		return t.failure
	case <-t.ctx.Done():
	}
	select {
	case <-done:
		return t.failure
	case <-time.After(grace):
		return errors.New("a call did not return when its context ended")
	}
}

func (t *trial) deleteAll() {
	for key := range t.keys.Range {
		if err := t.store.Delete(t.ctx, key.(string)); err != nil && t.failure == nil {
			t.failure = fmt.Errorf("the Delete that cleans up returned %w", err)
		}
	}
}
