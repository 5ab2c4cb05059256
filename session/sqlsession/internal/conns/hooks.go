package conns

import (
	"context"
	"database/sql"

	"github.com/flightsession/flightsession/internal/fault"
	"github.com/flightsession/flightsession/session"
)

// recoverHooks turns a hook's panic into its error. Otherwise the pool would lose track
// of a connection half way through a change, and a hook that a timer runs would end the process.
func (cfg *Config) recoverHooks() {
	cfg.Connector, cfg.InTransaction, cfg.HasState = asking(cfg.Connector), asking(cfg.InTransaction), asking(cfg.HasState)
	cfg.ReadSettings, cfg.ReadOptions = asking(cfg.ReadSettings), asking(cfg.ReadOptions)
	cfg.ApplySettings, cfg.ApplyOptions = giving(cfg.ApplySettings), giving(cfg.ApplyOptions)
	if reset := cfg.Reset; reset != nil {
		cfg.Reset = func(ctx context.Context, conn *sql.Conn) error {
			return fault.Recover(func() error { return reset(ctx, conn) })
		}
	}
	if apply := cfg.Apply; apply != nil {
		cfg.Apply = func(ctx context.Context, conn *sql.Conn, name string, v session.Value) error {
			return fault.Recover(func() error { return apply(ctx, conn, name, v) })
		}
	}
}

func asking[Subject, Answer any](hook func(context.Context, Subject) (Answer, error)) func(context.Context, Subject) (Answer, error) {
	if hook == nil {
		return nil
	}
	return func(ctx context.Context, subject Subject) (answer Answer, err error) {
		err = fault.Recover(func() (err error) {
			answer, err = hook(ctx, subject)
			return err
		})
		return answer, err
	}
}

func giving[T any](hook func(context.Context, *sql.Conn, T) error) func(context.Context, *sql.Conn, T) error {
	if hook == nil {
		return nil
	}
	return func(ctx context.Context, conn *sql.Conn, what T) error {
		return fault.Recover(func() error { return hook(ctx, conn, what) })
	}
}
