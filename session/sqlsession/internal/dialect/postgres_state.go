package dialect

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"strings"
)

// This file asks a PostgreSQL connection what it holds, and removes it.

// SQLState returns the SQLSTATE of a driver's error, or "".
func SQLState(err error) string {
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) {
		return coded.SQLState()
	}
	return ""
}

// PostgresInTransaction sees whether a local setting outlives its statement. A
// query would take the transaction's snapshot, and SET TRANSACTION would then fail.
func PostgresInTransaction(ctx context.Context, conn *sql.Conn) (bool, error) {
	// Alone outside a transaction, SET LOCAL would put a warning in the server's log.
	_, err := conn.ExecContext(ctx, "SET LOCAL flightsession.probe = 'open'; SET LOCAL flightsession.probe = 'open'")
	if SQLState(err) == "25P02" { // in_failed_sql_transaction
		return true, nil
	} else if err != nil {
		return false, err
	}
	probe, err := QueryOne[string](ctx, conn, "SHOW flightsession.probe")
	return probe == "open", err
}

const tempObjects = `FROM pg_catalog.pg_depend WHERE refobjid = pg_catalog.pg_my_temp_schema()
	AND refclassid = 'pg_catalog.pg_namespace'::pg_catalog.regclass`

// PostgresTempObjects returns how many temp objects conn has.
func PostgresTempObjects(ctx context.Context, conn *sql.Conn) (int, error) {
	return QueryOne[int](ctx, conn, "SELECT pg_catalog.count(*) "+tempObjects)
}

// PostgresHasState reports whether conn has a temp object, a LISTEN, a cursor, a prepared statement or an advisory lock.
func PostgresHasState(ctx context.Context, conn *sql.Conn) (bool, error) {
	return QueryOne[bool](ctx, conn, `SELECT EXISTS (SELECT `+tempObjects+`)
		OR EXISTS (SELECT FROM pg_catalog.pg_listening_channels())
		OR EXISTS (SELECT FROM pg_catalog.pg_cursors WHERE is_holdable)
		OR EXISTS (SELECT FROM pg_catalog.pg_prepared_statements WHERE from_sql)
		OR EXISTS (SELECT FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND pid = pg_catalog.pg_backend_pid())`)
}

// PostgresReset is DISCARD ALL, but for the statements that the driver has prepared and still
// counts on. It fails, by dividing by zero, if SQL has prepared any, or if a transaction began before it did.
func PostgresReset(ctx context.Context, conn *sql.Conn) error {
	_, err := conn.ExecContext(ctx, `SET SESSION AUTHORIZATION DEFAULT; RESET ALL; CLOSE ALL; UNLISTEN *;
		DISCARD TEMP; DISCARD SEQUENCES; DISCARD PLANS;
		SELECT pg_catalog.pg_advisory_unlock_all(), 1 / (pg_catalog.now() = pg_catalog.statement_timestamp()
			AND NOT EXISTS (SELECT FROM pg_catalog.pg_prepared_statement() WHERE from_sql))::int`)
	return err
}

// IsCustom reports whether PostgreSQL cannot list a setting of that name, nor ever forget it.
func IsCustom(setting string) bool { return strings.Contains(setting, ".") }

// IsIdentity reports whether a setting says who the connection is, and so must never be stored or restored.
func IsIdentity(setting string) bool { return setting == "role" || setting == "session_authorization" }

// PostgresSettings returns the settings that have been changed on conn, who it is, and each of those custom settings that is defined.
func PostgresSettings(ctx context.Context, conn *sql.Conn, custom []string) (map[string]string, error) {
	return queryMap(ctx, conn, `SELECT name, pg_catalog.current_setting(name, true) FROM (
			SELECT pg_catalog.lower(name) FROM pg_catalog.pg_settings WHERE source = 'session'
				AND name NOT IN ('transaction_isolation', 'transaction_read_only', 'transaction_deferrable')
			UNION ALL SELECT pg_catalog.unnest(pg_catalog.string_to_array($1, pg_catalog.chr(1)))
		) asked (name) WHERE pg_catalog.current_setting(name, true) IS NOT NULL`,
		postgresList(append([]string{"role", "session_authorization"}, custom...)))
}

// PostgresRestore gives conn those settings.
func PostgresRestore(ctx context.Context, conn *sql.Conn, settings map[string]string) error {
	var calls []string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		calls = append(calls, "pg_catalog.set_config("+postgresLiteral(name)+", "+postgresLiteral(settings[name])+", false)")
	}
	_, err := conn.ExecContext(ctx, "SELECT "+strings.Join(calls, ", "))
	return err
}

// PostgresDefine defines each of those custom settings that conn lacks, and gives it no value.
func PostgresDefine(ctx context.Context, conn *sql.Conn, settings []string) error {
	_, err := conn.ExecContext(ctx, `SELECT pg_catalog.set_config(name, NULL, false)
		FROM pg_catalog.unnest(pg_catalog.string_to_array($1, pg_catalog.chr(1))) name WHERE pg_catalog.current_setting(name, true) IS NULL`,
		postgresList(settings))
	return err
}

// PostgresSetLocally returns the SQL that gives a setting a value for the transaction.
func PostgresSetLocally(setting, value string) string {
	return "SELECT pg_catalog.set_config(" + postgresLiteral(setting) + ", " + postgresLiteral(value) + ", true)"
}

// NeedsOwnCode reports whether what a connection has compiled or allocated for another session would be wrong under that setting.
func NeedsOwnCode(setting string) bool {
	return setting == "search_path" || setting == "temp_buffers" || IsIdentity(setting)
}

// PostgresShow returns a setting's value without taking a transaction's snapshot.
func PostgresShow(ctx context.Context, conn *sql.Conn, setting string) (string, error) {
	return QueryOne[string](ctx, conn, "SHOW "+quoteName(setting))
}

// PostgresResetOne returns the SQL that takes one setting back to its default.
func PostgresResetOne(setting string) string { return "RESET " + quoteName(setting) }

// postgresLiteral quotes text, whatever standard_conforming_strings says.
func postgresLiteral(text string) string {
	return "E'" + strings.NewReplacer(`\`, `\\`, `'`, `''`).Replace(text) + "'"
}

// postgresList makes one parameter of a list, since drivers differ on arrays.
func postgresList(items []string) string { return strings.Join(items, "\x01") }
