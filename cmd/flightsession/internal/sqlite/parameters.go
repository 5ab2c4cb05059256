package sqlite

import (
	"context"
	"strconv"
	"strings"
)

// maxParameters is SQLite's limit.
const maxParameters = 32766

// Parameters numbers the parameters of a script, across its statements.
type Parameters struct {
	// Names has an entry for each argument. It is empty where the SQL gives no name.
	Names     []string
	positions map[string]int
}

// Add notes the next parameter in the SQL, and returns the index of its
// argument. A name takes one argument however often it appears, and ?2 and $2
// take the second.
func (p *Parameters) Add(name string) int {
	if position, seen := p.positions[name]; seen {
		return position
	}
	if name == "" || name == "?" {
		p.Names = append(p.Names, "")
		return len(p.Names) - 1
	}
	if n, err := strconv.Atoi(strings.TrimLeft(name, "?$")); err == nil && n >= 1 && n <= maxParameters {
		p.Names = append(p.Names, make([]string, max(n-len(p.Names), 0))...)
		return n - 1
	}
	if p.positions == nil {
		p.positions = map[string]int{}
	}
	p.positions[name] = len(p.Names)
	p.Names = append(p.Names, name)
	return len(p.Names) - 1
}

// A Kind is a set of the kinds of value that a parameter is compared with or stored as.
type Kind int

const (
	Integer Kind = 1 << iota
	Real
	// Computed is a number that an expression yields. SQLite converts text
	// that is compared with a numeric column, but not text compared with this.
	Computed
	Boolean
	Text
	Blob

	// Numbers are the kinds that are stored as numbers.
	Numbers = Integer | Real | Computed | Boolean
)

// KindOf returns the kind of value that a column of the declared type is meant
// for, or 0 if it has no type. It refines SQLite's rules of affinity.
func KindOf(declared string) Kind {
	has := func(part string) bool { return strings.Contains(strings.ToUpper(declared), part) }
	switch {
	case declared == "", strings.EqualFold(declared, "ANY"):
		return 0
	case has("INT"):
		return Integer
	case has("CHAR"), has("CLOB"), has("TEXT"):
		return Text
	case has("BLOB"):
		return Blob
	case has("REAL"), has("FLOA"), has("DOUB"), has("DEC"), has("NUM"): //nolint:misspell // SQLite's rule.
		return Real
	case has("BOOL"):
		return Boolean
	}
	return Text // such as DATE
}

// ParameterKinds returns what the statements of a script do with each argument,
// by its index. It leaves out the arguments of a statement that does not compile
// until an earlier one has run, and those after it.
func (c *Conn) ParameterKinds(ctx context.Context, script string) (kinds map[int]Kind, err error) {
	kinds = map[int]Kind{}
	err = c.do(ctx, func() error {
		var parameters Parameters
		var failure error
		_ = c.eachStatement(script, func(s statement) error { // Running the script reports what does not compile.
			defer s.finalize()
			positions := s.positions(&parameters)
			if len(positions) == 0 {
				return nil
			}
			t := newTrace(c, true)
			failure = t.follow(s)
			for number, kind := range t.kinds {
				kinds[positions[number-1]] |= kind
			}
			return failure
		})
		if failure == nil {
			failure = c.stopped()
		}
		return failure
	})
	return kinds, err
}
