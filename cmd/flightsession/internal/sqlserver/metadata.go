package sqlserver

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v16/arrow"
	"github.com/apache/arrow/go/v16/arrow/flight"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql/example"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql/schema_ref"
	"github.com/apache/arrow/go/v16/arrow/memory"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/sqlite"
	"github.com/flightsession/flightsession/session"
)

// The metadata calls show what is committed to the catalogs, and no temp table.

type (
	descriptor = *flight.FlightDescriptor
	chunks     = <-chan flight.StreamChunk
)

// readyRows is a result of one record.
func readyRows(schema *arrow.Schema, rows []sqlite.Row) (*arrow.Schema, chunks, error) {
	record, err := toRecord(schema, rows)
	if err != nil {
		return nil, nil, err
	}
	return ready(schema, record)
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

func metadataInfo(desc descriptor, schema *arrow.Schema) (*flight.FlightInfo, error) {
	info := newFlightInfo(desc, desc.Cmd)
	info.Schema = flight.SerializeSchema(schema, memory.DefaultAllocator)
	return info, nil
}

// eachCatalog gathers f's rows from one catalog, or from all if only is nil.
func (s *service) eachCatalog(ctx context.Context, only *string, schema *arrow.Schema, f func(catalog string, db *sqlite.Conn) ([]sqlite.Row, error)) (*arrow.Schema, chunks, error) {
	var all []sqlite.Row
	for _, catalog := range catalogNames {
		if only != nil && *only != catalog {
			continue
		}
		db, err := s.catalogs.connect(catalog)
		if err != nil {
			return nil, nil, s.sqlError(err)
		}
		rows, err := f(catalog, db)
		db.Close()
		if err != nil {
			return nil, nil, s.sqlError(err)
		}
		all = append(all, rows...)
	}
	return readyRows(schema, all)
}

func (*service) GetFlightInfoCatalogs(_ context.Context, desc descriptor) (*flight.FlightInfo, error) {
	return metadataInfo(desc, schema_ref.Catalogs)
}

func (*service) DoGetCatalogs(context.Context) (*arrow.Schema, chunks, error) {
	var rows []sqlite.Row
	for _, catalog := range catalogNames {
		rows = append(rows, sqlite.Row{catalog})
	}
	return readyRows(schema_ref.Catalogs, rows)
}

func (*service) GetFlightInfoSchemas(_ context.Context, _ flightsql.GetDBSchemas, desc descriptor) (*flight.FlightInfo, error) {
	return metadataInfo(desc, schema_ref.DBSchemas)
}

func (s *service) DoGetDBSchemas(ctx context.Context, cmd flightsql.GetDBSchemas) (*arrow.Schema, chunks, error) {
	return s.eachCatalog(ctx, cmd.GetCatalog(), schema_ref.DBSchemas, func(catalog string, db *sqlite.Conn) ([]sqlite.Row, error) {
		return db.Select(ctx, `SELECT ?, 'main' WHERE 'main' LIKE ? ESCAPE '\'`, catalog, orAll(cmd.GetDBSchemaFilterPattern()))
	})
}

// orAll returns a LIKE pattern, which matches everything if there is none.
func orAll(pattern *string) string {
	if pattern == nil {
		return "%"
	}
	return *pattern
}

func tablesSchema(cmd flightsql.GetTables) *arrow.Schema {
	if cmd.GetIncludeSchema() {
		return schema_ref.TablesWithIncludedSchema
	}
	return schema_ref.Tables
}

func (*service) GetFlightInfoTables(_ context.Context, cmd flightsql.GetTables, desc descriptor) (*flight.FlightInfo, error) {
	return metadataInfo(desc, tablesSchema(cmd))
}

func (s *service) DoGetTables(ctx context.Context, cmd flightsql.GetTables) (*arrow.Schema, chunks, error) {
	return s.eachCatalog(ctx, cmd.GetCatalog(), tablesSchema(cmd), func(catalog string, db *sqlite.Conn) ([]sqlite.Row, error) {
		rows, err := db.Select(ctx, `SELECT ?, 'main', name, upper(type) FROM sqlite_schema
			WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\'
			AND 'main' LIKE ? ESCAPE '\' AND name LIKE ? ESCAPE '\' ORDER BY name`,
			catalog, orAll(cmd.GetDBSchemaFilterPattern()), orAll(cmd.GetTableNameFilterPattern()))
		if types := cmd.GetTableTypes(); len(types) > 0 {
			rows = slices.DeleteFunc(rows, func(row sqlite.Row) bool {
				return !slices.ContainsFunc(types, func(t string) bool { return strings.EqualFold(t, fmt.Sprint(row[3])) })
			})
		}
		for i := 0; i < len(rows) && cmd.GetIncludeSchema(); i++ {
			// A view whose table is gone has no columns, and must not hide the other tables.
			table, _ := db.Describe(ctx, "SELECT * FROM "+sqlite.Quote(fmt.Sprint(rows[i][2])))
			rows[i] = append(rows[i], flight.SerializeSchema(declaredSchema(table.Columns, likelyContents), s.Alloc))
		}
		return rows, err
	})
}

func (*service) GetFlightInfoTableTypes(_ context.Context, desc descriptor) (*flight.FlightInfo, error) {
	return metadataInfo(desc, schema_ref.TableTypes)
}

func (*service) DoGetTableTypes(context.Context) (*arrow.Schema, chunks, error) {
	return readyRows(schema_ref.TableTypes, []sqlite.Row{{"TABLE"}, {"VIEW"}})
}

func (*service) GetFlightInfoXdbcTypeInfo(_ context.Context, _ flightsql.GetXdbcTypeInfo, desc descriptor) (*flight.FlightInfo, error) {
	return metadataInfo(desc, schema_ref.XdbcTypeInfo)
}

func (s *service) DoGetXdbcTypeInfo(_ context.Context, cmd flightsql.GetXdbcTypeInfo) (*arrow.Schema, chunks, error) {
	if only := cmd.GetDataType(); only != nil {
		return ready(schema_ref.XdbcTypeInfo, example.GetFilteredTypeInfoResult(s.Alloc, *only))
	}
	return ready(schema_ref.XdbcTypeInfo, example.GetTypeInfoResult(s.Alloc))
}

// keys runs a query in the table's catalog, or else in the session's, whose
// name is its first parameter.
func (s *service) keys(ctx context.Context, table flightsql.TableRef, schema *arrow.Schema, query string, args ...any) (*arrow.Schema, chunks, error) {
	if table.Catalog == nil {
		state, err := session.Get(ctx)
		if err != nil {
			return nil, nil, err
		}
		catalog := catalogOption.Value(state).Text()
		table.Catalog = &catalog
	}
	return s.eachCatalog(ctx, table.Catalog, schema, func(catalog string, db *sqlite.Conn) ([]sqlite.Row, error) {
		if table.DBSchema != nil && *table.DBSchema != schemaName {
			return nil, nil
		}
		return db.Select(ctx, query, append([]any{catalog}, args...)...)
	})
}

func (*service) GetFlightInfoPrimaryKeys(_ context.Context, _ flightsql.TableRef, desc descriptor) (*flight.FlightInfo, error) {
	return metadataInfo(desc, schema_ref.PrimaryKeys)
}

func (s *service) DoGetPrimaryKeys(ctx context.Context, table flightsql.TableRef) (*arrow.Schema, chunks, error) {
	return s.keys(ctx, table, schema_ref.PrimaryKeys,
		"SELECT ?1, 'main', ?2, name, pk, NULL FROM pragma_table_info(?2) WHERE pk > 0 ORDER BY pk", table.Table)
}

// foreignKeys selects those from table ?3 to table ?2, where NULL is any.
const foreignKeys = `WITH rule(name, code) AS (VALUES
		('CASCADE', 0), ('RESTRICT', 1), ('SET NULL', 2), ('NO ACTION', 3), ('SET DEFAULT', 4))
	SELECT ?1, 'main', k."table",
		coalesce(k."to", (SELECT name FROM pragma_table_info(k."table") WHERE pk = k.seq + 1), ''),
		?1, 'main', t.name, k."from", k.seq + 1, NULL, NULL,
		(SELECT code FROM rule WHERE name = k.on_update), (SELECT code FROM rule WHERE name = k.on_delete)
	FROM sqlite_schema t, pragma_foreign_key_list(t.name) k
	WHERE t.type = 'table' AND k."table" = coalesce(?2, k."table") AND t.name = coalesce(?3, t.name)
	ORDER BY 3, 7, k.id, k.seq`

func (*service) GetFlightInfoImportedKeys(_ context.Context, _ flightsql.TableRef, desc descriptor) (*flight.FlightInfo, error) {
	return metadataInfo(desc, schema_ref.ImportedKeys)
}

func (s *service) DoGetImportedKeys(ctx context.Context, table flightsql.TableRef) (*arrow.Schema, chunks, error) {
	return s.keys(ctx, table, schema_ref.ImportedKeys, foreignKeys, nil, table.Table)
}

func (*service) GetFlightInfoExportedKeys(_ context.Context, _ flightsql.TableRef, desc descriptor) (*flight.FlightInfo, error) {
	return metadataInfo(desc, schema_ref.ExportedKeys)
}

func (s *service) DoGetExportedKeys(ctx context.Context, table flightsql.TableRef) (*arrow.Schema, chunks, error) {
	return s.keys(ctx, table, schema_ref.ExportedKeys, foreignKeys, table.Table, nil)
}

func (*service) GetFlightInfoCrossReference(_ context.Context, _ flightsql.CrossTableRef, desc descriptor) (*flight.FlightInfo, error) {
	return metadataInfo(desc, schema_ref.CrossReference)
}

func (s *service) DoGetCrossReference(ctx context.Context, tables flightsql.CrossTableRef) (*arrow.Schema, chunks, error) {
	return s.keys(ctx, tables.PKRef, schema_ref.CrossReference, foreignKeys, tables.PKRef.Table, tables.FKRef.Table)
}
