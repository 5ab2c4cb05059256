package formats

import (
	"context"
	"encoding/json"
	"os"
	"testing"
	"time"

	"github.com/apache/arrow/go/v16/arrow/flight"

	"github.com/flightsession/flightsession/flightsql"
	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
	"github.com/flightsession/flightsession/session"
)

// vectors is one of each thing that a user can have stored. Every test runs on
// fake time, which starts at the moment that they were made.
type vectors struct {
	Token, Clock, Ticket   string
	StatefulToken, Renewed string
	Killed                 string // a stateful token
	Closed, OfBanned       string // stateless tokens
	Records, Revocations   map[string]session.Record
}

var (
	options = map[string]any{"text": "é", "flag": true, "integer": int64(-7), "real": 0.25, "list": []string{"a", ""}}
	secret  = session.NewValue("\xff\x00")
)

const (
	dir  = "testdata/v1/"
	user = "reader"
	// age is enough for a clock to be due.
	age = 30 * time.Minute
)

func frozen() (v vectors) {
	if err := json.Unmarshal(ft.Must(os.ReadFile(dir+"vectors.json")), &v); err != nil {
		panic(err)
	}
	return v
}

// servers returns one of each mode, with the frozen keys.
func servers(t *testing.T, records, revocations session.Store) (stateful, stateless *ft.Server) {
	keys := ft.Must(session.ReadKeyFile(dir + "session.keys"))
	cfg := ft.Config{Store: records, Keys: keys, Session: session.Config{Principal: ft.Principal}, SQL: flightsql.Config{TicketKeys: keys}}
	stateful = ft.Start(t, cfg)
	cfg.Stateless, cfg.Session.Revocations = true, revocations
	return stateful, ft.Start(t, cfg)
}

func holding(s *ft.Server, token string) ft.Client {
	return s.Dial().With("cookie", s.Cookie+"="+token)
}

// A recorder is a store that also keeps the last record under each key.
type recorder struct {
	session.Store
	records map[string]session.Record
}

func (r recorder) Save(ctx context.Context, key string, record session.Record, prevRev uint64) error {
	r.records[key] = record
	return r.Store.Save(ctx, key, record, prevRev)
}

// produce makes vectors with today's code.
func produce(t *testing.T) vectors {
	v := vectors{Records: map[string]session.Record{}, Revocations: map[string]session.Record{}}
	stateful, stateless := servers(t, recorder{session.NewMemoryStore(), v.Records}, recorder{session.NewMemoryStore(), v.Revocations})
	start := func(s *ft.Server, principal string) string {
		return s.Dial().As(principal).Do(func(ctx context.Context) error {
			return session.Update(ctx, func(s *session.State) error {
				for name, value := range options {
					s.SetOption(name, ft.Must(session.ValueOf(value)))
				}
				s.SetData("secret", secret)
				return nil
			})
		}).Token()
	}
	v.StatefulToken, v.Killed = start(stateful, user), start(stateful, user)
	v.Renewed = holding(stateful, start(stateful, "")).Do(ft.Renewing(user)).Token()
	v.Token, v.Closed, v.OfBanned = start(stateless, user), start(stateless, user), start(stateless, "banned")
	c := holding(stateless, v.Token).As(user)
	v.Ticket = string(ft.Must(c.GetFlightInfo(c.Ctx, &flight.FlightDescriptor{Cmd: []byte("payload")})).Endpoint[0].Ticket.Ticket)
	ft.Must(stateful.Manager.Kill(t.Context(), ft.Must(holding(stateful, v.Killed).As(user).State()).ID))
	holding(stateless, v.Closed).As(user).End()
	ft.Must(stateless.Manager.KillPrincipal(t.Context(), "banned"))
	time.Sleep(age - time.Millisecond) // KillPrincipal took the rest.
	v.Clock = c.Do(nil).Token()
	return v
}
