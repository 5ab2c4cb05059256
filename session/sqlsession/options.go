package sqlsession

import (
	"context"
	"maps"
	"slices"

	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession/internal/sqltext"
)

// Update is [session.Update] for options that the database must accept, and
// makes the Pool fit the Engine field of flightsql.Config. It passes each
// option that f changed to Apply before storing anything. A change that Apply
// refuses is dropped and returned under its name; the rest are stored.
func (p *Pool) Update(ctx context.Context, f func(*session.State) error) (refused map[string]error, err error) {
	if p.Apply == nil || f == nil {
		return nil, session.Update(ctx, f)
	}
	c, err := p.lend(ctx, Statement{}, toConfigure)
	if err != nil {
		return nil, err
	}
	defer c.Close() //nolint:errcheck // It fails only after a statement.
	// SQL may have changed a setting since, so an option that is set to the
	// value that it has must still reach the engine. A blank state shows which those are.
	var named session.State
	if c.backend.isPinned() && f(&named) == nil {
		for name := range named.Options() {
			c.backend.undo(name)
		}
	}
	err = session.Update(ctx, func(s *session.State) error {
		before := *s
		if err := f(s); err != nil {
			return err
		}
		refused = p.apply(ctx, c.backend, maps.Collect(s.Options()))
		for name := range refused {
			if old := before.Option(name); old == s.Option(name) {
				delete(refused, name) // Not f's doing; the next statement reports it.
			} else if c.visit.who.call.HeaderOf(name) != "" { // The session had no value.
				s.SetOption(name, session.Value{})
			} else {
				s.SetOption(name, old)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if c.visit.own {
		c.visit.seat.latest, _ = session.Get(ctx)
	}
	return refused, nil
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
func (v *visit) applyAll(b *backend, want map[string]session.Value) error {
	for name, err := range v.apply(v.ctx, b, want) {
		return v.who.call.CannotApply(name, err)
	}
	return nil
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
