package conns

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/flightsession/flightsession/session/sqlsession/internal/dialect"
)

// This file tells the settings that SQL has made from those that the options give.

// customNames returns the custom settings that c may have.
func (c *Conn) customNames() []string {
	names := maps.Clone(c.defined)
	for _, set := range []dialect.Set[string]{c.named, c.unasked.Resets} {
		for name := range set {
			if dialect.IsCustom(name) {
				names.Add(name)
			}
		}
	}
	return dialect.Sorted(names)
}

func (c *Conn) readSettings(ctx context.Context) (map[string]string, error) {
	if c.pool.Dialect == dialect.PostgreSQL {
		return ask(ctx, c, func(ctx context.Context, conn *sql.Conn) (map[string]string, error) {
			return dialect.PostgresSettings(ctx, conn, c.customNames())
		})
	}
	return ask(ctx, c, c.pool.ReadSettings)
}

// askSettings finds the settings that SQL has made, and takes those that it has reset back to the options.
func (c *Conn) askSettings(ctx context.Context, resets dialect.Set[string]) error {
	if c.pool.Dialect != dialect.PostgreSQL && c.pool.ReadSettings == nil {
		return nil
	}
	now, err := c.readSettings(ctx)
	if err == nil {
		err = c.findBase(ctx, now)
	}
	if err != nil {
		return err
	}
	settings, wasReset := map[string]string{}, resets[dialect.AnySetting]
	for name, value := range now {
		custom := dialect.IsCustom(name) && c.pool.Dialect == dialect.PostgreSQL
		if custom && c.base[name] == "" {
			c.defined.Add(name)
		}
		switch base, inBase := c.base[name]; {
		case value == base && (inBase || custom):
		case custom && value == "" && (resets[name] || resets[dialect.AnySetting]), value == c.initial[name] && dialect.IsIdentity(name):
			wasReset = true
		default:
			settings[name] = value
		}
	}
	for name, base := range c.base {
		if _, found := now[name]; !found && base != "" {
			wasReset = true
		}
	}
	c.settings = settings
	if c.user.noteDefined(c.defined); !wasReset {
		return nil
	}
	// No one knows which option gives which setting, so all are applied, and then what SQL has set.
	if err := c.applyBase(ctx); err != nil {
		return err
	}
	return c.restore(ctx, settings)
}

// findBase learns the settings that c's options give, on PostgreSQL, in a transaction that it rolls back. now is what c has.
func (c *Conn) findBase(ctx context.Context, now map[string]string) (err error) {
	custom := c.customNames()
	// An extension's settings gain their defaults when it loads, so a custom one that seems to have changed is looked at again.
	unexplained := func(name string) bool {
		set, isSet := c.settings[name]
		return now[name] != c.base[name] && (!isSet || now[name] != set)
	}
	switch {
	case c.pool.Dialect != dialect.PostgreSQL || c.base != nil && slices.Equal(c.baseOf, custom) && !slices.ContainsFunc(custom, unexplained):
		return nil
	case len(custom) == 0 && len(c.options) == 0:
		c.base, c.baseOf = c.initial, nil
		return nil
	}
	defer func() { err = errors.Join(err, c.Exec(ctx, "ROLLBACK")) }()
	if err := c.Exec(ctx, "BEGIN; SET SESSION AUTHORIZATION DEFAULT; RESET ALL"); err != nil {
		return err
	}
	if err := c.applyBase(ctx); err != nil {
		return err
	}
	if c.base, err = c.readSettings(ctx); err != nil {
		c.base = nil
	}
	c.baseOf = custom
	return err
}

// applyBase gives c the settings that it opened with, and all of its options, and notes nothing.
func (c *Conn) applyBase(ctx context.Context) error {
	ctx, cancel := ForChore(ctx)
	defer cancel()
	p, err := c.pool, c.restoreInitial(ctx)
	if err == nil && p.ApplyOptions != nil && len(c.options) > 0 {
		err = p.ApplyOptions(ctx, c.SQL, c.options)
	}
	for _, name := range slices.Sorted(maps.Keys(c.options)) {
		if err == nil && p.Apply != nil {
			err = p.Apply(ctx, c.SQL, name, c.options[name])
		}
	}
	return err
}

// restoreInitial makes again what the driver set as it connected, which a reset has removed.
func (c *Conn) restoreInitial(ctx context.Context) error {
	settings := maps.Clone(c.initial)
	maps.DeleteFunc(settings, func(name, _ string) bool { return dialect.IsIdentity(name) })
	return c.restore(ctx, settings)
}

func (c *Conn) restore(ctx context.Context, settings map[string]string) error {
	if len(settings) == 0 {
		return nil
	}
	if c.pool.ApplySettings == nil {
		return errors.New("the Engine has no ApplySettings")
	}
	ctx, cancel := ForChore(ctx)
	defer cancel()
	return c.pool.ApplySettings(ctx, c.SQL, settings)
}

// noteReset follows a reset, which may or may not have undone the options.
func (c *Conn) noteReset(ctx context.Context) error {
	for name := range c.options {
		c.stale.Add(name)
	}
	c.settings, c.carried, c.moved = nil, nil, nil
	if c.pool.Dialect == dialect.PostgreSQL {
		return c.restoreInitial(ctx)
	}
	return c.noteBaseline(ctx, nil)
}

// noteBaseline reads what an engine's hooks report before SQL can change it. before is
// what ReadSettings reported before some options were applied, or nil if SQL has set nothing.
func (c *Conn) noteBaseline(ctx context.Context, before map[string]string) (err error) {
	if c.pool.ReadOptions != nil {
		if c.reported, err = ask(ctx, c, c.pool.ReadOptions); err != nil {
			return err
		}
	}
	if c.pool.ReadSettings == nil {
		return nil
	}
	now, err := c.readSettings(ctx)
	if err != nil {
		return err
	}
	base := map[string]string{}
	for name, value := range now {
		if _, fromSQL := c.settings[name]; !fromSQL || value != before[name] {
			base[name] = value
		} else if old, found := c.base[name]; found {
			base[name] = old
		}
	}
	c.base = base
	return nil
}

// giveSettings gives c the settings that its session carries.
func (c *Conn) giveSettings(ctx context.Context, settings map[string]string) error {
	c.reach = max(c.reach, anyone)
	for name := range settings {
		if c.named.Add(name); dialect.IsCustom(name) && c.pool.Dialect == dialect.PostgreSQL {
			c.defined.Add(name)
		}
	}
	if err := c.restore(ctx, settings); err != nil {
		c.Spoil() // It may have some of them.
		return err
	}
	c.settings, c.carried = settings, settings
	if c.pool.ReadOptions != nil {
		c.reported, _ = ask(ctx, c, c.pool.ReadOptions)
	}
	return nil
}

// defineSettings defines the custom settings that c's user has defined on other
// connections, since on one connection they would now be empty and not missing.
func (c *Conn) defineSettings(ctx context.Context) error {
	var missing []string
	for name := range c.user.definedSettings() {
		if !c.defined[name] {
			missing = append(missing, name)
			c.defined.Add(name)
		}
	}
	if missing == nil {
		return nil
	}
	ctx, cancel := ForChore(ctx)
	defer cancel()
	return dialect.PostgresDefine(ctx, c.SQL, missing)
}

// show returns a setting without taking a transaction's snapshot, and without failing the transaction.
func (c *Conn) show(ctx context.Context, setting string) (value string, err error) {
	c.try(ctx, func() bool {
		value, err = ask(ctx, c, func(ctx context.Context, conn *sql.Conn) (string, error) {
			return dialect.PostgresShow(ctx, conn, setting)
		})
		return false
	})
	return value, err
}

// resetToOptions is askSettings for a reset inside a transaction, where a query would take the snapshot.
// It tries each option, and keeps it if that changes a setting which was reset, and no other.
func (c *Conn) resetToOptions(ctx context.Context, r *dialect.Reading) {
	if len(c.options) == 0 || c.pool.Apply == nil {
		return
	}
	ctx, cancel := ForChore(ctx)
	defer cancel()
	resets := r.Resets
	all, watched := resets[dialect.AnySetting], maps.Clone(resets)
	watched.AddAll(c.named)
	before, wasReset := map[string]string{}, dialect.Set[string]{}
	for name := range watched {
		value, err := c.show(ctx, name)
		if err != nil {
			continue
		}
		before[name] = value
		c.try(ctx, func() bool { // The text may have set it again, or never have reached its RESET.
			if (all || resets[name]) && c.Exec(ctx, dialect.PostgresResetOne(name)) == nil {
				after, _ := dialect.PostgresShow(ctx, c.SQL, name)
				wasReset[name] = after == value
			}
			return false
		})
	}
	for _, option := range slices.Sorted(maps.Keys(c.options)) {
		var locally []string
		c.try(ctx, func() (keep bool) {
			if c.pool.Apply(ctx, c.SQL, option, c.options[option]) != nil {
				return false
			}
			keep = all
			for name, value := range before {
				if after, _ := dialect.PostgresShow(ctx, c.SQL, name); after != value && !wasReset[name] {
					return false
				} else if after != value {
					keep, locally = true, append(locally, dialect.PostgresSetLocally(name, after))
				}
			}
			return keep && !r.ResetsLocally
		})
		if r.ResetsLocally && len(locally) > 0 { // Apply would change it for the whole session.
			_ = c.Exec(ctx, strings.Join(locally, ";"))
		}
	}
}
