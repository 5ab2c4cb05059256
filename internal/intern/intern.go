// Package intern lets calls share a value that never changes. A session's calls come
// in quick succession and mostly read the same state, so only the first need allocate it.
package intern

import (
	"hash/maphash"
	"strings"
	"sync/atomic"
)

// These bound what a table keeps alive. Once far more values are in use than it has
// slots, each call allocates its own, as it would with no table.
const (
	slots   = 1024
	maxSize = 4096
)

var seed = maphash.MakeSeed()

// A Table remembers recent values. It is safe for concurrent use, and its zero value is empty.
type Table[T comparable] struct{ slots [slots]atomic.Pointer[T] }

// Share returns a value that equals v, and that no one may change. size is
// about how many bytes v refers to.
func (t *Table[T]) Share(v T, size int) *T {
	return t.share(v, size, func() T { return v })
}

// Keep offers *v to later callers of [Table.Share]. No one may change it afterwards.
func (t *Table[T]) Keep(v *T, size int) {
	if size <= maxSize {
		t.slotOf(*v).Store(v)
	}
}

// Clone returns a string that equals text, and has none of its memory.
func Clone(t *Table[string], text string) string {
	return *t.share(text, len(text), func() string { return strings.Clone(text) })
}

// share returns the table's equal of v, or else the result of equal.
func (t *Table[T]) share(v T, size int, equal func() T) *T {
	if size > maxSize {
		own := equal()
		return &own
	}
	slot := t.slotOf(v)
	if known := slot.Load(); known != nil && *known == v {
		return known
	}
	own := equal()
	slot.Store(&own)
	return &own
}

func (t *Table[T]) slotOf(v T) *atomic.Pointer[T] { return &t.slots[maphash.Comparable(seed, v)%slots] }
