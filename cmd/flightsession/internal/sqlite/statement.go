package sqlite

import (
	"fmt"
	"slices"

	"modernc.org/libc"
	lib "modernc.org/sqlite/lib"
)

// A Column describes one column of a result.
type Column struct {
	Name string
	// Declared is the type in CREATE TABLE. It is empty for an expression.
	Declared string
	// Database, Table and Origin name the stored column that this one shows, if any.
	Database, Table, Origin string
}

// A statement is one compiled statement. It is used only in its connection's turn.
type statement struct {
	*Conn
	handle uintptr
}

// eachStatement compiles the statements of a script in turn, and gives each to
// f, which must finalize it.
func (c *Conn) eachStatement(script string, f func(statement) error) error {
	text, err := libc.CString(script)
	if err != nil {
		return err
	}
	defer libc.Xfree(c.tls, text)
	out := c.tls.Alloc(2 * pointerSize)
	defer c.tls.Free(2 * pointerSize)
	tail := out + uintptr(pointerSize)
	for rest := text; libc.GoBytes(rest, 1)[0] != 0; rest = libc.AtomicLoadPUintptr(tail) {
		if err := c.check(lib.Xsqlite3_prepare_v2(c.tls, c.db, rest, -1, out, tail)); err != nil {
			return err
		}
		if handle := libc.AtomicLoadPUintptr(out); handle != 0 { // A comment compiles to nothing.
			if err := f(statement{c, handle}); err != nil {
				return err
			}
		}
	}
	return nil
}

// compile returns the only statement in sql.
func (c *Conn) compile(sql string) (only statement, err error) {
	notOne := &Error{lib.SQLITE_ERROR, "a query is one statement; send a script as an update"}
	err = c.eachStatement(sql, func(s statement) error {
		if only.handle != 0 {
			s.finalize()
			return notOne
		}
		only = s
		return nil
	})
	switch {
	case only.handle == 0 && err == nil:
		err = notOne
	case only.handle != 0 && err != nil:
		only.finalize()
	}
	return only, err
}

func (s statement) finalize() { lib.Xsqlite3_finalize(s.tls, s.handle) }

func (s statement) writes() bool {
	return lib.Xsqlite3_stmt_readonly(s.tls, s.handle) == 0 && !s.isExplain()
}

func (s statement) isExplain() bool { return lib.Xsqlite3_stmt_isexplain(s.tls, s.handle) != 0 }

func (s statement) columns() []Column {
	columns := make([]Column, lib.Xsqlite3_column_count(s.tls, s.handle))
	for i := range columns {
		text := func(get func(*libc.TLS, uintptr, int32) uintptr) string {
			return libc.GoString(get(s.tls, s.handle, int32(i)))
		}
		columns[i] = Column{
			text(lib.Xsqlite3_column_name), text(lib.Xsqlite3_column_decltype),
			text(lib.Xsqlite3_column_database_name), text(lib.Xsqlite3_column_table_name), text(lib.Xsqlite3_column_origin_name),
		}
	}
	return columns
}

// positions returns the place among the arguments of each of the statement's parameters.
func (s statement) positions(all *Parameters) []int {
	positions := make([]int, lib.Xsqlite3_bind_parameter_count(s.tls, s.handle))
	for i := range positions {
		positions[i] = all.Add(libc.GoString(lib.Xsqlite3_bind_parameter_name(s.tls, s.handle, int32(i+1))))
	}
	return positions
}

func (s statement) bind(all *Parameters, arguments []any) error {
	for i, position := range s.positions(all) {
		if position >= len(arguments) {
			return &Error{lib.SQLITE_RANGE, fmt.Sprintf("parameter %d has no value", position+1)}
		}
		if err := s.bindValue(int32(i+1), arguments[position]); err != nil {
			return err
		}
	}
	return nil
}

func (s statement) bindValue(index int32, value any) error {
	bindBytes := func(bind func(*libc.TLS, uintptr, int32, uintptr, int32, uintptr) int32, bytes string) error {
		text, err := libc.CString(bytes)
		if err != nil {
			return err
		}
		defer libc.Xfree(s.tls, text)
		const transient = ^uintptr(0) // SQLite makes its own copy.
		return s.check(bind(s.tls, s.handle, index, text, int32(len(bytes)), transient))
	}
	switch value := value.(type) {
	case nil:
		return s.check(lib.Xsqlite3_bind_null(s.tls, s.handle, index))
	case int64:
		return s.check(lib.Xsqlite3_bind_int64(s.tls, s.handle, index, value))
	case float64:
		return s.check(lib.Xsqlite3_bind_double(s.tls, s.handle, index, value))
	case string:
		return bindBytes(lib.Xsqlite3_bind_text, value)
	case []byte:
		return bindBytes(lib.Xsqlite3_bind_blob, string(value))
	}
	return fmt.Errorf("SQLite cannot store a %T", value)
}

// step returns the next row, or nil after the last.
func (s statement) step() (Row, error) {
	if code := lib.Xsqlite3_step(s.tls, s.handle); code != lib.SQLITE_ROW {
		return nil, s.check(code)
	}
	row := make(Row, lib.Xsqlite3_column_count(s.tls, s.handle))
	for i := range int32(len(row)) {
		bytes := func() []byte {
			start := lib.Xsqlite3_column_blob(s.tls, s.handle, i)
			return libc.GoBytes(start, int(lib.Xsqlite3_column_bytes(s.tls, s.handle, i)))
		}
		switch lib.Xsqlite3_column_type(s.tls, s.handle, i) {
		case lib.SQLITE_INTEGER:
			row[i] = lib.Xsqlite3_column_int64(s.tls, s.handle, i)
		case lib.SQLITE_FLOAT:
			row[i] = lib.Xsqlite3_column_double(s.tls, s.handle, i)
		case lib.SQLITE_TEXT:
			row[i] = string(bytes())
		case lib.SQLITE_BLOB:
			row[i] = slices.Clone(bytes())
		}
	}
	return row, nil
}
