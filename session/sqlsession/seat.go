package sqlsession

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/session"
)

// A seat is what one session has of the pool in this process. A transaction
// that was begun with no session has a seat to itself, which is called lone.
//
// A session has two pins. That on its seat stands for temp objects, locks and
// settings, and only the end of the session clears its loss. That on its
// transactionPin stands for a transaction, and a rollback clears its loss.
type seat struct {
	turn chan struct{} // full while someone may use the fields that are not atomic
	lone bool

	backend *backend      // set while it is pinned, or a call with the turn is using it
	tx      *transaction  // the open one, or one that is lost and not yet rolled back
	latest  session.State // as the session's latest call here saw it

	pinned   bool                   // the session records the pin on the seat
	promises map[string]*time.Timer // by id, the tickets that have yet to be run, and need that pin
	lost     string                 // why the state that the pin stands for is gone
	// unclaimed means that the call which made it had started the session, and none has come back with that.
	unclaimed bool
	begunFrom *origin // set while its transaction is among the unanswered ones
	// flightPins are the numbers of the pins of its latest Flight SQL transactions.
	flightPins []uint64

	lastWrite atomic.Pointer[backend]
	inSQL     atomic.Pointer[transaction] // tx, if SQL began it
}

// A transactionPin is the value that a session pins while it has a transaction.
type transactionPin struct {
	pinned atomic.Bool
	seat   atomic.Pointer[seat]
}

func newSeat() *seat { return &seat{turn: make(chan struct{}, 1)} }

// unpinnedLifetime is how long a session that makes no calls keeps its seat,
// once any transaction has timed out.
const unpinnedLifetime = 10 * time.Minute

func (p *Pool) declareResources() {
	p.seats = session.Resource[*seat]{
		Name: p.resourceName("SQL connection"), IdleTimeout: unpinnedLifetime + p.transactionTimeout(), PinnedTimeout: p.pinnedTimeout(),
		Open: func(context.Context) (*seat, error) { return newSeat(), nil },
		Close: func(ctx context.Context, s *seat, why session.Reason) error {
			s.turn <- struct{}{}
			defer s.yield()
			p.strays.remove(s)
			if why != session.ReasonClosed {
				p.unanswered.outlast(s)
			}
			p.lose(ctx, s, elsewhere)
			p.endTransaction(s)
			p.backends.disown(s)
			for id := range s.promises {
				s.endPromise(id)
			}
			return nil
		},
	}
	p.pins = session.Resource[*transactionPin]{
		Name: p.resourceName("SQL transaction"), IdleTimeout: unpinnedLifetime, PinnedTimeout: p.transactionTimeout(),
		Open: func(context.Context) (*transactionPin, error) { return new(transactionPin), nil },
		Close: func(ctx context.Context, pin *transactionPin, why session.Reason) error {
			s := pin.seat.Load()
			if s == nil {
				return nil
			}
			// The call that has the turn may be the one that is waiting for this Close.
			go func() {
				s.turn <- struct{}{}
				if s.tx == nil || s.tx.pin != pin {
					s.yield()
					return
				}
				defer p.yieldAfterTimeout(s, s.tx.pinner)
				if why == session.ReasonIdle {
					p.loseTransaction(ctx, s, p.idleTooLong())
				} else {
					p.loseTransaction(ctx, s, elsewhere)
				}
			}()
			return nil
		},
	}
}

func (p *Pool) idleTooLong() string { return "it was idle for " + p.transactionTimeout().String() }

func (s *seat) tryTurn() bool {
	select {
	case s.turn <- struct{}{}:
		return true
	default:
		return false
	}
}

// awaitTurn waits for the calls ahead of this one.
func (p *Pool) awaitTurn(ctx context.Context, s *seat) error {
	if s.tryTurn() {
		return nil
	}
	timeout := time.NewTimer(p.maxWait())
	defer timeout.Stop()
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return fault.OfContext(ctx)
	case <-timeout.C:
		return fault.OverLimit(fault.Cap, "another call has kept the pinned connection busy for %v; finish reading its result, or cancel it", p.maxWait())
	}
}

func (s *seat) yield() { <-s.turn }

// The methods below need the seat's turn.

// giveBack returns the seat's backend to the pool, if it holds nothing.
func (p *Pool) giveBack(s *seat) {
	if b := s.backend; b != nil && !b.isPinned() {
		s.backend = nil
		p.backends.put(b)
	}
}

// lose closes the seat's backend, and notes the loss of all that was in it.
func (p *Pool) lose(ctx context.Context, s *seat, why string) {
	if b := s.backend; b != nil {
		if s.pinned && s.lost == "" && b.mayHaveState() {
			s.lost = why
		}
		s.backend = nil
		p.drop(ctx, b)
	}
	if s.tx != nil && s.tx.started {
		s.tx.markLost(why)
	}
}

// loseTransaction rolls back the seat's transaction without its client's leave.
// The session keeps its other state.
func (p *Pool) loseTransaction(ctx context.Context, s *seat, why string) {
	if b := s.backend; b != nil && b.inTransaction {
		if s.pinned && chore(ctx, b.conn, "ROLLBACK") == nil && p.observe(ctx, b, p.dialect.read("ROLLBACK")) == nil {
			p.giveBack(s)
		} else {
			p.lose(ctx, s, why)
		}
	}
	s.tx.markLost(why)
}
