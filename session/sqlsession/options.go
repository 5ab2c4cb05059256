package sqlsession

import (
	"context"
	"maps"
	"slices"

	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/sqlsession/internal/conns"
	"github.com/flightsession/flightsession/session/sqlsession/internal/dialect"
)

// Update is [session.Update] for options that the database must accept, and
// makes the Pool fit the Engine field of flightsql.Config. It passes each
// option that f changed to Apply before storing anything. A change that Apply
// refuses is dropped and returned under its name; the rest are stored.
func (p *Pool) Update(ctx context.Context, f func(*session.State) error) (refused map[string]error, err error) {
	if p.Apply == nil && p.Engine.ApplyOptions == nil || f == nil {
		return nil, session.Update(ctx, f)
	}
	l, err := p.lend(ctx, Statement{}, toConfigure)
	if err != nil {
		return nil, err
	}
	defer l.unlock()
	// An option that is set to the value that it has must still reach the database, since
	// SQL may have changed the setting. A blank state shows which those are.
	var named session.State
	_ = f(&named) // If it fails, it fails again below.
	c := l.r.conn
	err = session.Update(ctx, func(s *session.State) error {
		before := *s
		if err := f(s); err != nil {
			return err
		}
		refused = c.Change(ctx, maps.Collect(s.Options()), slices.Collect(maps.Keys(maps.Collect(named.Options()))))
		for name := range refused {
			if old := before.Option(name); old == s.Option(name) {
				delete(refused, name) // Not f's doing; the next statement reports it.
			} else if l.who.call.IsFromHeader(name) { // The session had no value.
				s.SetOption(name, session.Value{})
			} else {
				s.SetOption(name, old)
			}
		}
		if moved, _, _, _ := c.Changes(); len(moved) > 0 {
			s.SetOptions(moved)
		}
		return nil
	})
	if err != nil {
		c.Spoil() // The options may have replaced a setting that the session still has.
		return nil, err
	}
	_, _, carried, _ := c.Changes()
	c.Stored(carried)
	if state, _ := session.Get(ctx); l.role == owner {
		l.r.options = maps.Collect(state.Options())
	}
	if c.Ask(ctx, new(dialect.Reading)) != nil {
		l.loseConnection(brokenConnection)
		return refused, nil
	}
	if l.role != owner {
		return refused, nil
	}
	return refused, l.keepRest(conns.Succeeded)
}
