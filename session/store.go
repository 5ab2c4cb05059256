package session

import (
	"context"
	"time"

	"github.com/flightsession/flightsession/internal/fault"
)

// A Record is what a [Store] keeps under one key.
type Record struct {
	// Data is opaque. A store copies what it keeps and what it returns.
	Data []byte
	// Rev is chosen by the writer. It is never 0, and is below 1<<53.
	Rev uint64
	// Expires is when the record stops existing. The zero time means never.
	// A store keeps it to the millisecond.
	Expires time.Time
	// Owner groups records for [Lister] and [Capper]. It is a hash of the
	// principal, and may change from one revision to the next. A record with
	// no owner is a marker, such as a revocation: it is stored like any
	// other, but is neither listed nor counted.
	Owner string
}

// A Store keeps records. Keys and owners are at most 64 bytes of [a-z0-9.].
// An expired record is absent for every method, and the store frees it in
// time with no further call.
//
// Methods are called concurrently, and return soon after their context ends.
// Any error but those named here means that the store failed, and that a
// write may or may not have been applied. The interface never grows; see
// [Lister], [Capper] and [BatchLoader] for what else a store can offer. Package
// storetest checks an implementation.
type Store interface {
	// Load returns the latest record, or [ErrNoRecord].
	Load(ctx context.Context, key string) (Record, error)
	// Save stores r if the record at key has revision prevRev, or if prevRev
	// is 0 and there is none. Otherwise it returns [ErrConflict], which
	// promises that r was not stored: so a store must never resend a write
	// whose outcome it does not know.
	Save(ctx context.Context, key string, r Record, prevRev uint64) error
	// Delete removes the record. Deleting an absent one is not an error.
	Delete(ctx context.Context, key string) error
}

// A Lister is a [Store] that can enumerate its records. [Manager.List] and
// [Manager.KillPrincipal] need one.
type Lister interface {
	// List returns at most limit keys of owner's records, or of every owned
	// record if owner is empty; limit is positive. The first call passes an
	// empty cursor, each later one passes next, and an empty next ends the
	// listing. A page may be short or empty before the end. A record that
	// exists throughout is listed exactly once.
	List(ctx context.Context, owner, cursor string, limit int) (keys []string, next string, err error)
}

// A Capper is a [Store] that can count and limit its owned records.
// [Config.MaxSessions], [Config.MaxPerPrincipal] and [Manager.Count] need one.
type Capper interface {
	// SaveWithin is Save, except that it stores nothing and returns
	// [ErrTotalCap] if it would add a record beyond total, or [ErrOwnerCap]
	// if it would give r.Owner one beyond perOwner. A cap below 1 is no cap.
	// Records written by Save count too.
	SaveWithin(ctx context.Context, key string, r Record, prevRev uint64, total, perOwner int) error
	// Count returns the number of owned records.
	Count(ctx context.Context) (int, error)
}

// A BatchLoader is a [Store] that can read many records in few requests. The
// manager uses it to check the sessions that are in use in this process. A type
// that embeds a BatchLoader and overrides Load should override LoadBatch too.
type BatchLoader interface {
	// LoadBatch calls answer once for each of up to 1,000 distinct keys, with what
	// Load would return for it. It may do so in any order and from several
	// goroutines, and returns after the last. It passes on each answer as soon
	// as it has it, so that a node that stalls delays only its own keys.
	LoadBatch(ctx context.Context, keys []string, answer func(key string, r Record, err error))
}

// The answers of a [Store] that are not failures. They may be wrapped.
var (
	ErrNoRecord = fault.ErrNoRecord
	ErrConflict = fault.ErrConflict
	ErrTotalCap = fault.ErrTotalCap
	ErrOwnerCap = fault.ErrOwnerCap
)
