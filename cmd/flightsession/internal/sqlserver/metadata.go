package sqlserver

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/apache/arrow/go/v16/arrow"
	"github.com/apache/arrow/go/v16/arrow/flight"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql/example"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql/schema_ref"

	"github.com/flightsession/flightsession/session"
)

// The metadata calls show what is committed to the catalogs, and no temp table.

type (
	descriptor = *flight.FlightDescriptor
	chunks     = <-chan flight.StreamChunk
)

func metadataInfo(desc descriptor, schema *arrow.Schema) (*flight.FlightInfo, error) {
	return newFlightInfo(desc, desc.Cmd, schema), nil
}

// eachCatalog gathers f's rows from one catalog, or from all if only is nil.
func (s *service) eachCatalog(ctx context.Context, only *string, schema *arrow.Schema, f func(catalog string, conn *sql.Conn) ([][]any, error)) (*arrow.Schema, chunks, error) {
	var all [][]any
	for _, catalog := range catalogNames {
		if only != nil && *only != catalog {
			continue
		}
		conn, err := s.catalogs.connect(ctx, catalog)
		if err != nil {
			return single(nil, err)
		}
		rows, err := f(catalog, conn)
		conn.Close()
		if err != nil {
			return single(nil, err)
		}
		all = append(all, rows...)
	}
	return single(toRecord(schema, all))
}

func (*service) GetFlightInfoCatalogs(_ context.Context, desc descriptor) (*flight.FlightInfo, error) {
	return metadataInfo(desc, schema_ref.Catalogs)
}

func (*service) DoGetCatalogs(context.Context) (*arrow.Schema, chunks, error) {
	var rows [][]any
	for _, catalog := range catalogNames {
		rows = append(rows, []any{catalog})
	}
	return single(toRecord(schema_ref.Catalogs, rows))
}

func (*service) GetFlightInfoSchemas(_ context.Context, _ flightsql.GetDBSchemas, desc descriptor) (*flight.FlightInfo, error) {
	return metadataInfo(desc, schema_ref.DBSchemas)
}

func (s *service) DoGetDBSchemas(ctx context.Context, cmd flightsql.GetDBSchemas) (*arrow.Schema, chunks, error) {
	return s.eachCatalog(ctx, cmd.GetCatalog(), schema_ref.DBSchemas, func(catalog string, conn *sql.Conn) ([][]any, error) {
		return queryAll(ctx, conn, `SELECT ?, 'main' WHERE 'main' LIKE coalesce(?, '%') ESCAPE '\'`, catalog, cmd.GetDBSchemaFilterPattern())
	})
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
	return s.eachCatalog(ctx, cmd.GetCatalog(), tablesSchema(cmd), func(catalog string, conn *sql.Conn) ([][]any, error) {
		rows, err := queryAll(ctx, conn, `SELECT ?, 'main', name, upper(type) FROM sqlite_schema
			WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\'
			AND 'main' LIKE coalesce(?, '%') ESCAPE '\' AND name LIKE coalesce(?, '%') ESCAPE '\' ORDER BY name`,
			catalog, cmd.GetDBSchemaFilterPattern(), cmd.GetTableNameFilterPattern())
		if types := cmd.GetTableTypes(); len(types) > 0 {
			rows = slices.DeleteFunc(rows, func(row []any) bool {
				return !slices.ContainsFunc(types, func(t string) bool { return strings.EqualFold(t, fmt.Sprint(row[3])) })
			})
		}
		for i := 0; i < len(rows) && cmd.GetIncludeSchema() && err == nil; i++ {
			var schema *arrow.Schema
			schema, err = describe(conn, "SELECT * FROM "+quote(fmt.Sprint(rows[i][2])))
			rows[i] = append(rows[i], flight.SerializeSchema(schema, s.Alloc))
		}
		return rows, err
	})
}

func (*service) GetFlightInfoTableTypes(_ context.Context, desc descriptor) (*flight.FlightInfo, error) {
	return metadataInfo(desc, schema_ref.TableTypes)
}

func (*service) DoGetTableTypes(context.Context) (*arrow.Schema, chunks, error) {
	return single(toRecord(schema_ref.TableTypes, [][]any{{"TABLE"}, {"VIEW"}}))
}

func (*service) GetFlightInfoXdbcTypeInfo(_ context.Context, _ flightsql.GetXdbcTypeInfo, desc descriptor) (*flight.FlightInfo, error) {
	return metadataInfo(desc, schema_ref.XdbcTypeInfo)
}

func (s *service) DoGetXdbcTypeInfo(_ context.Context, cmd flightsql.GetXdbcTypeInfo) (*arrow.Schema, chunks, error) {
	if only := cmd.GetDataType(); only != nil {
		return single(example.GetFilteredTypeInfoResult(s.Alloc, *only), nil)
	}
	return single(example.GetTypeInfoResult(s.Alloc), nil)
}

// keys runs a query in the table's catalog, or else in the session's, whose
// name is its first parameter.
func (s *service) keys(ctx context.Context, table flightsql.TableRef, schema *arrow.Schema, query string, args ...any) (*arrow.Schema, chunks, error) {
	if table.Catalog == nil {
		state, err := session.Get(ctx)
		if err != nil {
			return nil, nil, err
		}
		table.Catalog = new(catalogOption.Value(state).Text())
	}
	return s.eachCatalog(ctx, table.Catalog, schema, func(catalog string, conn *sql.Conn) ([][]any, error) {
		if table.DBSchema != nil && *table.DBSchema != schemaName {
			return nil, nil
		}
		return queryAll(ctx, conn, query, append([]any{catalog}, args...)...)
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
