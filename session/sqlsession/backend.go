package sqlsession

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"maps"
	"slices"
	"time"

	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession/internal/sqltext"
)

// A backend is one connection to the database, and what is known to be in it.
// It has one user at a time: a [Conn], the holder of a seat's turn, or the idle list.
type backend struct {
	conn          *sql.Conn
	lastUser      *seat // nil for a caller with no session
	idleSince     time.Time
	checked       time.Time // when it was last seen to be alive
	onlyDescribed bool      // its last loan ran nothing, and was not cancelled

	options map[string]session.Value // as Apply last gave them
	undone  map[string]bool          // the options that SQL may have changed since
	// keepSettings means that what SQL has set outranks the undone options.
	keepSettings bool
	uncommitted  []string // the options that Apply gave within the open transaction

	used     bool          // it has run a client's SQL since its last reset
	history  sqltext.Flags // of all that SQL
	pending  sqltext.Flags // of the SQL that has run since the engine was last asked for its state
	settings []string      // those that SQL has set
	settled  int           // how many of those a rollback would leave

	inTransaction bool
	hasState      bool
}

// isPinned reports whether it holds anything that its user would miss.
func (b *backend) isPinned() bool { return b.inTransaction || b.hasState }

// mayHaveState reports whether it has temp objects, locks or settings, or its open transaction may have made some.
func (b *backend) mayHaveState() bool { return b.hasState || b.pending.Has(sqltext.MayKeep) }

// freshFor is how long the check that came before a description still stands
// for the run that follows it. A connection can die just after any check.
const freshFor = 2 * time.Millisecond

// isAlive asks the database, unless that has just been done.
func (b *backend) isAlive(ctx context.Context) bool {
	if b.onlyDescribed && time.Since(b.checked) < freshFor {
		return true
	}
	ctx, cancel := forChore(ctx)
	defer cancel()
	b.checked = time.Now()
	return b.conn.PingContext(ctx) == nil
}

// destroy closes the connection. A plain Close would put it in the DB's own pool as it is.
func (b *backend) destroy() {
	_ = b.conn.Raw(func(any) error { return driver.ErrBadConn })
	_ = b.conn.Close()
}

// handOver makes b fit for another user. It reports
// whether it could, and in doing so has seen that b is alive.
func (p *Pool) handOver(ctx context.Context, b *backend) bool {
	if !b.used {
		return b.isAlive(ctx)
	}
	if p.Engine.Reset == nil || b.history.Has(sqltext.MayKeep) || p.dialect.remembersWrites && b.history.Has(sqltext.Writes) {
		return false
	}
	ctx, cancel := forChore(ctx)
	defer cancel()
	if p.Engine.Reset(ctx, b.conn) != nil {
		return false
	}
	// Reset may or may not have undone the options, so Apply hears of them all.
	b.undo(slices.Collect(maps.Keys(b.options))...)
	b.used, b.history, b.checked = false, 0, time.Now()
	return true
}

// observe learns what SQL with that effect has left in b. If it fails, b is broken.
func (p *Pool) observe(ctx context.Context, b *backend, e sqltext.Effect) (err error) {
	b.used, b.history, b.pending = true, b.history|e.Flags, b.pending|e.Flags
	b.noteSettings(e)
	switch {
	case p.Engine.InTransaction == nil:
		b.inTransaction = e.Has(sqltext.Opens) || b.inTransaction && !e.Has(sqltext.Ends)
	case e.Has(sqltext.Controls), b.inTransaction && p.dialect.rollsBackUnasked:
		if b.inTransaction, err = ask(ctx, b, p.Engine.InTransaction); err != nil {
			return err
		}
	}
	b.noteUndoneOptions(e)
	if b.inTransaction {
		return nil
	}
	pending := b.pending
	if b.pending = 0; pending.Has(sqltext.Defines) && p.dialect.code != nil {
		p.dialect.code.forget()
	}
	switch {
	case b.history.Has(sqltext.Hides):
		b.hasState = true
	case pending.Has(sqltext.Unknown | sqltext.MayKeep):
		err = p.askForState(ctx, b)
	}
	return err
}

func (b *backend) noteSettings(e sqltext.Effect) {
	if e.Has(sqltext.IsRollback) {
		b.settings = b.settings[:b.settled]
	}
	for _, name := range e.Settings {
		if !slices.Contains(b.settings, name) {
			b.settings = append(b.settings, name)
		}
	}
	if !b.inTransaction || e.Has(sqltext.Ends) {
		b.settled = len(b.settings)
	}
}

func (p *Pool) askForState(ctx context.Context, b *backend) (err error) {
	if len(b.settings) > 0 {
		b.hasState, err = ask(ctx, b, func(ctx context.Context, conn *sql.Conn) (bool, error) {
			return p.dialect.hasSettings(ctx, conn, b.settings)
		})
		if b.hasState || err != nil {
			return err
		}
		b.settings, b.settled = nil, 0
	}
	if b.hasState, err = ask(ctx, b, p.Engine.HasState); b.hasState {
		b.history |= sqltext.MayKeep
	}
	return err
}

// ask runs a hook. It tries twice, because a client's DEALLOCATE ALL makes the
// driver's next use of each statement that it had prepared fail.
func ask(ctx context.Context, b *backend, hook func(context.Context, *sql.Conn) (bool, error)) (bool, error) {
	ctx, cancel := forChore(ctx)
	defer cancel()
	if answer, err := hook(ctx, b.conn); err == nil {
		return answer, nil
	}
	return hook(ctx, b.conn)
}
