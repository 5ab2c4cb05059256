package sqlserver

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/apache/arrow/go/v16/arrow"
	"github.com/apache/arrow/go/v16/arrow/ipc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/sqlite"
)

// noRows is the ticket of a statement that has run, and returned no columns.
const noRows = "{}"

// A write with RETURNING runs in GetFlightInfo, since a ticket can be fetched
// any number of times. Its ticket starts with one of these prefixes.
const (
	// rowsPrefix is followed by the rows, as an Arrow stream.
	rowsPrefix = "rows-"
	// filePrefix starts the name of a file in the catalogs' directory, which has rows too long for a ticket.
	filePrefix = "file-"

	maxRowsInTicket = 256 << 10 // bytes
	ticketLifetime  = time.Hour
)

func isReturned(ticket []byte) bool {
	return bytes.HasPrefix(ticket, []byte(rowsPrefix)) || bytes.HasPrefix(ticket, []byte(filePrefix))
}

// keepReturned returns a ticket for up to maxRows rows of the result, or all if it is 0.
func (c *catalogs) keepReturned(result sqlite.Result, maxRows int64) (ticket []byte, schema *arrow.Schema, err error) {
	rows := result.Rows
	if maxRows > 0 && maxRows < int64(len(rows)) {
		rows = rows[:maxRows]
	}
	columns := newSurvey(result.Columns)
	columns.add(rows)
	schema = columns.schema()

	var stream bytes.Buffer
	writer := ipc.NewWriter(&stream, ipc.WithSchema(schema))
	for len(rows) > 0 && err == nil {
		count := 0
		for size := 0; count < min(len(rows), batchRows) && size < batchBytes; count++ {
			size += rows[count].Bytes()
		}
		var record arrow.Record
		if record, err = toRecord(schema, rows[:count]); err == nil {
			err = writer.Write(record)
		}
		rows = rows[count:]
	}
	if err = errors.Join(err, writer.Close()); err != nil || stream.Len() <= maxRowsInTicket {
		return append([]byte(rowsPrefix), stream.Bytes()...), schema, err
	}
	c.removeExpiredReturned()
	name := filePrefix + rand.Text()
	return []byte(name), schema, os.WriteFile(filepath.Join(c.dir, name), stream.Bytes(), 0o600)
}

func (c *catalogs) removeExpiredReturned() {
	paths, _ := fs.Glob(os.DirFS(c.dir), filePrefix+"*") // The pattern is valid.
	for _, path := range paths {
		path = filepath.Join(c.dir, path)
		if info, err := os.Stat(path); err == nil && time.Since(info.ModTime()) > ticketLifetime {
			_ = os.Remove(path) // The directory goes when the server stops.
		}
	}
}

// readReturned can trust its ticket, which the middleware has sealed.
func (c *catalogs) readReturned(ticket []byte) (_ *arrow.Schema, _ chunks, err error) {
	stream, inTicket := bytes.CutPrefix(ticket, []byte(rowsPrefix))
	if !inTicket {
		if stream, err = os.ReadFile(filepath.Join(c.dir, string(ticket))); errors.Is(err, fs.ErrNotExist) {
			return nil, nil, status.Error(codes.NotFound,
				"the write has run, but only the replica that ran it has so many returned rows; route a client to one replica (affinity)")
		} else if err != nil {
			return nil, nil, err
		}
	}
	reader, err := ipc.NewReader(bytes.NewReader(stream))
	if err != nil {
		return nil, nil, err
	}
	defer reader.Release()
	var records []arrow.Record
	for reader.Next() {
		reader.Record().Retain()
		records = append(records, reader.Record())
	}
	if err := reader.Err(); err != nil {
		return nil, nil, err
	}
	return ready(reader.Schema(), records...)
}
