package sqltext

import (
	"cmp"
	"strings"
)

// settingSpellings are the forms of SET that do not name their setting.
var settingSpellings = map[string]string{"time": "timezone", "schema": "search_path", "names": "client_encoding", "xml": "xmloption"}

// statefulFunctions are PostgreSQL's own, and those of its bundled
// extensions, that make state or run SQL which is given as a string.
var statefulFunctions = map[string]Flags{
	"pg_advisory_lock":            MayKeep | Keeps | Outlasts,
	"pg_advisory_lock_shared":     MayKeep | Keeps | Outlasts,
	"pg_try_advisory_lock":        MayKeep | Keeps | Outlasts,
	"pg_try_advisory_lock_shared": MayKeep | Keeps | Outlasts,
	"pg_advisory_unlock":          Unknown,
	"pg_advisory_unlock_shared":   Unknown,
	"pg_advisory_unlock_all":      Unknown,

	"nextval": Writes, "setval": Writes, "pg_notify": Writes,
	"lo_creat": Writes, "lo_create": Writes, "lo_from_bytea": Writes, "lo_import": Writes, "lo_put": Writes, "lo_unlink": Writes,

	"setseed": Keeps | Unseen, "set_limit": Keeps | Unseen,
	"dblink_connect": Keeps | Unseen, "dblink_connect_u": Keeps | Unseen,
	"pg_backup_start": Keeps | Unseen, "pg_replication_origin_session_setup": Keeps | Unseen,

	"query_to_xml": Unseen, "query_to_xml_and_xmlschema": Unseen, "table_to_xml": Unseen, "ts_stat": Unseen, "ts_rewrite": Unseen,
}

// PostgreSQL returns the effect of text on PostgreSQL, without that of the
// stored code that its Names lead to.
func PostgreSQL(text string) Effect {
	var defined Effect // of the functions that the text itself has made so far
	e := script(text, nextInPostgreSQL, func(e *Effect, s statement) {
		if runsCode(s) {
			e.Add(defined)
		}
		readPostgreSQL(e, s)
		if s.is(0, "create") && s.has("function", "procedure") {
			defined.Add(bodyOf(s))
		}
	})
	// With standard_conforming_strings off, the strings end elsewhere than they seem to.
	if strings.Contains(text, `\'`) {
		e.Flags |= Controls | Unknown
	}
	return e
}

// PostgreSQLCode returns the effect of the body of a function in SQL or PL/pgSQL.
func PostgreSQLCode(body string) Effect {
	var e Effect
	for s := range statements(body, nextInPostgreSQL) {
		for i := range s {
			if i == 0 || s.is(i-1, "begin", "then", "else", "loop") {
				e.Flags |= e.command(s[i:])
			}
			if s.is(i, "execute") { // It runs SQL that is made at run time.
				e.Flags |= Writes | Unseen
			}
		}
		e.expressions(s, 0)
	}
	// The code may undo its own state, or never reach the line that makes it.
	e.Flags &^= Keeps | Recalls
	return e
}

// Add gives e the effect of other too.
func (e *Effect) Add(other Effect) {
	e.Flags |= other.Flags
	e.Settings = append(e.Settings, other.Settings...)
	e.Names = append(e.Names, other.Names...)
}

func readPostgreSQL(e *Effect, s statement) {
	before := e.Flags
	e.Flags |= e.command(s)
	switch {
	case s.is(0, "set", "reset", "show", "lock", "listen", "fetch", "move"):
	case s.is(0, "discard") && s.is(1, "all"):
		e.Flags |= Discards
	case s.is(0, "do"):
		e.Add(bodyOf(s))
		e.Flags |= Writes
	case s.is(0, "select", "with", "(") && selectsInto(s):
		e.Flags |= Writes | Defines | Unknown
	case s.is(0, "select", "with", "(", "values", "table"), changesRows(s, 0):
	case s.is(0, "notify", "call", "copy", "vacuum", "analyze"):
		e.Flags |= Writes
	default:
		e.Flags |= Writes | Unknown
	}
	if runsCode(s) {
		e.expressions(s, before)
	}
}

// runsCode reports whether a statement may evaluate what it mentions.
func runsCode(s statement) bool {
	if s.is(0, "create", "alter") {
		return s[:min(4, len(s))].has("table", "materialized", "index")
	}
	return !s.is(0, "set", "reset", "show", "lock", "discard", "drop", "grant", "revoke", "comment")
}

func selectsInto(s statement) bool {
	for i := range s {
		if s.is(i, "into") && !s.is(i-1, "insert", "merge") {
			return true
		}
	}
	return false
}

// bodyOf returns the effect of the code in a DO or a CREATE FUNCTION.
func bodyOf(s statement) Effect {
	var body strings.Builder
	for i, t := range s {
		switch {
		case s.is(i-1, "language"):
			if language := lower(t.text); language != "plpgsql" && language != "sql" {
				return Effect{Flags: Writes | Unseen}
			}
		case t.kind == unread, s.is(i, "atomic", "return"):
			return Effect{Flags: Writes | Unseen}
		case t.kind == literal:
			if s.at(i-1).kind != literal { // Strings that follow each other are one.
				body.WriteByte(';')
			}
			body.WriteString(t.text)
		}
	}
	return PostgreSQLCode(body.String())
}

// command returns the flags that follow from a statement's first words, and notes its setting.
func (e *Effect) command(s statement) Flags {
	switch {
	case s.is(0, "set"):
		return e.set(s[1:])
	case s.is(0, "reset", "discard"):
		return Resets | Unknown
	case s.is(0, "listen"):
		return MayKeep | Keeps
	case s.is(0, "prepare"):
		return MayKeep | Keeps | Outlasts
	case s.is(0, "load"):
		return Keeps | Unseen
	case s.is(0, "create"):
		return Writes | creation(s)
	case s.is(0, "alter"):
		return Writes | Defines | Unknown
	case s.is(0, "drop"):
		return Writes | Unknown
	case s.is(0, "deallocate") && s.has("all"):
		return MayKeep // The driver's own statements are gone, which another session must not meet.
	case s.is(0, "unlisten", "deallocate"):
		return Unknown
	}
	return 0
}

// creation returns the flags of a CREATE.
func creation(s statement) Flags {
	i := 1
	for s.is(i, "or", "replace", "global", "local") {
		i++
	}
	switch isTemp := s.is(i, "temp", "temporary"); {
	case isTemp && s.is(i+1, "table"): // Any code that it has is in this text, or is named there.
		for i := range s {
			if s.is(i, "commit") && s.is(i+1, "drop") {
				return Unknown
			}
		}
		return MayKeep | Keeps
	case isTemp, s.has("pg_temp") && !s.has("search_path"):
		return Defines | MayKeep | Keeps
	}
	return Defines | Unknown
}

// set reads what follows SET.
func (e *Effect) set(s statement) Flags {
	if s.is(0, "local", "transaction", "constraints") && !s.is(1, ".") {
		return 0
	}
	if s.is(0, "session") && !s.is(1, ".") {
		s = s[1:]
	}
	if s.is(1, "to", "=") && s.is(2, "default") {
		return Resets | Unknown
	}
	if s.is(1, ".") || s.at(0).kind == unread || s.is(0, "seed") {
		return MayKeep | Sets | Hides
	}
	setting := lower(s.at(0).text)
	e.Settings = append(e.Settings, cmp.Or(settingSpellings[setting], setting))
	return MayKeep | Sets
}

// expressions reads the names and function calls of a statement.
func (e *Effect) expressions(s statement, before Flags) {
	for i, t := range s {
		switch {
		case changesRows(s, i):
			if e.Flags |= Writes; s.has("pg_settings") && s.is(i, "update") {
				e.Flags |= MayKeep | Sets | Hides
			}
		case s.is(i, "hold") && s.is(i-1, "with"), s.is(i, "temp", "temporary") && s.is(i-1, "into", "local", "global") && selectsInto(s):
			e.Flags |= MayKeep | Keeps
		case t == token{unread, `"`}:
			e.Flags |= Unseen
		case t.kind == symbol && isOperator(t.text[0]):
			e.Names = append(e.Names, Name{Text: t.text})
		case t.kind == word || t.kind == name:
			called := s.is(i+1, "(")
			e.Names = append(e.Names, Name{t.text, called || s.is(i-1, ".")}) // row.f calls f too.
			if !called {
				continue
			}
			switch e.Flags |= statefulFunctions[t.text]; t.text {
			case "set_config":
				e.Flags |= e.setConfig(s[i+2:])
			case "currval", "lastval":
				if !s[:i].has("nextval") {
					e.recall(before)
				}
			}
		}
	}
}

// setConfig reads the arguments of set_config, whose last says whether it is
// for the transaction alone.
func (e *Effect) setConfig(s statement) Flags {
	end := 0
	for depth := 1; end < len(s); end++ {
		if s.is(end, "(") {
			depth++
		} else if s.is(end, ")") {
			if depth--; depth == 0 {
				break
			}
		}
	}
	switch {
	case s.is(end-1, "true") && s.is(end-2, ","):
		return 0
	case s.at(0).kind == literal && s.is(1, ",") && !strings.Contains(s[0].text, "."):
		e.Settings = append(e.Settings, lower(s[0].text))
		return MayKeep | Sets
	}
	return MayKeep | Sets | Hides
}
