package sqlserver

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/apache/arrow/go/v16/arrow"
	"github.com/apache/arrow/go/v16/arrow/flight"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/sqlite"
)

const (
	// A batch ends at either size. The bytes keep it within gRPC's message limit.
	batchRows  = 1024
	batchBytes = 1 << 20

	// A result is read this far ahead before its columns get their types.
	lookAheadBytes = 16 << 20
	lookAheadTime  = 2 * time.Second
)

type chunks = <-chan flight.StreamChunk

// A part is the next batch of a result, or the error that ended it.
type part struct {
	sqlite.Batch
	err error
}

// readParts reads up to maxRows rows, or all if it is 0. It closes the channel
// when it has stopped using rows. Only the first part can be an empty batch.
func readParts(ctx context.Context, rows *sqlite.Rows, maxRows int64) <-chan part {
	if maxRows == 0 {
		maxRows = math.MaxInt64
	}
	parts := make(chan part)
	go func() {
		defer close(parts)
		for first := true; ; first = false {
			batch, err := rows.Next(ctx, int(min(maxRows, batchRows)), batchBytes)
			if len(batch.Rows) == 0 && err == nil && !first {
				return
			}
			if parts <- (part{batch, err}); err != nil {
				return
			}
			maxRows -= int64(len(batch.Rows))
		}
	}()
	return parts
}

// lookAhead returns the first parts of a result, and whether they are all of it.
func lookAhead(parts <-chan part) (head []part, whole bool) {
	head = []part{<-parts}
	timeout := time.After(lookAheadTime)
	for bytes := head[0].Bytes; bytes < lookAheadBytes; {
		select {
		case p, more := <-parts:
			if !more {
				return head, true
			}
			head, bytes = append(head, p), bytes+p.Bytes
		case <-timeout:
			return head, false
		}
	}
	return head, false
}

// addStored adds all that the tables hold, for a result too long to read ahead.
// Where that takes too long as well, it goes by the declared types.
func (s survey) addStored(ctx context.Context, rows *sqlite.Rows) {
	ctx, cancel := context.WithTimeout(ctx, lookAheadTime)
	defer cancel()
	for i, column := range s.columns {
		if column.Table == "" {
			continue
		}
		// One value of each kind stands for the rest.
		samples, err := rows.Select(ctx, fmt.Sprintf(`SELECT DISTINCT CASE typeof(%[1]s)
			WHEN 'integer' THEN iif(%[1]s BETWEEN -%[2]d AND %[2]d, 1, %[2]d + 1) WHEN 'real' THEN 0.5 WHEN 'text' THEN '' WHEN 'blob' THEN x'' END
			FROM %[3]s.%[4]s`, sqlite.Quote(column.Origin), int64(maxExactInteger), sqlite.Quote(column.Database), sqlite.Quote(column.Table)))
		for _, sample := range samples {
			s.seen[i] |= contentsOf(sample[0])
		}
		if err != nil && sqlite.KindOf(column.Declared) == sqlite.Real {
			s.seen[i] |= hasReal
		}
	}
}

// stream sends up to maxRows rows, or all if it is 0, and then closes rows.
func (s *service) stream(ctx context.Context, rows *sqlite.Rows, maxRows int64) (*arrow.Schema, chunks, error) {
	reading, stopReading := context.WithCancel(ctx)
	parts := readParts(reading, rows, maxRows)
	finish := func() {
		stopReading()
		for range parts {
		}
		rows.Close()
	}
	head, whole := lookAhead(parts)
	if err := head[len(head)-1].err; err != nil {
		go finish() // Closing waits for the connection, which another query may be using.
		return nil, nil, s.sqlError(err)
	}
	columns := newSurvey(head[0].Columns)
	for _, p := range head {
		columns.add(p.Rows)
	}
	if !whole {
		columns.addStored(ctx, rows)
	}
	schema := columns.schema()

	out := make(chan flight.StreamChunk)
	send := func(p part) (more bool) {
		chunk := flight.StreamChunk{Err: s.sqlError(p.err)}
		if p.err == nil {
			if len(p.Rows) == 0 {
				return false
			}
			chunk.Data, chunk.Err = toRecord(schema, p.Rows)
		}
		select {
		case out <- chunk:
			return chunk.Err == nil
		case <-ctx.Done():
			return false
		}
	}
	go func() {
		defer close(out)
		defer finish()
		for i := range head {
			if !send(head[i]) {
				return
			}
			head[i] = part{} // Its memory is free for the rest of a long result.
		}
		for p := range parts {
			if !send(p) {
				return
			}
		}
	}()
	return schema, out, nil
}

// ready is a result whose records are all in memory.
func ready(schema *arrow.Schema, records ...arrow.Record) (*arrow.Schema, chunks, error) {
	out := make(chan flight.StreamChunk, len(records))
	for _, record := range records {
		out <- flight.StreamChunk{Data: record}
	}
	close(out)
	return schema, out, nil
}

// readyRows is a result of one record.
func readyRows(schema *arrow.Schema, rows []sqlite.Row) (*arrow.Schema, chunks, error) {
	record, err := toRecord(schema, rows)
	if err != nil {
		return nil, nil, err
	}
	return ready(schema, record)
}
