package session_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v16/arrow/flight"
	"google.golang.org/grpc/codes"

	"github.com/flightsession/flightsession/flightsql"
	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/session"
)

var everyKind = map[string]any{
	"string": "é", "empty": "", "true": true, "false": false, "int": int64(math.MinInt64), "zero": int64(0),
	"float": 0.5, "list": []string{"a", "", strings.Repeat("b", 200)}, "no items": []string{},
}

func TestValuesRoundTrip(t *testing.T) {
	for _, plain := range everyKind {
		v := ft.Must(session.ValueOf(plain))
		ft.Equal(t, v.Any(), plain)
		ft.Equal(t, v.Kind().String(), fmt.Sprintf("%T", plain))
		arrow := ft.Must(flight.NewSessionOptionValue(v.Any()))
		ft.Equal(t, ft.Must(session.ValueOf(&arrow)), v)
	}
	ft.Equal(t, ft.Must(session.ValueOf(nil)), session.Value{})
	_, err := session.ValueOf(5)
	ft.WantCode(t, err, codes.InvalidArgument, "int")

	text := session.NewValue("7\n")
	ft.Equal(t, []any{text.Text(), text.Int64(), text.Bool(), text.Float64(), text.Strings(), text.String()},
		[]any{"7\n", int64(0), false, 0.0, []string(nil), `"7\n"`})
	ft.Equal(t, []any{session.NewValue(int64(-7)).Int64(), session.NewValue(true).Bool(), session.NewValue(1.5).Float64()}, []any{int64(-7), true, 1.5})
}

func TestChangingAListOrASnapshotDoesNotChangeTheSession(t *testing.T) {
	ft.BothModes(t, func(t *testing.T, cfg ft.Config) {
		c := ft.Start(t, cfg).Client()
		ft.OK(t, c.Do(func(ctx context.Context) error {
			list := []string{"a", "b"}
			err := session.Update(ctx, func(s *session.State) error {
				s.SetOption("list", session.NewValue(list))
				list[0] = "changed"
				return nil
			})
			snapshot := ft.Must(session.Get(ctx))
			snapshot.Option("list").Strings()[1] = "changed"
			snapshot.Option("list").Any().([]string)[1] = "changed"
			snapshot.SetOption("other", session.NewValue(true))
			return errors.Join(err, ft.Put(ctx, "last", true))
		}).Err)
		ft.Equal(t, c.Options(), map[string]any{"list": []string{"a", "b"}, "last": true})
	})
}

func TestStateAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var state session.State
	model := map[string]session.Value{}
	for range 2000 {
		name := strings.Repeat(string(rune('a'+random.IntN(4))), 1+random.IntN(4)*50)
		var v session.Value
		if delete(model, name); random.IntN(3) > 0 {
			v = session.NewValue(strings.Repeat("x", random.IntN(200)))
			model[name] = v
		}
		state.SetOption(name, v)
		ft.Equal(t, state.Option(name), v)
		ft.Equal(t, maps.Collect(state.Options()), model)
	}
}

func TestSecretsAreNeverPrinted(t *testing.T) {
	key := session.NewKey()
	raw := ft.Must(base64.StdEncoding.DecodeString(key.Reveal()))
	var logs bytes.Buffer
	logger := slog.New(slog.NewJSONHandler(&logs, &slog.HandlerOptions{Level: slog.LevelDebug}))
	ft.BothModes(t, func(t *testing.T, cfg ft.Config) {
		cfg.Keys, cfg.Store, cfg.Session.Logger = []session.Key{key}, session.NewMemoryStore(), logger
		s := ft.Start(t, cfg)
		r := s.Dial().Set("password", "hunter2")
		c := s.Dial().With("cookie", r.Cookie())
		printed := c.Do(func(ctx context.Context) error {
			state := ft.Must(session.Get(ctx))
			logger.Info("", "state", state, "key", key)
			var text string
			for _, v := range []any{ctx, state, &state, key, struct{ k session.Key }{key}, s.Manager, cfg.Store, flightsql.Config{TicketKeys: cfg.Keys}} {
				text += fmt.Sprintf("%v %+v %#v %s\n", v, v, v, v)
			}
			return errors.New(text)
		}).Err.Error()
		c.End()
		printed += fmt.Sprint(s.Dial().With("cookie", r.Cookie()+"x").Do(nil).Err)
		_, err := s.Manager.Kill(t.Context(), r.Token())
		printed += err.Error() + logs.String()
		ft.Equal(t, strings.Contains(printed, `"msg":"session ended"`), true)
		for _, secret := range []string{"hunter2", r.Token(), key.Reveal(), strings.Trim(fmt.Sprintf("%d", raw[:8]), "[]")} {
			if strings.Contains(printed, secret) {
				t.Errorf("%q is in %s", secret, printed)
			}
		}
	})
}
