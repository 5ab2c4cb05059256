package storetest

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/flightsession/flightsession/session"
)

// failf ends the check. Only the check's own goroutine may call it.
func (t *trial) failf(format string, args ...any) {
	t.failure = fmt.Errorf(format, args...)
	runtime.Goexit()
}

// expect fails unless err is want, which may be nil.
func (t *trial) expect(what string, err, want error) {
	if !errors.Is(err, want) {
		t.failf("%s returned %v, want %v", what, err, want)
	}
}

func (t *trial) key(name string) string {
	t.keys.Store(t.prefix+name, nil)
	return t.prefix + name
}

func (t *trial) owner(name string) string {
	if name == "" {
		return ""
	}
	return t.prefix + name
}

// record returns one that outlasts the check.
func (t *trial) record(owner string, rev uint64) session.Record {
	return session.Record{
		Data:    fmt.Appendf(nil, "revision %d", rev),
		Rev:     rev,
		Expires: time.Now().Add(time.Hour),
		Owner:   t.owner(owner),
	}
}

func (t *trial) save(name string, r session.Record, prevRev uint64) error {
	return t.store.Save(t.ctx, t.key(name), r, prevRev)
}

func (t *trial) mustSave(name string, r session.Record, prevRev uint64) session.Record {
	t.expect(fmt.Sprintf("Save of %q after revision %d", name, prevRev), t.save(name, r, prevRev), nil)
	return r
}

func (t *trial) mustDelete(name string) {
	t.expect(fmt.Sprintf("Delete of %q", name), t.store.Delete(t.ctx, t.key(name)), nil)
}

func (t *trial) expectAbsent(name string) {
	_, err := t.store.Load(t.ctx, t.key(name))
	t.expect(fmt.Sprintf("Load of %q", name), err, session.ErrNoRecord)
}

func (t *trial) expectRecord(name string, want session.Record) session.Record {
	got, err := t.store.Load(t.ctx, t.key(name))
	t.expect(fmt.Sprintf("Load of %q", name), err, nil)
	t.expectSame(name, got, want)
	return got
}

func (t *trial) expectSame(name string, got, want session.Record) {
	switch {
	case got.Rev != want.Rev:
		t.failf("%q has Rev %d, want %d", name, got.Rev, want.Rev)
	case !bytes.Equal(got.Data, want.Data):
		t.failf("%q has Data %.40q (%d bytes), want %.40q (%d bytes)", name, got.Data, len(got.Data), want.Data, len(want.Data))
	case got.Owner != want.Owner:
		t.failf("%q has Owner %q, want %q", name, got.Owner, want.Owner)
	case got.Expires.IsZero() != want.Expires.IsZero() || got.Expires.Sub(want.Expires).Abs() >= time.Millisecond:
		t.failf("%q has Expires %v, want %v", name, got.Expires, want.Expires.Round(0))
	}
}

const clockSlack = 200 * time.Millisecond

// expire creates a record under each name, and returns once all have expired.
// It does not look at them, which would let a store hide them only then.
func (t *trial) expire(owner string, names ...string) {
	r := t.record(owner, 1)
	r.Expires = time.Now().Add(50 * time.Millisecond)
	for _, name := range names {
		t.mustSave(name, r, 0)
	}
	time.Sleep(time.Until(r.Expires) + clockSlack)
}

// race runs n calls of f at once, and returns the numbers of those that
// succeeded. The others must return refusal.
func (t *trial) race(n int, refusal error, f func(i int) error) (winners []int) {
	errs := make([]error, n)
	start := make(chan struct{})
	var running sync.WaitGroup
	for i := range n {
		running.Go(func() {
			<-start
			errs[i] = f(i)
		})
	}
	close(start)
	running.Wait()
	for i, err := range errs {
		if err == nil {
			winners = append(winners, i)
		} else {
			t.expect("a concurrent write", err, refusal)
		}
	}
	return winners
}
