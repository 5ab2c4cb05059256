// Package sqlsession gives the sessions of a Flight SQL server connections from
// a [database/sql.DB], with transactions and prepared statements.
//
// A [Pool] lends a connection for each statement, with the session's options
// applied. Many sessions share few connections while they leave nothing in
// them. A connection that holds a transaction, temp objects, locks or settings
// made in SQL is pinned: it is its session's alone, and wherever it is missing
// the session's statements fail with [session.ErrPinLost].
//
// The package imports no driver and no Arrow. [PostgreSQL] and [SQLite] return
// the hooks for those engines. docs/databases.md builds a whole server.
package sqlsession
