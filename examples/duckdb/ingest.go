//go:build duckdb_arrow

package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"os"
	"strings"

	"github.com/apache/arrow-go/v18/arrow/flight"
	"github.com/apache/arrow-go/v18/arrow/flight/flightsql"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"
)

// DoPutCommandStatementIngest passes the rows to DuckDB in a Parquet file. The driver's
// other way, RegisterView, would show every session a view of this call's memory.
func (s *service) DoPutCommandStatementIngest(ctx context.Context, cmd flightsql.StatementIngest, in flight.MessageReader) (rows int64, err error) {
	if in.Schema() == nil {
		return 0, errors.New("an ingestion needs a schema")
	}
	file, err := os.CreateTemp("", "ingest-*.parquet")
	if err != nil {
		return 0, err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	out, err := pqarrow.NewFileWriter(in.Schema(), file, nil, pqarrow.DefaultWriterProps())
	if err == nil {
		err = copyRows(out, in)
	}
	if err != nil {
		return 0, err
	}
	// docs:begin duckdb-ingest
	err = s.pool.Write(ctx, cmd.GetTransactionId(), func(ctx context.Context, conn *sql.Conn) error {
		query, err := loadSQL(ctx, conn, cmd, "FROM read_parquet("+quote(file.Name(), "'")+")")
		if err != nil {
			return err
		}
		return conn.QueryRowContext(ctx, query).Scan(&rows)
	})
	// docs:end
	return rows, err
}

// loadSQL returns the SQL that loads source into the table that cmd names.
func loadSQL(ctx context.Context, conn *sql.Conn, cmd flightsql.StatementIngest, source string) (string, error) {
	kind, catalog, schema := " TEMP TABLE ", "temp", "main"
	if !cmd.GetTemporary() { // The name is in full, since a temp table would hide the one that is meant.
		kind = " TABLE "
		if err := conn.QueryRowContext(ctx, "SELECT current_database(), current_schema()").Scan(&catalog, &schema); err != nil {
			return "", err
		} else if cmp.Or(cmd.GetCatalog(), catalog) != catalog {
			schema = "main"
		}
	}
	table := quote(cmp.Or(cmd.GetCatalog(), catalog), `"`) + "." + quote(cmp.Or(cmd.GetSchema(), schema), `"`) + "." + quote(cmd.GetTable(), `"`)
	mode, first := cmd.GetTableDefinitionOptions(), "CREATE"+kind+"IF NOT EXISTS "+table+" AS "+source+" LIMIT 0; "
	creates := mode.GetIfNotExist() == flightsql.TableDefinitionOptionsTableNotExistOptionCreate
	if !creates {
		first = "FROM " + table + " LIMIT 0; " // It fails if there is no such table.
	}
	switch ifExists := mode.GetIfExists(); {
	case ifExists == flightsql.TableDefinitionOptionsTableExistsOptionAppend:
		return first + "INSERT INTO " + table + " BY NAME " + source, nil
	case ifExists == flightsql.TableDefinitionOptionsTableExistsOptionReplace:
		return first + "CREATE OR REPLACE" + kind + table + " AS " + source, nil
	case creates:
		return "CREATE" + kind + table + " AS " + source, nil
	}
	return "", errors.New("an ingestion must create its table, append to it or replace it")
}

func quote(text, mark string) string { return mark + strings.ReplaceAll(text, mark, mark+mark) + mark }
