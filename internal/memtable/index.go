package memtable

import (
	"encoding/binary"
	"math"
	"unsafe"
)

// An index finds blocks by key, with linear probing. With many sessions a read
// is mostly cache misses: this takes two, one for the cell and one for the
// block, where a Go map takes about five.
type index struct {
	cells []cell
	count int
}

type cell struct {
	start *byte // of the block; nil in an empty cell
	hash  uint32
	// second is the block's expiry in Unix seconds, rounded down, so that a
	// sweep reads only the blocks that may be due.
	second uint32
}

func (c cell) block() Block {
	if c.start == nil {
		return ""
	}
	return Block(unsafe.String(c.start, binary.LittleEndian.Uint32(unsafe.Slice(c.start, 4))))
}

func (t *index) home(hash uint32) int { return int(uint64(hash) * uint64(len(t.cells)) >> 32) }

func (t *index) after(i int) int {
	if i++; i == len(t.cells) {
		return 0
	}
	return i
}

// find returns key's block and its cell, or "" and -1.
func (t *index) find(key string, hash uint32) (Block, int) {
	if t.count == 0 {
		return "", -1
	}
	for i := t.home(hash); t.cells[i].start != nil; i = t.after(i) {
		if t.cells[i].hash == hash {
			if b := t.cells[i].block(); b.Key() == key {
				return b, i
			}
		}
	}
	return "", -1
}

// put stores b in the cell that find returned.
func (t *index) put(i int, b Block, hash uint32) {
	c := cell{unsafe.StringData(string(b)), hash, uint32(min(max(b.Expires()/1000, 0), math.MaxUint32))}
	if i >= 0 {
		t.cells[i] = c
		return
	}
	if t.count++; t.count > len(t.cells)*7/8 {
		t.resize()
	}
	t.insert(c)
}

func (t *index) insert(c cell) {
	i := t.home(c.hash)
	for t.cells[i].start != nil {
		i = t.after(i)
	}
	t.cells[i] = c
}

// remove empties cell i, and moves back the later cells that a search would
// otherwise miss. So cell i may hold another block afterwards.
func (t *index) remove(i int) {
	t.count--
	size := len(t.cells)
	for j := t.after(i); t.cells[j].start != nil; j = t.after(j) {
		if fromHome, fromGap := (j-t.home(t.cells[j].hash)+size)%size, (j-i+size)%size; fromHome >= fromGap {
			t.cells[i], i = t.cells[j], j
		}
	}
	t.cells[i] = cell{}
}

const minCells = 8

// shrink gives memory back once the index is mostly empty.
func (t *index) shrink() {
	if len(t.cells) > 4*t.count+minCells {
		t.resize()
	}
}

func (t *index) resize() {
	old := t.cells
	t.cells = make([]cell, t.count*3/2+minCells)
	for _, c := range old {
		if c.start != nil {
			t.insert(c)
		}
	}
}
