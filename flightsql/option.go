package flightsql

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/flightsession/flightsession/session"
)

// An Option declares a session option, or a family of them.
type Option struct {
	// Name is the option's name, or a pattern in which each * stands for any
	// text, as in "app.*". An exact name wins; then the first pattern does.
	Name string
	// Kind is the option's type. A client's value is converted to it from text
	// as drivers send it ("5", " TRUE ", a JSON list of strings), and between
	// numbers where nothing is lost. Zero means Default's kind, or if there is
	// no Default, any value as it comes.
	//
	// As a bool, text may be true, t, 1, false, f or 0, in any case. As an int64 it may
	// be "5.0". An empty string is a value; only a request with no value erases an option.
	Kind session.Kind
	// Default is what GetSessionOptions and [Option.Value] give while the option
	// is not set. A pattern has none. An engine's Apply never gets it, so a new
	// connection must start with the same default.
	Default session.Value
	// Validate, if not nil, gets each value that a client sets, once converted,
	// with the call's context. An error is answered as INVALID_VALUE. It must be
	// safe for concurrent use. Erasing and the default are not validated.
	Validate func(context.Context, session.Value) error
	// SetOnce refuses, with ERROR, to change or erase the option once it is set.
	SetOnce bool
	// ServerOnly lets clients read the option and refuses, with INVALID_NAME,
	// to let them set it. Handlers set it with [session.Update].
	ServerOnly bool
	// ApplyLater is for an option that [Config.Engine] ignores or never refuses.
	// A request of only such options neither opens the engine nor waits for it.
	// Its Apply gets them before its next use.
	ApplyLater bool
	// Header, if set, names a request header that gives the option's value for
	// one call. It is for clients that keep no cookies or cannot set options, and
	// it starts no session. A value that is set in the session outranks it.
	//
	// The header's text is converted and validated as a set's is, and a bad one
	// fails the call with INVALID_ARGUMENT. Handlers, resources and sealed tickets
	// see it as any other option. A pattern cannot have a Header, and neither can
	// an option that is SetOnce or ServerOnly.
	Header string
}

// Value returns the option as s has it, or its default.
func (o Option) Value(s session.State) session.Value {
	if v := s.Option(o.Name); v != (session.Value{}) {
		return v
	}
	return o.Default
}

// declarations are the checked Options of a server.
type declarations struct {
	exact    map[string]*Option
	patterns []*Option
	defaults []*Option // those that have one

	fromHeaders []*Option         // those that have a Header, in order of name
	headerNames map[string]string // their headers, by the option's name
}

func declare(options []Option) (declarations, error) {
	if len(options) == 0 {
		options = []Option{{Name: "*"}}
	}
	d := declarations{exact: map[string]*Option{}, headerNames: map[string]string{}}
	seen := map[string]bool{}
	for _, o := range options {
		err := cmp.Or(o.resolve(), o.checkHeader())
		if seen[o.Name] {
			err = errors.New("it is declared twice")
		}
		if err != nil {
			return d, fmt.Errorf("flightsql: option %q: %w", o.Name, err)
		}
		seen[o.Name] = true
		if o.isPattern() {
			d.patterns = append(d.patterns, &o)
		} else {
			d.exact[o.Name] = &o
		}
		if o.Default.Kind() != session.KindNone {
			d.defaults = append(d.defaults, &o)
		}
		if o.Header != "" {
			d.fromHeaders, d.headerNames[o.Name] = append(d.fromHeaders, &o), o.Header
		}
	}
	slices.SortFunc(d.fromHeaders, func(a, b *Option) int { return strings.Compare(a.Name, b.Name) })
	return d, nil
}

func (o *Option) isPattern() bool { return strings.Contains(o.Name, "*") }

// resolve checks o, and fills in its kind.
func (o *Option) resolve() error {
	switch kind := o.Default.Kind(); {
	case o.Name == "" || !utf8.ValidString(o.Name):
		return errors.New("its name is empty or not UTF-8")
	case o.Kind < session.KindNone || o.Kind > session.KindStrings:
		return fmt.Errorf("%v is not a kind", o.Kind)
	case kind == session.KindNone:
		return nil
	case o.isPattern():
		return errors.New("a pattern cannot have a default")
	case o.Kind != session.KindNone && o.Kind != kind:
		return fmt.Errorf("its kind is %v and its default is a %v", o.Kind, kind)
	case !validText(o.Default.Any()):
		return errors.New("its default is not UTF-8")
	default:
		o.Kind = kind
	}
	return nil
}

func (d declarations) find(name string) *Option {
	if o := d.exact[name]; o != nil {
		return o
	}
	for _, o := range d.patterns {
		if matches(o.Name, name) {
			return o
		}
	}
	return nil
}

// matches reports whether name fits a pattern that has at least one *.
func matches(pattern, name string) bool {
	part, pattern, _ := strings.Cut(pattern, "*")
	name, ok := strings.CutPrefix(name, part)
	for ok {
		var more bool
		if part, pattern, more = strings.Cut(pattern, "*"); !more {
			return strings.HasSuffix(name, part)
		}
		_, name, ok = strings.Cut(name, part)
	}
	return false
}
