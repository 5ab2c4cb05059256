// Package integration checks the sessions of any Flight SQL server, whoever
// wrote it, against the Flight specification and the habits of real clients.
// It is what "flightsession check" runs.
//
// The package links no Arrow package, so the tests of a server on any Arrow
// major version can import it. The directories below it hold Arrow's
// session_options scenario and the interoperability matrix.
package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// Config says how [Check] logs in and what it may do. The zero value suits a
// server that needs no login and accepts options whose names start with "app.".
type Config struct {
	// Username and Password are sent as Basic credentials in a Handshake, once
	// for each session.
	Username string
	Password string `json:"-"`
	// Header is sent with every call: an API key, say. It must not name an
	// existing session, so a cookie is refused.
	Header metadata.MD `json:"-"`

	// Options are the options that Check may set, each with values that the
	// server accepts and reports back unchanged: string, bool, int64, float64
	// or []string. Two options with two values each leave the fewest checks
	// skipped.
	Options map[string][]any
	// OptionPrefix lets Check set any option whose name starts with it, to any
	// value. With neither Options nor OptionPrefix, Check uses "app.check_",
	// and also tries the name "lol_invalid" to provoke a refusal.
	OptionPrefix string

	// Malformed allows cookies that the server never issued. They crash some servers.
	Malformed bool
	// Warnings adds the checks that end in [Warn] where others would fail.
	Warnings bool
	// Skip names checks to leave out.
	Skip []string
	// Timeout bounds each call. Zero means 10 seconds.
	Timeout time.Duration
}

// Format prints c without its password and headers, whatever the verb.
func (c Config) Format(f fmt.State, _ rune) {
	fmt.Fprintf(f, "{Username:%q Options:%v OptionPrefix:%q Malformed:%t Warnings:%t Skip:%q Timeout:%s}",
		c.Username, c.Options, c.OptionPrefix, c.Malformed, c.Warnings, c.Skip, c.Timeout)
}

// A Status is the outcome of one check.
type Status string

// The outcomes. A check is skipped when it does not apply to the server, when
// the [Config] does not allow it, or when a failed check leaves it no meaning.
const (
	Pass Status = "pass"
	Fail Status = "fail"
	Skip Status = "skip"
	// Warn is how a check ends in place of failing if it asks for more than a
	// correct server must do. Such checks run only with [Config.Warnings].
	Warn Status = "warn"
)

// A Result is the outcome of one check. Its text holds no control character,
// cookie value, token or password.
type Result struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	// NeededBy is "spec" if the Flight specification asks for the behaviour,
	// and "client" if only real clients do.
	NeededBy string `json:"needed_by"`
	// Expects says what a server must do to pass.
	Expects string `json:"expects"`
	// Breaks names who suffers if it does not.
	Breaks string `json:"breaks"`
	// Detail says why the check failed or was skipped.
	Detail string `json:"detail,omitempty"`
}

// Check runs every check against the server behind conn, and returns one result
// for each. conn must have no cookie jar of its own. Check touches only sessions
// that it starts, and closes them.
//
// A fault of the server is a result. An error means that there is no verdict:
// cfg is invalid, the server is unreachable, has no sessions or refuses the
// login or an option, or ctx ended. If there is none because too many checks
// were skipped, the results come with the error and give the reasons.
func Check(ctx context.Context, conn grpc.ClientConnInterface, cfg Config) ([]Result, error) {
	for _, name := range cfg.Skip {
		if !slices.ContainsFunc(checks, func(c check) bool { return c.name == name }) {
			return nil, fmt.Errorf("cannot skip %q: there is no such check", name)
		}
	}
	t, err := newTarget(ctx, conn, cfg)
	if err != nil {
		return nil, err
	}
	if err := t.survey(); err != nil {
		return nil, errors.Join(ctx.Err(), err)
	}
	var results []Result
	var passed, failed bool
	for _, c := range checks {
		if c.warns() && !cfg.Warnings {
			continue
		}
		r := Result{Name: c.name, Status: Pass, NeededBy: c.neededBy, Expects: c.expects, Breaks: c.breaks}
		if err := t.run(c); err != nil {
			r.Status, r.Detail = Fail, err.Error()
			if reason := skipped(""); errors.As(err, &reason) {
				r.Status, r.Detail = Skip, string(reason)
			} else if c.warns() {
				r.Status = Warn
			}
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		results = append(results, r)
		passed, failed = passed || r.Status == Pass && !c.warns(), failed || r.Status == Fail
	}
	switch {
	case failed:
	case t.broken != nil:
		return results, during("set-get was left out, and the other checks need it to pass", t.broken)
	case !passed:
		return results, errors.New("every check that can fail was skipped")
	}
	return results, nil
}
