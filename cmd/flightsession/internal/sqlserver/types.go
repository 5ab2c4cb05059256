package sqlserver

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/apache/arrow/go/v16/arrow"
	"github.com/apache/arrow/go/v16/arrow/array"
	"github.com/apache/arrow/go/v16/arrow/memory"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/sqlite"
)

// Any SQLite column can hold any value, and an Arrow column has one type. So a
// column of a result gets the narrowest type that holds all its values exactly.

// contents is a set of the kinds of value in a column.
type contents int

const (
	hasInteger     contents = 1 << iota
	hasWideInteger          // one that a float64 would round
	hasReal
	hasText
	hasBytes // a blob, or text that is not UTF-8
)

const maxExactInteger = 1 << 53

func contentsOf(value any) contents {
	switch value := value.(type) {
	case int64:
		if value > maxExactInteger || value < -maxExactInteger {
			return hasWideInteger
		}
		return hasInteger
	case float64:
		return hasReal
	case string:
		if !utf8.ValidString(value) {
			return hasBytes
		}
		return hasText
	case []byte:
		return hasBytes
	}
	return 0
}

// promisedContents follows SQLite's rules of affinity. It is empty where only
// the values can tell, as for an expression, a DECIMAL or a DATE.
func promisedContents(declared string) contents {
	has := func(part string) bool { return strings.Contains(strings.ToUpper(declared), part) }
	switch {
	case has("INT"):
		return hasInteger
	case has("CHAR"), has("CLOB"), has("TEXT"):
		return hasText
	case has("BLOB"):
		return hasBytes
	case has("REAL"), has("FLOA"), has("DOUB"): //nolint:misspell // SQLite's rule.
		return hasReal
	}
	return 0
}

// likelyContents is a guess for a column whose values have not been seen.
func likelyContents(declared string) contents {
	switch sqlite.KindOf(declared) {
	case sqlite.Integer, sqlite.Boolean:
		return hasInteger
	case sqlite.Real:
		return hasReal
	case sqlite.Blob:
		return hasBytes
	}
	return hasText
}

// arrowType is Null for a column of which nothing is known.
func (c contents) arrowType() arrow.DataType {
	switch {
	case c == 0:
		return arrow.Null
	case c&hasBytes != 0:
		return arrow.BinaryTypes.Binary
	case c&hasText != 0, c&hasReal != 0 && c&hasWideInteger != 0:
		return arrow.BinaryTypes.String
	case c&hasReal != 0:
		return arrow.PrimitiveTypes.Float64
	}
	return arrow.PrimitiveTypes.Int64
}

// declaredSchema types each column by what it was declared as.
func declaredSchema(columns []sqlite.Column, contentsOf func(declared string) contents) *arrow.Schema {
	fields := make([]arrow.Field, len(columns))
	for i, column := range columns {
		fields[i] = arrow.Field{Name: column.Name, Type: contentsOf(column.Declared).arrowType(), Nullable: true}
	}
	return arrow.NewSchema(fields, nil)
}

// A survey is what has been seen of each column of a result.
type survey struct {
	columns []sqlite.Column
	seen    []contents
}

func newSurvey(columns []sqlite.Column) survey {
	return survey{columns, make([]contents, len(columns))}
}

// add notes the next batch of rows. An expression whose earlier batches were
// all numbers stays numeric: text there is a fault in the query, and is reported.
func (s survey) add(rows []sqlite.Row) {
	const numbers = hasInteger | hasWideInteger | hasReal
	for i, column := range s.columns {
		var batch contents
		for _, row := range rows {
			batch |= contentsOf(row[i])
		}
		if column.Table == "" && s.seen[i] != 0 && s.seen[i]&^numbers == 0 {
			batch &= numbers
		}
		s.seen[i] |= batch
	}
}

func (s survey) schema() *arrow.Schema {
	fields := make([]arrow.Field, len(s.columns))
	for i, column := range s.columns {
		all := s.seen[i] | promisedContents(column.Declared)
		if all == 0 {
			all = likelyContents(column.Declared)
		}
		fields[i] = arrow.Field{Name: column.Name, Type: all.arrowType(), Nullable: true}
	}
	return arrow.NewSchema(fields, nil)
}

func toRecord(schema *arrow.Schema, rows []sqlite.Row) (arrow.Record, error) {
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema)
	defer builder.Release()
	for _, row := range rows {
		for i, value := range row {
			if !appendValue(builder.Field(i), value) {
				field := schema.Field(i)
				return nil, badRequest("column %.64q began as %v, and then held a %T; CAST it to one type", field.Name, field.Type, value)
			}
		}
	}
	return builder.NewRecord(), nil
}

func appendValue(builder array.Builder, value any) (fits bool) {
	if value == nil {
		builder.AppendNull()
		return true
	}
	switch b := builder.(type) {
	case *array.StringBuilder:
		b.Append(valueText(value))
		return contentsOf(value) != hasBytes
	case *array.BinaryBuilder:
		b.AppendString(valueText(value))
		return true
	case *array.Float64Builder:
		if contentsOf(value) == hasInteger {
			value = float64(value.(int64))
		}
		number, ok := value.(float64)
		b.Append(number)
		return ok
	case *array.Int64Builder:
		number, ok := value.(int64)
		b.Append(number)
		return ok
	}
	return builder.AppendValueFromString(valueText(value)) == nil // the small integers of metadata
}

func valueText(value any) string {
	switch value := value.(type) {
	case string:
		return value
	case []byte:
		return string(value)
	}
	return fmt.Sprint(value)
}
