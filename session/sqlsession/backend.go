package sqlsession

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession/internal/sqltext"
)

// A backend is one connection to the database, and what is known to be in it.
// It has one user at a time: a [Conn], the holder of a seat's turn, or the idle list.
type backend struct {
	conn      *sql.Conn
	lastUser  *seat // nil for a caller with no session
	idleSince time.Time

	options map[string]session.Value // as Apply last gave them
	undone  map[string]bool          // the options that SQL may have changed since
	// keepSettings means that what SQL has set outranks the undone options.
	keepSettings bool
	uncommitted  []string // the options that Apply gave within the open transaction

	used     bool          // it has run a client's SQL since its last reset
	history  sqltext.Flags // of all that SQL
	pending  sqltext.Flags // of the SQL that has run since the engine was last asked for its state
	settings []string      // those that SQL has set

	inTransaction bool
	hasState      bool
}

// isPinned reports whether it holds anything that its user would miss.
func (b *backend) isPinned() bool { return b.inTransaction || b.hasState }

// mayOutlastTransaction reports whether the open transaction may have made
// state that its rollback would leave.
func (b *backend) mayOutlastTransaction() bool { return b.pending.Has(sqltext.Outlasts) }

// isAlive asks the database.
func (b *backend) isAlive(ctx context.Context) bool {
	ctx, cancel := forChore(ctx)
	defer cancel()
	return b.conn.PingContext(ctx) == nil
}

// destroy closes the connection. A plain Close would put it in the DB's own pool as it is.
func (b *backend) destroy() {
	_ = b.conn.Raw(func(any) error { return driver.ErrBadConn })
	_ = b.conn.Close()
}

// undo has the next apply give those options again.
func (b *backend) undo(names ...string) {
	if b.undone == nil {
		b.undone = map[string]bool{}
	}
	for _, name := range names {
		b.undone[name] = true
	}
}

// apply brings b to the options in want, and returns the refusals by name.
func (p *Pool) apply(ctx context.Context, b *backend, want map[string]session.Value) (refused map[string]error) {
	if p.Apply == nil || len(b.undone) == 0 && maps.Equal(b.options, want) {
		return nil
	}
	ctx, cancel := forChore(ctx)
	defer cancel()
	refused = map[string]error{}
	give := func(name string, v session.Value) {
		if err := p.applyOne(ctx, b, name, v); err != nil {
			refused[name] = err
		}
	}
	if b.keepSettings && len(b.settings) > 0 && p.dialect.saveSettings != nil {
		restore, err := p.dialect.saveSettings(ctx, b.conn, b.settings)
		for _, name := range slices.Sorted(maps.Keys(b.undone)) {
			if err != nil {
				return map[string]error{name: err}
			}
			if give(name, b.options[name]); restore != "" {
				_, err = b.conn.ExecContext(ctx, restore)
			}
		}
	}
	b.keepSettings = false
	names := slices.Concat(slices.Collect(maps.Keys(b.options)), slices.Collect(maps.Keys(b.undone)), slices.Collect(maps.Keys(want)))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if b.undone[name] || b.options[name] != want[name] {
			give(name, want[name])
		}
	}
	return refused
}

func (p *Pool) applyOne(ctx context.Context, b *backend, name string, v session.Value) error {
	// A refused option must not cost the client its transaction.
	guarded := b.inTransaction && p.dialect.failureAborts
	if guarded {
		if err := chore(ctx, b.conn, "SAVEPOINT flightsession_option"); err != nil {
			return err
		}
		defer chore(ctx, b.conn, "RELEASE flightsession_option") //nolint:errcheck // The next statement would fail too.
	}
	if err := p.Apply(ctx, b.conn, name, v); err != nil {
		if guarded {
			_ = chore(ctx, b.conn, "ROLLBACK TO flightsession_option")
		}
		return err
	}
	delete(b.undone, name)
	if b.options[name] = v; v == (session.Value{}) {
		delete(b.options, name)
	}
	if b.inTransaction && !slices.Contains(b.uncommitted, name) {
		b.uncommitted = append(b.uncommitted, name)
	}
	return nil
}

// applyAll is apply for a statement, which must not run without all of its options.
func (p *Pool) applyAll(ctx context.Context, b *backend, want map[string]session.Value) error {
	for name, err := range p.apply(ctx, b, want) {
		return refusal("option %.64q cannot be applied: %.500s", name, status.Convert(err).Message())
	}
	return nil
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
	b.used, b.history = false, 0
	return true
}

// observe learns what SQL with that effect has left in b. If it fails, b is broken.
func (p *Pool) observe(ctx context.Context, b *backend, e sqltext.Effect) (err error) {
	b.used, b.history, b.pending = true, b.history|e.Flags, b.pending|e.Flags
	for _, name := range e.Settings {
		if !slices.Contains(b.settings, name) {
			b.settings = append(b.settings, name)
		}
	}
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

// noteUndoneOptions marks the options that SQL with that effect may have undone.
func (b *backend) noteUndoneOptions(e sqltext.Effect) {
	if e.Has(sqltext.Resets) {
		b.undo(slices.Collect(maps.Keys(b.options))...)
		b.keepSettings = true
	}
	// A commit may fail, and so roll back too.
	if len(b.uncommitted) > 0 && (e.Has(sqltext.RollsBack|sqltext.Ends) || !b.inTransaction) {
		b.undo(b.uncommitted...)
		b.keepSettings = !e.Has(sqltext.RollsBack)
	}
	if !b.inTransaction {
		b.uncommitted = nil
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
		b.settings = nil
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
