package sqlsession

import (
	"container/list"
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/internal/engine"
	"github.com/flightsession/flightsession/internal/record"
)

// A transaction is one that Flight SQL or plain SQL has begun.
type transaction struct {
	id        string
	principal string
	made      time.Time
	seat      atomic.Pointer[seat]
	place     *list.Element // among the lone ones, under the lock of transactions

	// These need the seat's turn.
	pin      *transactionPin // nil while it is lone
	recorded record.Pin      // that pin, as its session has it
	pinner   *engine.Call    // the call that made the pin
	used     time.Time       // when its last statement ended
	started  bool            // the database has had its BEGIN
	lost     string          // why it was rolled back without its client's leave
	release  func()          // lets Drain go on; set while it is lone and started
}

func (tx *transaction) markLost(why string) {
	if tx.lost == "" {
		tx.lost = why
	}
	tx.stopHoldingDrain()
}

func (tx *transaction) stopHoldingDrain() {
	if tx.release != nil {
		tx.release()
		tx.release = nil
	}
}

// Begin starts a Flight SQL transaction, and returns its id. It starts no
// session, and takes no connection until the transaction's first statement.
//
// A session has one transaction at a time. Whoever has the id can also use it
// from a call with no session, if the principal is the same. One that was begun
// with no session joins the session that its client starts later.
func (p *Pool) Begin(ctx context.Context) (id []byte, err error) {
	who, err := p.identify(ctx)
	if err != nil {
		return nil, err
	}
	tx := newTransaction(who)
	if !who.inSession {
		s := newSeat()
		s.lone, s.tx = true, tx
		tx.seat.Store(s)
		p.transactions.add(tx)
		return []byte(tx.id), nil
	}
	v, err := p.enter(ctx, who, errand{})
	if err != nil {
		return nil, err
	}
	defer v.leave()
	if err := v.loss(); err != nil {
		return nil, err
	}
	if v.seat.tx != nil {
		return nil, errSecondTransaction
	}
	if err := v.seatTransaction(tx); err != nil {
		return nil, err
	}
	v.seat.noteFlightTransaction()
	return []byte(tx.id), nil
}

var (
	errSecondTransaction = refusal("this session already has a transaction open; commit it or roll it back first")
	errFailedTransaction = status.Error(codes.Aborted, "the transaction cannot commit, because one of its statements failed; roll it back")
)

// End commits or rolls back the transaction with that id. The commit of a lost
// transaction fails. Its rollback succeeds, and lets the session go on. The id of
// a transaction that has ended is NOT_FOUND, and affects no later one.
func (p *Pool) End(ctx context.Context, id []byte, commit bool) error {
	who, err := p.identify(ctx)
	if err != nil {
		return err
	}
	if len(id) == 0 {
		return badRequest("the request names no transaction")
	}
	v, err := p.enter(ctx, who, errand{id: id, ends: true})
	if err != nil {
		return err
	}
	defer v.leave()
	v.checkBackend()
	if commit {
		if err := v.confirmTransaction(); err != nil {
			return err
		}
	} else if v.transactionLoss() != nil {
		return v.clearTransactionLoss()
	}
	if err := v.loss(); err != nil {
		return err
	}
	b := v.seat.backend
	if !v.seat.tx.started {
		p.endTransaction(v.seat)
		return nil
	}
	command := "ROLLBACK"
	if commit && p.canCommit(ctx, b) {
		if err := v.pinBeforeCommit(); err != nil {
			return err
		}
		command = "COMMIT"
	}
	_, err = b.conn.ExecContext(context.WithoutCancel(ctx), command)
	settled := v.settle(p.dialect.read(command), b, err != nil)
	switch {
	case err != nil:
		return err
	case commit && command != "COMMIT":
		return status.Error(codes.Aborted, "the transaction was rolled back, because one of its statements had failed")
	}
	return settled
}

// canCommit reports whether COMMIT would do so. PostgreSQL takes the COMMIT of
// a failed transaction for a rollback, and reports no error.
func (p *Pool) canCommit(ctx context.Context, b *backend) bool {
	return !p.dialect.failureAborts || chore(ctx, b.conn, "SELECT 1") == nil
}

func newTransaction(who caller) *transaction {
	tx := &transaction{id: rand.Text(), principal: who.Principal, made: time.Now()}
	if who.ID != "" { // The call may just have started it.
		tx.made = who.Created
	}
	return tx
}

// seatTransaction makes tx the transaction of the call's session, and pins it.
func (v *visit) seatTransaction(tx *transaction) error {
	if err := v.pinTransaction(tx); err != nil {
		return err
	}
	v.seat.tx, tx.used = tx, time.Now()
	tx.seat.Store(v.seat)
	v.transactions.add(tx)
	return nil
}

// seatSQLTransaction records the transaction that a statement begins.
func (v *visit) seatSQLTransaction() error {
	tx := newTransaction(v.who)
	if err := v.seatTransaction(tx); err != nil {
		return err
	}
	if v.seat.inSQL.Store(tx); v.seat.unclaimed {
		v.unanswered.add(v.seat, originOf(v.ctx, v.who))
	}
	return nil
}

// adopt moves a lone transaction, with its backend, to the call's session.
func (v *visit) adopt(tx *transaction) error {
	from := tx.seat.Load()
	if !from.lone {
		return noTransaction(v.who)
	}
	if err := v.awaitTurn(v.ctx, from); err != nil {
		return err
	}
	defer (&visit{Pool: v.Pool, ctx: v.ctx, seat: from}).leave()
	v.strays.remove(from)
	switch {
	case from.tx != tx:
		return noTransaction(v.who)
	case v.seat.tx != nil:
		return errSecondTransaction
	case from.backend != nil && v.seat.pinned:
		return refusal("the transaction began before this session, and cannot see its temp objects or settings; roll it back")
	}
	if err := v.seatTransaction(tx); err != nil {
		return err
	}
	v.seat.noteFlightTransaction()
	tx.stopHoldingDrain()
	if b := from.backend; b != nil {
		v.seat.backend, b.lastUser = b, v.seat
		v.seat.lastWrite.Store(from.lastWrite.Load())
	}
	from.tx, from.backend = nil, nil
	return nil
}

// startTransaction gives the database the BEGIN that was put off.
func (v *visit) startTransaction() error {
	s := v.seat
	if s.lone {
		s.tx.release = engine.KeepBusy(v.ctx)
	}
	if err := chore(v.ctx, s.backend.conn, "BEGIN"); err != nil {
		s.tx.stopHoldingDrain()
		return err
	}
	s.tx.started, s.backend.inTransaction = true, true
	return nil
}

// endTransaction forgets the seat's transaction, which the database no longer has.
func (p *Pool) endTransaction(s *seat) {
	if tx := s.tx; tx != nil {
		tx.stopHoldingDrain()
		p.transactions.remove(tx)
		p.unanswered.remove(s)
		s.tx = nil
		s.inSQL.Store(nil)
	}
}

// maxLoneTransactions bounds those that have no session to end with. Some
// clients begin one on every connection, and never end it.
const maxLoneTransactions = 10_000

// transactions finds the open and the lost ones by id.
type transactions struct {
	mu   sync.Mutex
	byID map[string]*transaction
	lone list.List // the least recently used first
}

func (ts *transactions) find(id []byte, principal string) *transaction {
	if len(id) == 0 {
		return nil
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	tx := ts.byID[string(id)]
	if tx == nil || tx.principal != principal {
		return nil
	}
	if tx.place != nil {
		ts.lone.MoveToBack(tx.place)
	}
	return tx
}

// add lists tx, or notes that it has moved to a session.
func (ts *transactions) add(tx *transaction) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.byID == nil {
		ts.byID = map[string]*transaction{}
	}
	ts.unlist(tx)
	ts.byID[tx.id] = tx
	if !tx.seat.Load().lone {
		return
	}
	for e := ts.lone.Front(); e != nil && ts.lone.Len() >= maxLoneTransactions; {
		old := e.Value.(*transaction)
		e = e.Next()
		if s := old.seat.Load(); s.lone && s.tryTurn() {
			if s.backend == nil {
				s.tx = nil
				ts.unlist(old)
			}
			s.yield()
		}
	}
	tx.place = ts.lone.PushBack(tx)
}

func (ts *transactions) remove(tx *transaction) {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.unlist(tx)
}

func (ts *transactions) unlist(tx *transaction) {
	delete(ts.byID, tx.id)
	if tx.place != nil {
		ts.lone.Remove(tx.place)
		tx.place = nil
	}
}
