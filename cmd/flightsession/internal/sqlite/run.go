package sqlite

import (
	"context"
	"strings"

	lib "modernc.org/sqlite/lib"
)

// A Row holds values as SQLite stores them: nil, int64, float64, string or []byte.
type Row []any

// A Request says how to run a script.
type Request struct {
	// Arguments are the values of the parameters, in the order of [Parameters].
	Arguments []any
	// ReadOnly refuses a statement that writes, with SQLITE_READONLY.
	ReadOnly bool
	// KeepRows asks for the rows of the last statement.
	KeepRows bool
}

// A Result is what a script did.
type Result struct {
	// Changed counts the rows that the last INSERT, UPDATE or DELETE to change any changed.
	Changed int64
	Columns []Column
	Rows    []Row
	// Counters are the connection's, afterwards. They are nil if the script never got its turn.
	Counters *Counters
}

// Run runs a script to its end, or to its first failure. Some failures, such as
// a write that is stopped, make SQLite roll back the whole transaction.
func (c *Conn) Run(ctx context.Context, script string, req Request) (result Result, err error) {
	err = c.do(ctx, func() error {
		result, err = c.run(script, req)
		result.Counters = c.counters()
		c.ctx = context.WithoutCancel(ctx)
		temp, failure := c.run("SELECT 1 FROM sqlite_temp_schema WHERE name NOT LIKE 'sqlite\\_%' ESCAPE '\\' LIMIT 1", Request{KeepRows: true})
		c.hasTemp.Store(len(temp.Rows) > 0 || failure != nil)
		return err
	})
	return result, err
}

// Select returns all the rows of a query.
func (c *Conn) Select(ctx context.Context, query string, arguments ...any) ([]Row, error) {
	result, err := c.Run(ctx, query, Request{Arguments: arguments, KeepRows: true})
	return result.Rows, err
}

func (c *Conn) run(script string, req Request) (result Result, err error) {
	var parameters Parameters
	err = c.eachStatement(script, func(s statement) error {
		defer s.finalize()
		if req.ReadOnly && s.writes() {
			return &Error{lib.SQLITE_READONLY, "the connection is read-only"}
		}
		if err := s.bind(&parameters, req.Arguments); err != nil {
			return err
		}
		changesBefore := lib.Xsqlite3_total_changes64(c.tls, c.db)
		result.Rows = nil
		row, err := s.step()
		for ; row != nil; row, err = s.step() {
			if req.KeepRows {
				result.Rows = append(result.Rows, row)
			}
		}
		if err != nil {
			return err
		}
		if lib.Xsqlite3_total_changes64(c.tls, c.db) != changesBefore {
			result.Changed = lib.Xsqlite3_changes64(c.tls, c.db)
		}
		result.Columns = s.columns()
		return nil
	})
	return result, err
}

// A Description is what can be known of a statement without running it.
type Description struct {
	Columns []Column
	Writes  bool
}

// Describe compiles one statement against the tables as they are now.
func (c *Conn) Describe(ctx context.Context, sql string) (d Description, err error) {
	err = c.do(ctx, func() error {
		// SQLite notices another connection's change to a table only when it reads.
		if _, err := c.run("SELECT 1 FROM main.sqlite_schema LIMIT 1", Request{}); err != nil {
			return err
		}
		s, err := c.compile(sql)
		if err != nil {
			return err
		}
		defer s.finalize()
		d = Description{s.columns(), s.writes()}
		return nil
	})
	return d, err
}

// Quote returns name as an identifier in SQL.
func Quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }
