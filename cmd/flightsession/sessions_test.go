package main

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"google.golang.org/grpc"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/storeurl"
	"github.com/flightsession/flightsession/internal/testkit/sessioncall"
	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/middleware"
	"github.com/flightsession/flightsession/session"
)

func runSessions(t *testing.T, args ...string) (string, error) {
	return run(t, append([]string{"sessions"}, args...)...)
}

// A sessionsFixture is a server's manager on the store that the command reads.
type sessionsFixture struct {
	t         *testing.T
	url       string
	intercept grpc.UnaryServerInterceptor
}

type sessionsPrincipalKey struct{}

func newSessionsFixture(t *testing.T, url string) sessionsFixture {
	store, closeStore, err := storeurl.Open(t.Context(), url)
	testserver.Must(t, err)
	t.Cleanup(closeStore)
	manager, err := session.NewStateful(store, session.Config{
		Principal: func(ctx context.Context) (string, error) { return ctx.Value(sessionsPrincipalKey{}).(string), nil },
	})
	testserver.Must(t, err)
	t.Cleanup(func() { testserver.Must(t, manager.Shutdown(context.Background())) })
	interceptors, err := middleware.Server(manager, middleware.Config{})
	testserver.Must(t, err)
	return sessionsFixture{t, url, interceptors.Unary}
}

// start returns a new session's id, and a way to ask whether it is refused.
func (f sessionsFixture) start(principal string) (id string, lost func() bool) {
	ctx := context.WithValue(f.t.Context(), sessionsPrincipalKey{}, principal)
	ctx, err := sessioncall.Start(ctx, f.intercept, func(s *session.State) error {
		s.SetOption("catalog", session.NewValue("sales"))
		return nil
	})
	testserver.Must(f.t, err)
	state, err := sessioncall.Get(ctx, f.intercept)
	testserver.Must(f.t, err)
	return state.ID, func() bool {
		_, err := sessioncall.Get(ctx, f.intercept)
		return errors.Is(err, session.ErrLost)
	}
}

func (f sessionsFixture) run(args ...string) string {
	f.t.Helper()
	out, err := runSessions(f.t, append(args, "--store", f.url)...)
	testserver.Must(f.t, err)
	return out
}

type listedSession struct {
	ID, Principal string
	Created       time.Time
	LastUsed      time.Time `json:"last_used"`
}

func (f sessionsFixture) list(args ...string) (sessions []listedSession) {
	f.t.Helper()
	testserver.Must(f.t, json.Unmarshal([]byte(f.run(append(args, "list", "--format", "json")...)), &sessions))
	return sessions
}

func TestSessionsListAndKill(t *testing.T) {
	for name, start := range map[string]func(testserver.TB) *testserver.Store{"redis": testserver.Redis, "postgres": testserver.Postgres} {
		t.Run(name, func(t *testing.T) {
			f := newSessionsFixture(t, start(t).URL)
			if got := f.list(); got == nil || len(got) != 0 {
				t.Errorf("an empty store lists %#v", got)
			}

			const several = 250 // pages
			before := time.Now().Truncate(time.Second)
			var readerLost func() bool
			for range several {
				_, readerLost = f.start("reader")
			}
			writer, writerLost := f.start("writer")
			anonymous, anonymousLost := f.start("")

			if all := f.list(); len(all) != several+2 {
				t.Errorf("listed %d sessions", len(all))
			}
			got := f.list("--principal", "writer")
			if len(got) != 1 || got[0].ID != writer || got[0].Principal != "writer" ||
				got[0].Created.Before(before) || got[0].LastUsed.Before(before) || got[0].LastUsed.After(time.Now()) {
				t.Fatalf("the writer's sessions are %+v", got)
			}
			table := strings.Fields(f.run("list", "--principal", "writer"))
			want := []string{"ID", "CREATED", "LAST", "USED", "PRINCIPAL", writer, got[0].Created.Format(time.RFC3339), got[0].LastUsed.Format(time.RFC3339), "writer"}
			if !slices.Equal(table, want) {
				t.Errorf("the table has %q, want %q", table, want)
			}

			if out := f.run("kill", "--principal", "reader", "--format", "json"); out != `{"killed":250}`+"\n" || !readerLost() || writerLost() {
				t.Errorf("killing the reader printed %q; lost: reader %t, writer %t", out, readerLost(), writerLost())
			}
			if out := f.run("kill", "--principal", "reader"); !strings.HasPrefix(out, "Sessions killed: 0\n") || !strings.Contains(out, "that have no session") {
				t.Errorf("killing a user with no session printed %q", out)
			}
			if out := f.run("kill", writer); out != "Sessions killed: 1\n" || !writerLost() || anonymousLost() {
				t.Errorf("killing by id printed %q; lost: writer %t, anonymous %t", out, writerLost(), anonymousLost())
			}
			out, err := runSessions(t, "kill", "--store", f.url, writer, "a-token-by-mistake", anonymous)
			if out != "Sessions killed: 1\n" || !anonymousLost() || err == nil || strings.Contains(err.Error(), "mistake") ||
				!strings.Contains(err.Error(), "no live session has the id "+writer) || !strings.Contains(err.Error(), "argument 2") {
				t.Errorf("killing a dead, a bad and a live id printed %q and returned %v", out, err)
			}
			if left := f.list(); len(left) != 0 {
				t.Errorf("%+v remain", left)
			}
		})
	}
}

func TestSessionsPrincipalsStayText(t *testing.T) {
	f := newSessionsFixture(t, testserver.Redis(t).URL)
	for principal, cell := range map[string]string{
		"":                  `-`,
		"-":                 `"-"`,
		"café%s":            `café%s`,
		"reader ":           `"reader "`,
		"\x1b[2J\r\nx\ty":   `"\x1b[2J\r\nx\ty"`,
		"\u009b2J\x7f":      `"\u009b2J\x7f"`,
		"\u202eb\U000e0041": `"\u202eb\U000e0041"`,
		"\x9b2J":            `"\x9b2J"`,
	} {
		id, _ := f.start(principal)
		table, text := f.run("list"), f.run("list", "--format", "json")
		if !strings.HasSuffix(table, "Z  "+cell+"\n") {
			t.Errorf("the table for %q is %q", principal, table)
		}
		if strings.ContainsFunc(table+text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("a control character got through: %q, %q", table, text)
		}
		if got := f.list(); got[0].Principal != strings.ToValidUTF8(principal, "\ufffd") {
			t.Errorf("the JSON for %q decodes to %q", principal, got[0].Principal)
		}
		f.run("kill", id)
	}
}

func TestSessionsBadUsage(t *testing.T) {
	url := "redis://:hunter2@" + testserver.FreeAddr(t)
	for line, want := range map[string]string{
		"list":                             "--store is required",
		"list URL":                         "takes no arguments",
		"list --store memory":              "private to its server",
		"list --store URL --format xml":    "table or json",
		"list --store URL":                 "connection refused",
		"kill --store URL":                 "either session ids or --principal",
		"kill --store URL --principal a 1": "either session ids or --principal",
		"kill --store URL --principal=":    "--principal is empty",
		"URL":                              "takes list or kill",
	} {
		out, err := runSessions(t, strings.Fields(strings.ReplaceAll(line, "URL", url))...)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(out+err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", line, err, want)
		}
	}
}
