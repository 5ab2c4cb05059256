package sqlsession

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/flightsession/flightsession/session/sqlsession/internal/sqltext"
)

// PostgreSQL returns the hooks for one PostgreSQL database, with pgx's
// database/sql driver. Make defaults part of the connection string or the
// role, since the pool resets whatever a SET has changed. Turn the driver's
// statement cache off, or pg_prepared_statements shows one session another's SQL.
//
// A connection is pinned while it has a transaction, a temp object, an advisory
// lock, a LISTEN, a PREPARE, a cursor WITH HOLD or a setting made in SQL. The
// pool follows a statement into the functions, views, rules, policies and
// triggers that it reaches. What PostgreSQL cannot be asked about, such as a
// custom setting or the effect of EXECUTE in a function, pins the connection
// until the session ends or runs DISCARD ALL.
func PostgreSQL() Engine {
	return Engine{
		InTransaction: postgresInTransaction,
		HasState: func(ctx context.Context, conn *sql.Conn) (bool, error) {
			return queryOne[bool](ctx, conn, postgresHasState)
		},
		Reset: func(ctx context.Context, conn *sql.Conn) error {
			_, err := conn.ExecContext(ctx, postgresReset)
			return err
		},
		dialect: &dialect{
			read: sqltext.PostgreSQL, code: &storedCode{reading: make(chan struct{}, 1)}, failureAborts: true,
			hasSettings: func(ctx context.Context, conn *sql.Conn, names []string) (bool, error) {
				return queryOne[bool](ctx, conn, postgresHasSettings, postgresList(names))
			},
			saveSettings: func(ctx context.Context, conn *sql.Conn, names []string) (string, error) {
				return queryOne[string](ctx, conn, postgresSaveSettings, postgresList(names))
			},
		},
	}
}

const postgresHasState = `SELECT
	EXISTS (SELECT FROM pg_catalog.pg_depend WHERE refobjid = pg_catalog.pg_my_temp_schema()
		AND refclassid = 'pg_catalog.pg_namespace'::pg_catalog.regclass)
	OR EXISTS (SELECT FROM pg_catalog.pg_listening_channels())
	OR EXISTS (SELECT FROM pg_catalog.pg_cursors WHERE is_holdable)
	OR EXISTS (SELECT FROM pg_catalog.pg_prepared_statements WHERE from_sql)
	OR EXISTS (SELECT FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND pid = pg_catalog.pg_backend_pid())`

// postgresReset is DISCARD ALL, but for the statements that the driver has
// prepared and still counts on. It fails, by dividing by zero, if SQL has
// prepared any, or if a transaction began before it did.
const postgresReset = `SET SESSION AUTHORIZATION DEFAULT; RESET ALL; CLOSE ALL; UNLISTEN *; DISCARD TEMP; DISCARD SEQUENCES;
	SELECT pg_catalog.pg_advisory_unlock_all(), 1 / (pg_catalog.now() = pg_catalog.statement_timestamp()
		AND NOT EXISTS (SELECT FROM pg_catalog.pg_prepared_statement() WHERE from_sql))::int`

// A name that pg_settings lacks, such as that in SET SESSION AUTHORIZATION, counts as set.
const postgresHasSettings = `SELECT NOT pg_catalog.string_to_array($1, pg_catalog.chr(1)) <@
	ARRAY (SELECT pg_catalog.lower(name) FROM pg_catalog.pg_settings WHERE source <> 'session'
		UNION ALL SELECT 'role' WHERE pg_catalog.current_setting('role') = 'none')`

const postgresSaveSettings = `SELECT COALESCE(pg_catalog.string_agg(
		pg_catalog.format('SELECT pg_catalog.set_config(%L, %L, false)', name, pg_catalog.current_setting(name)), ';'), '')
	FROM pg_catalog.pg_settings
	WHERE source = 'session' AND pg_catalog.lower(name) = ANY (pg_catalog.string_to_array($1, pg_catalog.chr(1)))`

// postgresList makes one parameter of a list, since drivers differ on arrays.
func postgresList(items []string) string { return strings.Join(items, "\x01") }

// postgresInTransaction sees whether a local setting outlives its statement. A
// query would take the transaction's snapshot, and SET TRANSACTION would then fail.
func postgresInTransaction(ctx context.Context, conn *sql.Conn) (bool, error) {
	// Alone outside a transaction, SET LOCAL would put a warning in the server's log.
	_, err := conn.ExecContext(ctx, "SET LOCAL flightsession.probe = 'open'; SET LOCAL flightsession.probe = 'open'")
	var coded interface{ SQLState() string }
	if errors.As(err, &coded) && coded.SQLState() == "25P02" { // in_failed_sql_transaction
		return true, nil
	}
	if err != nil {
		return false, err
	}
	probe, err := queryOne[string](ctx, conn, "SHOW flightsession.probe")
	return probe == "open", err
}
