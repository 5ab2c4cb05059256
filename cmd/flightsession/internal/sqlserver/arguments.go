package sqlserver

import (
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/apache/arrow/go/v16/arrow"
	"github.com/apache/arrow/go/v16/arrow/array"
	"github.com/apache/arrow/go/v16/arrow/flight"
)

// An argument is a parameter's value in a form that survives JSON. With no
// field set it is NULL.
type argument struct {
	Integer *int64   `json:"i,omitempty"`
	Real    *float64 `json:"r,omitempty"`
	Text    *string  `json:"t,omitempty"`
	Blob    *[]byte  `json:"b,omitempty"`
}

func values(arguments []argument) []any {
	plain := make([]any, len(arguments))
	for i, a := range arguments {
		switch {
		case a.Integer != nil:
			plain[i] = *a.Integer
		case a.Real != nil:
			plain[i] = *a.Real
		case a.Text != nil:
			plain[i] = *a.Text
		case a.Blob != nil:
			plain[i] = *a.Blob
		}
	}
	return plain
}

// readArguments calls f with each row of parameters, and returns how many there were.
func readArguments(in flight.MessageReader, query string, f func([]argument) error) (rows int, err error) {
	text, err := scan(query)
	if err != nil {
		return 0, err
	}
	names := text.parameters()
	for in.Next() {
		record := in.Record()
		positions := argumentPositions(names, record.Schema())
		for r := 0; r < int(record.NumRows()) && record.NumCols() > 0; r++ {
			row := make([]argument, record.NumCols())
			for i, column := range record.Columns() {
				if row[positions[i]], err = argumentAt(column, r); err != nil {
					return rows, err
				}
			}
			if err := f(row); err != nil {
				return rows, err
			}
			rows++
		}
	}
	// A client with no parameters sends no schema.
	if err := in.Err(); err != nil && !errors.Is(err, io.EOF) {
		return rows, badRequest("reading the parameters: %v", err)
	}
	return rows, nil
}

func argumentAt(column arrow.Array, row int) (argument, error) {
	if column.IsNull(row) || column.DataType().ID() == arrow.NULL {
		return argument{}, nil
	}
	switch column := column.(type) {
	case *array.DenseUnion:
		return argumentAt(column.Field(column.ChildID(row)), int(column.ValueOffset(row)))
	case *array.Dictionary:
		return argumentAt(column.Dictionary(), column.GetValueIndex(row))
	case *array.Timestamp: // in the form of SQLite's own datetime function
		unit := column.DataType().(*arrow.TimestampType).Unit
		return argument{Text: new(column.Value(row).ToTime(unit).Format("2006-01-02 15:04:05.999999999"))}, nil
	case *array.Float64:
		return argument{Real: new(column.Value(row))}, nil
	case *array.Float32:
		return argument{Real: new(float64(column.Value(row)))}, nil
	case *array.Boolean:
		return argument{Integer: new(map[bool]int64{true: 1}[column.Value(row)])}, nil
	case interface{ Value(int) []byte }:
		return argument{Blob: new(append([]byte{}, column.Value(row)...))}, nil
	}
	text := strings.Clone(column.ValueStr(row)) // The record's memory is reused.
	if !arrow.IsInteger(column.DataType().ID()) {
		return argument{Text: &text}, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return argument{}, badRequest("the parameter %s is too large for SQLite", text)
	}
	return argument{Integer: &n}, nil
}

const (
	maxBindings    = 1024
	maxBoundHandle = 256 << 10
)

// bindings keeps the latest parameters of recent prepared queries, for clients
// up to Arrow 16, which ignore the updated handle that holds them.
type bindings struct {
	mu     sync.Mutex
	recent []binding // oldest first
}

type binding struct {
	id        string
	arguments []argument
}

func (b *bindings) keep(id string, arguments []argument) {
	b.forget(id)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.recent = append(b.recent, binding{id, arguments})
	b.recent = slices.Delete(b.recent, 0, max(len(b.recent)-maxBindings, 0))
}

func (b *bindings) forget(id string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.recent = slices.DeleteFunc(b.recent, func(old binding) bool { return old.id == id })
}

func (b *bindings) find(id string) []argument {
	b.mu.Lock()
	defer b.mu.Unlock()
	if i := slices.IndexFunc(b.recent, func(old binding) bool { return old.id == id }); i >= 0 {
		return b.recent[i].arguments
	}
	return nil
}
