package sqlserver_test

import (
	"encoding/base64"
	"os"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v16/arrow"
	"github.com/apache/arrow/go/v16/arrow/array"
	"github.com/apache/arrow/go/v16/arrow/flight"
	"github.com/apache/arrow/go/v16/arrow/flight/flightsql"
	"github.com/apache/arrow/go/v16/arrow/memory"
	"google.golang.org/grpc/codes"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/sqlserver"
	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
)

func TestSQLCannotReachFilesOrUndoReadOnly(t *testing.T) {
	c, dir := start(t, sqlserver.Config{}).client(), t.TempDir()
	attempts := []string{
		"ATTACH '" + dir + "/a.db' AS a", "VACUUM INTO '" + dir + "/b.db'", "SELECT load_extension('" + dir + "/c')",
		"PRAGMA temp_store_directory = '" + dir + "'", "SELECT 1; /* ' */ pRaGmA query_only = 0 -- '",
		"SELECT $a(');PRAGMA query_only=0;--')", "SELECT 1;\uFEFFPRAGMA query_only=0", "SELECT 1;\fPRAGMA query_only=0",
	}
	for _, readOnly := range []bool{false, true} {
		c.Set("read_only", readOnly)
		for _, sql := range attempts {
			if c.exec(sql) == nil || failure(c.query(sql)) == nil {
				t.Errorf("%q ran", sql)
			}
		}
	}
	ft.WantCode(t, c.exec("DELETE FROM orders"), codes.PermissionDenied)
	ft.Equal(t, len(ft.Must(os.ReadDir(dir))), 0)
	c.want(t, "SELECT 'pragma;', name FROM pragma_table_info('orders') LIMIT 1; -- done", "pragma; id")
}

func TestResultTypes(t *testing.T) {
	c := start(t, sqlserver.Config{}).client()
	c.want(t, "SELECT 1, 1.5, 'a', x'61', NULL", "1 1.5 a YQ== (null)")
	c.want(t, "VALUES (NULL), (1), (2.5)", "(null)", "1", "2.5")
	c.want(t, "SELECT * FROM orders WHERE id = 0")
	for sql, want := range map[string]string{
		"": "empty", "SELEC 1": "syntax", "SELECT 1; SELECT 2": "one statement",
		"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 2000) SELECT iif(i < 2000, i, 'x') FROM n": "CAST",
	} {
		ft.WantError(t, failure(c.query(sql)), want)
	}
}

func TestPreparedStatements(t *testing.T) {
	c := start(t, sqlserver.Config{}).client()
	parameters := func(rows string) arrow.Record {
		schema := arrow.NewSchema([]arrow.Field{{Name: "a", Type: arrow.PrimitiveTypes.Int32}, {Name: "b", Type: arrow.BinaryTypes.String, Nullable: true}}, nil)
		record, _ := ft.Must2(array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(rows)))
		return record
	}
	insert := ft.Must(c.sql.Prepare(c.Ctx, "INSERT INTO orders (id, item) VALUES (?, ?)"))
	ft.Equal(t, []int{insert.DatasetSchema().NumFields(), insert.ParameterSchema().NumFields()}, []int{0, 2})
	insert.SetParameters(parameters(`[{"a": 20, "b": "'); DROP TABLE orders; --"}, {"a": 21, "b": null}]`))
	ft.Equal(t, ft.Must(insert.ExecuteUpdate(c.Ctx)), 2)

	query := ft.Must(c.sql.Prepare(c.Ctx, "SELECT item FROM orders WHERE id >= ? OR item = ?"))
	query.SetParameters(parameters(`[{"a": 20, "b": "rope"}]`))
	ft.Equal(t, ft.Must(c.fetch(query.Execute(c.Ctx))), []string{"rope", "'); DROP TABLE orders; --", "(null)"})
	query.SetParameters(parameters(`[{"a": 1}, {"a": 2}]`))
	ft.WantError(t, failure(query.Execute(c.Ctx)), "one row")
	ft.OK(t, query.Close(c.Ctx))
	ft.Equal(t, ft.Must(ft.Must(c.sql.Prepare(c.Ctx, "DELETE FROM orders")).ExecuteUpdate(c.Ctx)), 14)
}

func TestMetadata(t *testing.T) {
	c := start(t, sqlserver.Config{}).client()
	ft.OK(t, c.exec("CREATE TABLE notes (about INT REFERENCES orders ON DELETE CASCADE); CREATE VIEW recent AS SELECT id FROM orders"))
	rows := func(info *flight.FlightInfo, err error) []string { return ft.Must(c.fetch(info, err)) }
	orders, notes := flightsql.TableRef{Table: "orders"}, flightsql.TableRef{Table: "notes"}
	ft.Equal(t, rows(c.sql.GetCatalogs(c.Ctx)), []string{"archive", "sales"})
	catalog, pattern := "sales", "ord%"
	ft.Equal(t, rows(c.sql.GetDBSchemas(c.Ctx, &flightsql.GetDBSchemasOpts{Catalog: &catalog})), []string{"sales main"})
	ft.Equal(t, rows(c.sql.GetTables(c.Ctx, &flightsql.GetTablesOpts{TableNameFilterPattern: &pattern})), []string{"archive main orders TABLE", "sales main orders TABLE"})
	view := strings.Fields(rows(c.sql.GetTables(c.Ctx, &flightsql.GetTablesOpts{TableTypes: []string{"VIEW"}, IncludeSchema: true}))[0])
	ft.Equal(t, ft.Must(flight.DeserializeSchema(ft.Must(base64.StdEncoding.DecodeString(view[4])), memory.DefaultAllocator)).Field(0).Name, "id")
	ft.Equal(t, rows(c.sql.GetTableTypes(c.Ctx)), []string{"TABLE", "VIEW"})
	ft.Equal(t, rows(c.sql.GetPrimaryKeys(c.Ctx, orders)), []string{"sales main orders id 1 (null)"})
	key := []string{"sales main orders id sales main notes about 1 (null) (null) 3 0"}
	ft.Equal(t, rows(c.sql.GetImportedKeys(c.Ctx, notes)), key)
	ft.Equal(t, rows(c.sql.GetExportedKeys(c.Ctx, orders)), key)
	ft.Equal(t, rows(c.sql.GetCrossReference(c.Ctx, orders, notes)), key)
	ft.Equal(t, len(rows(c.sql.GetImportedKeys(c.Ctx, orders))), 0)
	ft.Equal(t, len(rows(c.sql.GetXdbcTypeInfo(c.Ctx, nil))) > 5, true)
	ft.Equal(t, strings.Contains(rows(c.sql.GetSqlInfo(c.Ctx, []flightsql.SqlInfo{flightsql.SqlInfoFlightSqlServerName}))[0], "flightsession"), true)
}
