package sqlserver

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/apache/arrow/go/v16/arrow"
	"github.com/apache/arrow/go/v16/arrow/array"
	"github.com/apache/arrow/go/v16/arrow/flight"
	"github.com/apache/arrow/go/v16/arrow/memory"
)

// A batch ends at either size. The bytes keep it within gRPC's message limit.
const (
	batchRows  = 1024
	batchBytes = 1 << 20
)

// readBatch returns up to limit rows, and fewer if they are large.
func readBatch(rows *sql.Rows, limit int64) (batch [][]any, err error) {
	columns, err := rows.Columns()
	if err != nil {
		return nil, rows.Err() // The rows were closed by their end or their context.
	}
	targets := make([]any, len(columns))
	for size := 0; int64(len(batch)) < limit && size < batchBytes && rows.Next(); {
		row := make([]any, len(columns))
		for i := range row {
			targets[i] = &row[i]
		}
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		for _, cell := range row {
			text, _ := cell.(string)
			blob, _ := cell.([]byte)
			size += 8 + len(text) + len(blob)
		}
		batch = append(batch, row)
	}
	return batch, rows.Err()
}

func queryAll(ctx context.Context, conn *sql.Conn, query string, args ...any) (all [][]any, err error) {
	rows, err := conn.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for {
		batch, err := readBatch(rows, batchRows)
		if len(batch) == 0 {
			return all, err
		}
		all = append(all, batch...)
	}
}

// declaredType follows SQLite's rules of affinity. It is Null where only the
// values can tell, as for an expression.
func declaredType(declared string) arrow.DataType {
	has := func(part string) bool { return strings.Contains(strings.ToUpper(declared), part) }
	switch {
	case has("INT"):
		return arrow.PrimitiveTypes.Int64
	case has("CHAR"), has("CLOB"), has("TEXT"):
		return arrow.BinaryTypes.String
	case has("BLOB"):
		return arrow.BinaryTypes.Binary
	case has("REAL"), has("FLOA"), has("DOUB"): //nolint:misspell // SQLite's rule.
		return arrow.PrimitiveTypes.Float64
	}
	return arrow.Null
}

// inferTypes gives each untyped column the narrowest type that holds its values.
func inferTypes(schema *arrow.Schema, batch [][]any) *arrow.Schema {
	widening := []arrow.DataType{
		arrow.BinaryTypes.String, // for a column of nulls
		arrow.PrimitiveTypes.Int64, arrow.PrimitiveTypes.Float64, arrow.BinaryTypes.String, arrow.BinaryTypes.Binary,
	}
	fields := schema.Fields()
	for i := range fields {
		if fields[i].Type.ID() != arrow.NULL {
			continue
		}
		widest := 0
		for _, row := range batch {
			switch row[i].(type) {
			case int64:
				widest = max(widest, 1)
			case float64:
				widest = max(widest, 2)
			case string, time.Time:
				widest = max(widest, 3)
			case []byte:
				widest = 4
			}
		}
		fields[i].Type = widening[widest]
	}
	return arrow.NewSchema(fields, nil)
}

func toRecord(schema *arrow.Schema, batch [][]any) (arrow.Record, error) {
	builder := array.NewRecordBuilder(memory.DefaultAllocator, schema)
	defer builder.Release()
	for _, row := range batch {
		for i, cell := range row {
			if !appendCell(builder.Field(i), cell) {
				field := schema.Field(i)
				return nil, badRequest("column %.64q is %v but holds a %T; CAST it to one type", field.Name, field.Type, cell)
			}
		}
	}
	return builder.NewRecord(), nil
}

func appendCell(builder array.Builder, cell any) (fits bool) {
	if cell == nil {
		builder.AppendNull()
		return true
	}
	number, isInteger := cell.(int64)
	switch b := builder.(type) {
	case *array.StringBuilder:
		b.Append(strings.ToValidUTF8(cellText(cell), "\uFFFD"))
	case *array.BinaryBuilder:
		b.AppendString(cellText(cell))
	case *array.Float64Builder:
		if isInteger {
			cell = float64(number)
		}
		f, ok := cell.(float64)
		b.Append(f)
		return ok
	case *array.Int64Builder:
		b.Append(number)
		return isInteger
	default: // the small integers of metadata
		return b.AppendValueFromString(cellText(cell)) == nil
	}
	return true
}

func cellText(cell any) string {
	switch cell := cell.(type) {
	case string:
		return cell
	case []byte:
		return string(cell)
	case time.Time:
		return cell.Format(time.RFC3339Nano)
	}
	return fmt.Sprint(cell)
}

// stream sends up to maxRows rows, or all if it is 0, and then closes rows.
func stream(ctx context.Context, schema *arrow.Schema, rows *sql.Rows, maxRows int64) (*arrow.Schema, <-chan flight.StreamChunk, error) {
	if maxRows == 0 {
		maxRows = math.MaxInt64
	}
	batch, err := readBatch(rows, min(maxRows, batchRows))
	if err != nil {
		rows.Close()
		return nil, nil, sqlError(err)
	}
	schema = inferTypes(schema, batch)
	chunks := make(chan flight.StreamChunk)
	go func() {
		defer close(chunks)
		defer rows.Close()
		for len(batch) > 0 || err != nil {
			chunk := flight.StreamChunk{Err: sqlError(err)}
			if err == nil {
				chunk.Data, chunk.Err = toRecord(schema, batch)
			}
			select {
			case chunks <- chunk:
			case <-ctx.Done():
				return
			}
			if chunk.Err != nil {
				return
			}
			maxRows -= int64(len(batch))
			batch, err = readBatch(rows, min(maxRows, batchRows))
		}
	}()
	return schema, chunks, nil
}

// single is a result of one record.
func single(record arrow.Record, err error) (*arrow.Schema, <-chan flight.StreamChunk, error) {
	if err != nil {
		return nil, nil, sqlError(err)
	}
	chunks := make(chan flight.StreamChunk, 1)
	chunks <- flight.StreamChunk{Data: record}
	close(chunks)
	return record.Schema(), chunks, nil
}
