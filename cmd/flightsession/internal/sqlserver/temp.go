package sqlserver

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
)

func quote(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

func hasTemp(ctx context.Context, conn *sql.Conn) (has bool, err error) {
	err = conn.QueryRowContext(ctx, "SELECT EXISTS (SELECT 1 FROM sqlite_temp_schema)").Scan(&has)
	return has, err
}

// copyTemp copies the temp tables, and then their indexes, views and triggers.
func copyTemp(ctx context.Context, from, to *sql.Conn) error {
	objects, err := queryAll(ctx, from, `SELECT type, name, sql FROM sqlite_temp_schema
		WHERE name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY type <> 'table', rowid`)
	if err != nil {
		return err
	}
	for _, object := range objects {
		kind, name, create := fmt.Sprint(object[0]), fmt.Sprint(object[1]), fmt.Sprint(object[2])
		if kind != "index" { // SQLite stores the statement without its TEMP.
			create = "CREATE TEMP" + strings.TrimPrefix(create, "CREATE")
		}
		if _, err = to.ExecContext(ctx, create); err == nil && kind == "table" {
			err = copyRows(ctx, from, to, name)
		}
		if err != nil {
			return fmt.Errorf("moving temp %s %s: %w", kind, quote(name), err)
		}
	}
	return nil
}

func copyRows(ctx context.Context, from, to *sql.Conn, table string) error {
	columns, err := queryAll(ctx, from, "SELECT name FROM pragma_table_info(?, 'temp')", table)
	if err != nil {
		return err
	}
	// A unary plus hides the declared type, so the driver leaves dates as they are.
	selected := make([]string, len(columns))
	for i, column := range columns {
		selected[i] = "+" + quote(fmt.Sprint(column[0]))
	}
	rows, err := queryAll(ctx, from, "SELECT "+strings.Join(selected, ",")+" FROM temp."+quote(table))
	if err != nil {
		return err
	}
	insert := "INSERT INTO temp." + quote(table) + " VALUES (?" + strings.Repeat(",?", len(columns)-1) + ")"
	for _, row := range rows {
		if _, err := to.ExecContext(ctx, insert, row...); err != nil {
			return err
		}
	}
	return nil
}
