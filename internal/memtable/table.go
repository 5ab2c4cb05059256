// Package memtable keeps records in this process, in little memory and with
// nothing in them for the garbage collector to follow. Times are Unix milliseconds.
package memtable

import (
	"errors"
	"hash/maphash"
	"slices"
	"strings"
	"sync"

	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/internal/record"
)

const (
	// DefaultCap is the number of owned records that a memory store holds
	// unless it is given another cap.
	DefaultCap = 1_000_000
	shardCount = 256
)

// A Table maps keys to blocks, and frees each soon after it expires. It is
// safe for concurrent use.
type Table struct {
	seed    maphash.Seed
	shards  [shardCount]shard
	owners  ownerTable
	sweeper sweeper
}

// A shard holds the records whose keys hash to it.
type shard struct {
	mu sync.Mutex
	index
	soonest int64    // no record expires before this
	_       [16]byte // keeps shards on separate cache lines
}

// New returns an empty table.
func New() *Table {
	t := &Table{seed: maphash.MakeSeed(), sweeper: sweeper{due: record.Never}}
	for i := range t.shards {
		t.shards[i].soonest = record.Never
	}
	return t
}

// place returns the number of key's shard, and its hash within that shard.
func (t *Table) place(key string) (int, uint32) {
	hash := maphash.String(t.seed, key)
	return int(hash % shardCount), uint32(hash >> 32)
}

// Get returns key's block, or "" if there is none or it has expired.
func (t *Table) Get(key string, now int64) Block {
	i, hash := t.place(key)
	if b := t.shards[i].get(key, hash); b.liveAt(now) {
		return b
	}
	return ""
}

func (s *shard) get(key string, hash uint32) Block {
	s.mu.Lock()
	defer s.mu.Unlock()
	b, _ := s.find(key, hash)
	return b
}

// GetOwned is [Table.Get] with the record's owner.
func (t *Table) GetOwned(key string, now int64) (_ Block, owner string) {
	i, hash := t.place(key)
	return t.shards[i].getOwned(t, key, hash, now)
}

func (s *shard) getOwned(t *Table, key string, hash uint32, now int64) (Block, string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b, _ := s.find(key, hash); b.liveAt(now) {
		return b, t.owners.name(b.owner())
	}
	return "", ""
}

// Put stores d if key's record has revision prevRev, or if that is 0 and there
// is none. Otherwise it returns one of a store's answers from package fault.
func (t *Table) Put(key string, d Draft, prevRev uint64, o Ownership, now int64) error {
	i, hash := t.place(key)
	err := t.shards[i].swap(t, key, hash, d, prevRev, o, now)
	if err != nil && !errors.Is(err, fault.ErrConflict) {
		t.sweep(now) // Expired records must not count towards a cap.
		err = t.shards[i].swap(t, key, hash, d, prevRev, o, now)
	}
	return err
}

func (s *shard) swap(t *Table, key string, hash uint32, d Draft, prevRev uint64, o Ownership, now int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	old, i := s.find(key, hash)
	if live := old.liveAt(now); live && old.Rev() != prevRev || !live && prevRev != 0 {
		return fault.ErrConflict
	}
	var from uint32
	if old != "" {
		from = old.owner()
	}
	owner, err := t.owners.move(from, o)
	if err != nil {
		return err
	}
	b := d.finish(owner)
	s.put(i, b, hash)
	if b.Expires() < s.soonest {
		s.soonest = b.Expires()
		t.sweeper.schedule(t, s.soonest, now)
	}
	return nil
}

// Delete removes key's record, if there is one.
func (t *Table) Delete(key string) {
	i, hash := t.place(key)
	t.shards[i].delete(t, key, hash)
}

func (s *shard) delete(t *Table, key string, hash uint32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, i := s.find(key, hash); i >= 0 {
		s.free(t, i)
		s.shrink()
	}
}

// free removes the record in cell i. The shard must be locked.
func (s *shard) free(t *Table, i int) {
	_, _ = t.owners.move(s.cells[i].block().owner(), Ownership{}) // Only gaining an owner can fail.
	s.remove(i)
}

// Count returns the number of records that have an owner.
func (t *Table) Count(now int64) int {
	t.sweep(now)
	return t.owners.count()
}

// List is session.Lister's List. The cursor is the last key of the page before.
func (t *Table) List(owner, cursor string, limit int, now int64) (page []string, next string) {
	first, number := 0, t.owners.number(owner)
	if cursor != "" {
		first, _ = t.place(cursor)
	}
	var keys []string
	for i := first; i < shardCount && len(keys) <= limit; i, cursor = i+1, "" {
		keys = append(keys, t.shards[i].sortedKeys(func(b Block) bool {
			return b.liveAt(now) && b.owner() != 0 && (owner == "" || b.owner() == number) && b.Key() > cursor
		})...)
	}
	page = make([]string, min(len(keys), limit))
	for i := range page {
		page[i] = strings.Clone(keys[i]) // Otherwise it would keep its whole block alive.
	}
	if len(keys) > limit {
		next = page[limit-1]
	}
	return page, next
}

func (s *shard) sortedKeys(wanted func(Block) bool) (keys []string) {
	s.mu.Lock()
	for _, c := range s.cells {
		if b := c.block(); wanted(b) {
			keys = append(keys, b.Key())
		}
	}
	s.mu.Unlock()
	slices.Sort(keys)
	return keys
}
