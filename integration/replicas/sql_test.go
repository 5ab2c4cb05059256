package replicas

import (
	"github.com/apache/arrow/go/v16/arrow/flight"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
	"github.com/apache/arrow/go/v16/arrow/memory"
)

// firstID tells the catalogs apart: it is 1 in sales, and 101 in archive.
const firstID = "SELECT min(id) FROM orders"

func (c *client) sql() *flightsql.Client {
	return &flightsql.Client{Client: c.Client, Alloc: memory.DefaultAllocator}
}

func (c *client) exec(sql string) error {
	ctx, cancel := c.context()
	defer cancel()
	_, err := c.sql().ExecuteUpdate(ctx, sql)
	return err
}

// query returns the first column of a query's rows.
func (c *client) query(sql string) ([]string, error) {
	ctx, cancel := c.context()
	defer cancel()
	return c.fetch(c.sql().Execute(ctx, sql))
}

func (c *client) fetch(info *flight.FlightInfo, err error) (column []string, _ error) {
	if err != nil {
		return nil, err
	}
	ctx, cancel := c.context()
	defer cancel()
	reader, err := c.sql().DoGet(ctx, info.Endpoint[0].Ticket)
	if err != nil {
		return nil, err
	}
	defer reader.Release()
	for reader.Next() {
		for row := range int(reader.Record().NumRows()) {
			column = append(column, reader.Record().Column(0).ValueStr(row))
		}
	}
	return column, reader.Err()
}
