package memtable

import (
	"encoding/binary"
	"math"

	"github.com/flightsession/flightsession/internal/wire"
)

// A Block is one record in one allocation that never
// changes and holds no pointer: a header, the key, then the data.
type Block string

// The header's fields, by offset.
const (
	blockOwner   = 0  // uint32, a number from the owner table
	blockRev     = 4  // uint64
	blockExpires = 12 // int64
	blockKeySize = 20 // uint8
	blockHeader  = 21
)

// The most that a block can hold.
const (
	MaxKeySize  = math.MaxUint8
	MaxDataSize = math.MaxInt32 - blockHeader - MaxKeySize
)

// A Draft is a block whose data is still being appended.
type Draft []byte

// NewDraft returns a draft with room for dataSize bytes of data.
func NewDraft(key string, rev uint64, expires int64, dataSize int) Draft {
	b := make([]byte, blockHeader, blockHeader+len(key)+dataSize)
	binary.LittleEndian.PutUint64(b[blockRev:], rev)
	binary.LittleEndian.PutUint64(b[blockExpires:], uint64(expires))
	b[blockKeySize] = byte(len(key))
	return append(b, key...)
}

func (d Draft) finish(owner uint32) Block {
	binary.LittleEndian.PutUint32(d[blockOwner:], owner)
	return Block(wire.Own(d))
}

func (b Block) bytes() []byte { return wire.View(string(b)) }
func (b Block) owner() uint32 { return binary.LittleEndian.Uint32(b.bytes()[blockOwner:]) }

// Rev returns the record's revision.
func (b Block) Rev() uint64 { return binary.LittleEndian.Uint64(b.bytes()[blockRev:]) }

// Expires returns when the record stops existing.
func (b Block) Expires() int64 { return int64(binary.LittleEndian.Uint64(b.bytes()[blockExpires:])) }

// Key returns the record's key, which shares the block's memory.
func (b Block) Key() string { return string(b[blockHeader:][:b[blockKeySize]]) }

// Data returns the record's data, which shares the block's memory.
func (b Block) Data() string { return string(b[blockHeader+int(b[blockKeySize]):]) }

// liveAt reports whether there is a record, and it has not expired.
func (b Block) liveAt(now int64) bool { return b != "" && now < b.Expires() }
