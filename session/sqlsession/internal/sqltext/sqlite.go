package sqltext

import "slices"

// harmlessPragmas take an argument, and change no setting of the connection.
var harmlessPragmas = []string{
	"application_id", "foreign_key_check", "foreign_key_list", "incremental_vacuum", "index_info", "index_list",
	"index_xinfo", "integrity_check", "optimize", "quick_check", "table_info", "table_list", "table_xinfo",
	"user_version", "wal_checkpoint",
}

// SQLite returns the effect of text on SQLite, whose views and triggers can make no state.
func SQLite(text string) Effect { return script(text, nextInSQLite, readSQLite) }

func readSQLite(e *Effect, s statement) {
	before := e.Flags
	for len(s) > 1 && s.is(0, "explain", "query", "plan") {
		s = s[1:]
	}
	switch {
	case s.is(0, "select", "values", "with"):
	case changesRows(s, 0):
	case s.is(0, "pragma"):
		pragma := s.at(1)
		if s.is(2, ".") {
			pragma = s.at(3)
		}
		if e.Flags |= Writes; s.has("=", "(") && !slices.Contains(harmlessPragmas, lower(pragma.text)) {
			e.Flags |= Keeps | Unseen | ActsWhenPrepared
		}
	case s.is(0, "attach", "detach"):
		e.Flags |= Keeps | Unseen
	case s.is(0, "create") && createsTemp(s):
		e.Flags |= Writes | MayKeep | Keeps
	default:
		e.Flags |= Writes | Unknown
	}
	for i, t := range s {
		if changesRows(s, i) {
			e.Flags |= Writes
		}
		if !s.is(i+1, "(") || s.is(0, "create") && !s.is(1, "table") {
			continue
		}
		switch lower(t.text) {
		case "last_insert_rowid", "changes", "total_changes":
			if s.is(i+2, ")") {
				e.recall(before)
			}
		case "load_extension", "fts3_tokenizer":
			e.Flags |= Keeps | Unseen
		}
	}
}

// createsTemp reports whether a CREATE says TEMP, or names its object temp.x.
func createsTemp(s statement) bool {
	i := 1
	for s.is(i, "unique", "virtual", "table", "view", "index", "trigger", "if", "not", "exists") {
		i++
	}
	return s.is(1, "temp", "temporary") || lower(s.at(i).text) == "temp" && s.is(i+1, ".")
}
