package dialect

import (
	"context"
	"database/sql"
)

// QueryOne returns the one value that a query yields.
func QueryOne[T any](ctx context.Context, conn *sql.Conn, query string, args ...any) (value T, err error) {
	err = conn.QueryRowContext(ctx, query, args...).Scan(&value)
	return value, err
}

// eachRow calls f with each row of a query whose columns are all text. It reads NULL as "".
func eachRow(ctx context.Context, conn *sql.Conn, f func(row []string), query string, args ...any) error {
	rows, err := conn.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return err
	}
	row, values, targets := make([]string, len(columns)), make([]sql.NullString, len(columns)), make([]any, len(columns))
	for i := range targets {
		targets[i] = &values[i]
	}
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		for i, value := range values {
			row[i] = value.String
		}
		f(row)
	}
	return rows.Err()
}

// queryMap returns the rows of a query whose columns are a name and a value.
func queryMap(ctx context.Context, conn *sql.Conn, query string, args ...any) (map[string]string, error) {
	values := map[string]string{}
	return values, eachRow(ctx, conn, func(row []string) { values[row[0]] = row[1] }, query, args...)
}
