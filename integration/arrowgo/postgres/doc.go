// Package postgres tests examples/postgres on a real PostgreSQL, with the ADBC
// and JDBC drivers. `make test` runs it with ADBC and few sessions, and
// `make interop` runs all of it, with the flag -full.
package postgres
