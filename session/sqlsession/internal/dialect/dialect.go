// Package dialect holds all that the pool knows of particular databases: how to
// read their SQL, how to look up their stored code, and how to ask a connection
// what it holds. It reads tokens and not grammar, in time that is linear in the text.
package dialect

import (
	"context"
	"database/sql"
)

// A Dialect is one kind of database. Its lookUp may be nil, if its readings have no names.
type Dialect struct {
	next func(text string) (first token, rest string)
	read func(r *Reading, s statement) // for each statement that controls no transaction
	// lookUp reads the catalog for those words, or for all if readsWhole.
	lookUp     func(ctx context.Context, conn *sql.Conn, words []string) (map[string]*code, error)
	readsWhole bool
}

// Read returns what text shows, without the stored code that its names lead to.
func (d *Dialect) Read(text string) (r Reading) {
	var count, depth int
	var begun, rolledBack bool
	for s := range statements(text, d.next) {
		count++
		if command := commandOf(s); command != Work && depth == 0 {
			begun = r.noteControl(s, begun)
			r.CommitsFirst = r.CommitsFirst || count == 1 && command == Commit
			r.Command, rolledBack = command, rolledBack || s.is(0, "rollback", "abort")
			continue
		}
		// The body of a trigger or function has semicolons, and its END commits nothing.
		if depth > 0 && len(s) == 1 && s.is(0, "end") {
			depth--
			continue
		}
		if opensBody(s, depth > 0) {
			depth++
		}
		d.read(&r, s)
		r.Evaluates = r.Evaluates || d.lookUp == nil || !s.is(0, "set", "reset", "show")
		r.RunsAfterRollback = rolledBack
	}
	switch {
	case count > 1 && r.Command != Work:
		r.Command = Script
	case count == 1 && r.Resets[AnySetting] && startsWith(text, d.next, "discard"):
		r.Command = Discard
	}
	return r
}

// commandOf returns the command that a text of this one statement would be.
func commandOf(s statement) Command {
	switch {
	case s.is(1, "prepared"):
	case s.is(0, "commit"), s.is(0, "end") && (len(s) == 1 || s.is(1, "transaction", "work", "and")):
		return Commit
	case s.is(0, "rollback", "abort") && !s.has("to") && !chains(s):
		return Rollback
	case s.is(0, "rollback", "abort", "savepoint", "release"), begins(s), s.is(0, "prepare") && s.is(1, "transaction") && !s.has("as"):
		return Control
	}
	return Work
}

func begins(s statement) bool {
	return s.is(0, "start") && s.is(1, "transaction") || s.is(0, "begin") && (len(s) == 1 ||
		s.is(1, "transaction", "tran", "work", "deferred", "immediate", "exclusive", "concurrent", "isolation", "read", "deferrable") ||
		s.is(1, "not") && s.is(2, "deferrable"))
}

func chains(s statement) bool { return s.has("chain") && !s.has("no") }

// noteControl adds a statement that controls a transaction. begun says whether an
// earlier one has left a transaction open that no RELEASE can end.
func (r *Reading) noteControl(s statement, begun bool) (stillBegun bool) {
	switch {
	case begins(s):
		r.Opens = true
		return true
	case s.is(0, "savepoint"):
		r.Opens = true
	case s.is(0, "release"):
		r.Opens, r.Commits = begun, true
	case !s.has("to"):
		r.Opens, r.Ends, r.Commits = chains(s), true, r.Commits || !s.is(0, "rollback", "abort")
		return r.Opens
	}
	return begun
}

// opensBody reports whether s has the BEGIN of a body that goes on past its semicolon.
func opensBody(s statement, inBody bool) bool {
	defines := s.is(0, "create") && s.has("trigger", "atomic", "procedure", "event")
	return (inBody || defines || s.is(0, "begin")) && s.has("begin") && (!s.is(len(s)-1, "end") || s.has("case"))
}

func startsWith(text string, next func(string) (token, string), keyword string) bool {
	for s := range statements(text, next) {
		return s.is(0, keyword)
	}
	return false
}

// changesRows reports whether token i starts a change to rows, or a lock on them.
func changesRows(s statement, i int) bool {
	switch {
	case s.is(i, "insert", "merge", "replace"):
		return s.is(i+1, "into", "or")
	case s.is(i, "delete"):
		return s.is(i+1, "from")
	case s.is(i, "share"):
		return s.is(i-1, "for", "key")
	}
	return s.is(i, "update", "truncate")
}

// created returns the kind of object that a CREATE makes, and whether that is temporary. schema
// is the name of the engine's schema for such objects. The kind is empty if s is no CREATE.
func created(s statement, schema string) (kind string, temp bool) {
	if !s.is(0, "create") {
		return "", false
	}
	i := 1
	for ; s.is(i, "or", "replace", "global", "local", "temp", "temporary", "unlogged", "unique", "virtual", "recursive"); i++ {
		temp = temp || s.is(i, "temp", "temporary")
	}
	kind = s.at(i).text
	for i++; s.is(i, "if", "not", "exists"); {
		i++
	}
	return kind, temp || lower(s.at(i).text) == schema && s.is(i+1, ".")
}

// noteName adds token i to r's names, if it is one, and returns how it is used.
func (r *Reading) noteName(s statement, i int) (use Use) {
	if t := s[i]; t.kind != word && t.kind != name {
		return Mentioned
	}
	switch {
	case s.is(i+1, "("), s.is(i-1, ".") && s.is(i-2, ")"):
		use = Called
	case s.is(i-1, "."):
		use = Qualified
	}
	r.Names.Add(Name{s[i].text, use})
	return use
}

// Unknown is an engine of which nothing is known but that it speaks SQL.
var Unknown = &Dialect{next: nextInAny, read: func(r *Reading, s statement) {
	if r.may(InDoubt, Traces); !s.is(0, "select", "values", "show") {
		r.Effect = Writes
	}
	switch _, temp := created(s, "pg_temp"); {
	case s.is(0, "set") && s.is(1, "local", "transaction", "constraints"):
	case s.is(0, "set", "use"):
		r.makes(Settings)
	case temp && !dropsOnCommit(s):
		r.makes(Objects)
	}
}}
