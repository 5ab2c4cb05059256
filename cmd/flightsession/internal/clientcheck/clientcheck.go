// Package clientcheck tests the cookie jar of a Flight client in any language.
// It is what "flightsession check-client" runs.
//
// The client is reached through a driver: a program that speaks the line
// protocol in docs/interop.md. Each check connects the driver to a new server on
// loopback, sends it cookies as some real server does, and looks at the cookies
// that its next calls carry.
package clientcheck

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/flightsession/flightsession/integration"
)

// Config says which driver to test, and how.
type Config struct {
	// Program is the driver and its arguments.
	Program []string
	// Skip names checks to leave out.
	Skip []string
	// Timeout bounds the wait for each answer. The first includes the time that
	// the driver takes to start.
	Timeout time.Duration
}

// A suite is one run of the checks.
type suite struct {
	ctx context.Context
	cfg Config

	driver *driver // nil until a check needs one
	// servers run until the suite ends, since a client may close an earlier
	// connection at any time.
	servers []*server

	lacks  map[command]string // why the driver cannot run a command
	failed []string           // the names of the checks that have failed
	hungIn string             // the check in which the driver stopped answering
}

// skipped is the reason why a check does not apply.
type skipped string

func (s skipped) Error() string { return string(s) }

// A setupError is a fault of this machine or of the command line, and not of the client.
type setupError struct{ error }

// Run runs every check, and returns one result for each. A fault of the client
// or its driver is a result. An error means that there is no verdict, and comes
// with the results so far.
func Run(ctx context.Context, cfg Config) ([]integration.Result, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	s := &suite{ctx: ctx, cfg: cfg, lacks: map[command]string{}}
	defer s.stop()

	var results []integration.Result
	judged := false
	for _, c := range checks {
		err := s.run(c)
		if ctx.Err() != nil {
			return results, ctx.Err()
		}
		if errors.As(err, new(setupError)) {
			return results, err
		}
		r := s.record(c, err)
		results = append(results, r)
		// A driver that only speaks the protocol has shown nothing about its jar.
		judged = judged || r.Status == integration.Fail || r.Status == integration.Pass && c.name != protocolCheck && !c.warns
	}
	if !judged {
		return results, errors.New("every check of the client's cookies was skipped")
	}
	return results, nil
}

func (cfg Config) validate() error {
	for _, name := range cfg.Skip {
		if name == protocolCheck {
			return fmt.Errorf("cannot skip %q: it finds out which commands the driver has", name)
		}
		if !slices.ContainsFunc(checks, func(c check) bool { return c.name == name }) {
			return fmt.Errorf("cannot skip %q: there is no such check", name)
		}
	}
	if cfg.Timeout <= 0 {
		return errors.New("the timeout must be more than zero")
	}
	return nil
}

// run runs a check once for each command on which it can send its cookies.
func (s *suite) run(c check) error {
	switch {
	case slices.Contains(s.cfg.Skip, c.name):
		return skipped("left out on request")
	case slices.Contains(s.failed, protocolCheck):
		return skipped("needs " + protocolCheck + " to pass")
	case s.hungIn != "":
		return skipped("the driver hung in " + s.hungIn)
	case c.name == protocolCheck:
		return s.try(c, "")
	case slices.Contains(s.failed, sessionCheck):
		return skipped("needs " + sessionCheck + " to pass")
	}
	carriers := s.available(c.carriers...)
	switch {
	case len(s.available(set, query)) == 0:
		return skipped("needs the set or the query command")
	case s.lacks[c.needs] != "":
		return skipped(s.lacks[c.needs])
	case len(c.carriers) == 0:
		return s.try(c, "")
	case len(carriers) == 0:
		return skipped(s.lacks[c.carriers[0]])
	}
	for _, carrier := range carriers {
		if err := s.try(c, carrier); err != nil {
			return err
		}
	}
	return nil
}

// available returns those of the commands that the driver has.
func (s *suite) available(commands ...command) []command {
	return slices.DeleteFunc(slices.Clone(commands), func(c command) bool { return s.lacks[c] != "" })
}

// try runs a check on a new connection to a new server.
func (s *suite) try(c check, carrier command) error {
	server, err := s.newServer()
	if err != nil {
		return err
	}
	t := &trial{suite: s, server: server, carrier: carrier}
	if err := t.connect(); err != nil {
		return err
	}
	return c.run(t)
}

// record turns the outcome of a check into its result, and notes what later checks must know.
func (s *suite) record(c check, err error) integration.Result {
	r := integration.Result{Name: c.name, Status: integration.Pass, NeededBy: c.neededBy, Expects: c.expects, Breaks: c.breaks}
	if err == nil {
		if c.name == protocolCheck {
			// A bug in a driver looks the same as a command that it lacks, so its author must see these.
			r.Detail = strings.Join(slices.Sorted(maps.Values(s.lacks)), "; ")
		}
		return r
	}
	r.Status, r.Detail = integration.Fail, err.Error()
	if errors.As(err, new(skipped)) {
		r.Status = integration.Skip
	} else if fault := (*driverFault)(nil); errors.As(err, &fault) {
		s.stopDriver()
		if fault.kind == hung {
			s.hungIn = c.name
		}
	} else if c.warns {
		r.Status = integration.Warn
	}
	if r.Status == integration.Fail {
		s.failed = append(s.failed, c.name)
	}
	return r
}

func (s *suite) newServer() (*server, error) {
	server, err := startServer()
	if err != nil {
		return nil, setupError{fmt.Errorf("cannot start a server on loopback: %w", err)}
	}
	s.servers = append(s.servers, server)
	return server, nil
}

func (s *suite) stopDriver() {
	if s.driver != nil {
		s.driver.stop()
		s.driver = nil
	}
}

func (s *suite) stop() {
	s.stopDriver()
	for _, server := range s.servers {
		server.stop()
	}
}
