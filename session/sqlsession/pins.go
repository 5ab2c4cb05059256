package sqlsession

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/flightsession/flightsession/internal/engine"
	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession/internal/sqltext"
)

// This file makes and gives up a session's two pins: that on its seat, for temp
// objects, locks and settings, and that on its transaction. All of it needs the seat's turn.

// pinState records in the session that its seat holds state, or is about to.
func (v *visit) pinState() error {
	err := v.seats.Pin(v.ctx)
	v.seat.pinned = err == nil
	return err
}

// pinBeforeCommit pins for the state that the open transaction may have made,
// so that a failure to pin cannot follow its commit.
func (v *visit) pinBeforeCommit() error {
	switch b := v.seat.backend; {
	case v.own && b.inTransaction && b.pending.Has(sqltext.MayKeep):
		return v.pinState()
	case !v.own && !v.seat.pinned && b.pending.Has(sqltext.Keeps|sqltext.Sets):
		return v.cannotKeep("commits temp objects or settings, and was not run")
	}
	return nil
}

// promiseLifetime is how long a seat stays pinned for a ticket that has not been fetched.
const promiseLifetime = 5 * time.Second

// promise keeps the seat pinned until the ticket with that id runs. If that takes
// too long, the pin is given up, and the ticket's DoGet has to make its own.
func (v *visit) promise(id string) {
	p, s, planner := v.Pool, v.seat, v.who.call
	if s.promises == nil {
		s.promises = map[string]*time.Timer{}
	}
	s.promises[id] = time.AfterFunc(min(promiseLifetime, p.pinnedTimeout()/2), func() {
		s.turn <- struct{}{}
		s.endPromise(id)
		p.yieldAfterTimeout(s, planner)
	})
}

// yieldAfterTimeout yields a turn that no call has. First it gives up the seat's
// pin, in the name of an earlier call, if a timeout has left that with nothing to stand for.
func (p *Pool) yieldAfterTimeout(s *seat, earlier *engine.Call) {
	if !s.hasNeedlessPin() {
		s.yield()
		return
	}
	late := &visit{Pool: p, ctx: context.Background(), seat: s}
	defer late.leave()
	late.becomeGuest(earlier)
}

func (s *seat) hasNeedlessPin() bool {
	return s.pinned && (s.backend == nil || !s.backend.mayHaveState()) && len(s.promises) == 0 && s.lost == ""
}

func (s *seat) endPromise(id string) {
	if timer, found := s.promises[id]; found {
		timer.Stop()
		delete(s.promises, id)
	}
}

// pinTransaction gives tx a pin of its own, and ties its id to that pin. So a
// replica that does not have tx can tell that id from those of earlier transactions.
func (v *visit) pinTransaction(tx *transaction) (err error) {
	if v.pin != nil && v.pin.pinned.Load() {
		v.unpinTransaction(v.ctx)
	}
	if err := v.pins.Pin(v.ctx); err != nil {
		return err
	}
	if v.pin == nil { // It was missing when the visit began.
		if v.pin, err = v.pins.Get(v.ctx); err != nil {
			return err
		}
	}
	v.pin.pinned.Store(true)
	v.pin.seat.Store(v.seat)
	recorded := v.who.call.PinCountedOn(v.pins.Name)
	if tx.seat.Load() == nil {
		tx.id += pinSuffix(recorded.Number)
	} else if err := session.Update(v.ctx, func(s *session.State) error { // It was lone, so its client has the id already.
		s.SetData(v.pins.Name, adoptionNote(tx.id, recorded.Number))
		return nil
	}); err != nil {
		return err
	}
	tx.pin, tx.recorded, tx.pinner = v.pin, recorded, v.who.call
	return nil
}

func pinSuffix(number uint64) string { return fmt.Sprintf(".%x", number) }

// adoptionNote ties an id to a pin, without showing the id to those who can read the session.
func adoptionNote(id string, number uint64) session.Value {
	digest := sha256.Sum256([]byte(id + pinSuffix(number)))
	return session.NewValue(fmt.Sprintf("%x", digest[:8]))
}

// isSessionsTransaction reports whether id names the session's transaction, be that open or lost.
func (v *visit) isSessionsTransaction(id []byte) bool {
	pin := v.who.call.Session().Pin(v.pins.Name)
	if tx := v.seat.tx; tx != nil && (!v.transactionMissing || tx.recorded.Number >= pin.Number) {
		return tx.id == string(id)
	}
	return v.transactionMissing &&
		(strings.HasSuffix(string(id), pinSuffix(pin.Number)) || v.who.Data(v.pins.Name) == adoptionNote(string(id), pin.Number))
}

// confirmTransaction comes before a commit. A ticket, or a call with no cookie, has an
// old copy of the session, which cannot show a rollback that another replica has since taken.
func (v *visit) confirmTransaction() error {
	s, call := v.seat, v.guest
	if v.own {
		call = v.who.call
	}
	switch {
	case s.lone || s.tx == nil || s.tx.lost != "":
		return nil
	case call == nil:
		return refusal("the transaction's session has ended or has a new login, so only a call with its cookie can commit")
	}
	pin, err := call.LatestPin(v.ctx, v.pins.Name)
	if err == nil && pin.After(s.tx.recorded) {
		v.loseTransaction(v.ctx, s, "the client has rolled it back on another replica")
	}
	return err
}

// noteFlightTransaction remembers that Flight SQL began the seat's transaction.
func (s *seat) noteFlightTransaction() {
	const remembered = 32
	s.flightPins = append(s.flightPins[max(len(s.flightPins)+1-remembered, 0):], s.tx.recorded.Number)
}

// hadFlightTransaction reports whether the pin with that number is known to have
// been that of a Flight SQL transaction, which only takes the statements that name it.
func (s *seat) hadFlightTransaction(pinNumber uint64) bool {
	return slices.Contains(s.flightPins, pinNumber)
}

// clearTransactionLoss is the rollback of a lost transaction. If another
// replica has the transaction, that one rolls it back when it finds the pin gone.
func (v *visit) clearTransactionLoss() error {
	if v.own {
		if err := unpin(v.ctx, &v.pins); err != nil {
			return err
		}
	} else if v.guest != nil {
		_ = unpin(v.guest, &v.pins) // Failing that, the session's own rollback clears its loss.
	}
	if v.pin != nil {
		v.pin.pinned.Store(false)
	}
	if v.seat.tx != nil {
		v.loseTransaction(v.ctx, v.seat, elsewhere)
		v.endTransaction(v.seat)
	}
	v.transactionMissing = false
	return nil
}

// releasePins gives up the pins that the seat no longer needs. ctx is a call in the seat's
// session. If the store fails, the pins still end here, and the session's next call here records that.
func (v *visit) releasePins(ctx context.Context) {
	s := v.seat
	switch {
	case v.pin == nil:
	case s.tx == nil && !v.transactionMissing && v.pin.pinned.Load():
		v.unpinTransaction(ctx)
	case s.tx != nil && s.tx.lost != "":
		v.pins.Discard(ctx)
	}
	if s.hasNeedlessPin() {
		_ = unpin(ctx, &v.seats)
		s.pinned = false
	}
}

func (v *visit) unpinTransaction(ctx context.Context) {
	_ = unpin(ctx, &v.pins)
	v.pin.pinned.Store(false)
}

// unpin gives up r's pin, even if the call has been cancelled.
func unpin[T any](ctx context.Context, r *session.Resource[T]) error {
	ctx, cancel := forChore(ctx)
	defer cancel()
	return r.Unpin(ctx)
}
