// Package sqltext reads from SQL text what running it may do to its
// connection. It reads tokens and not grammar, and errs towards "it may".
package sqltext

// Flags are the things that SQL may do.
type Flags uint32

const (
	// Controls means that it may begin or end a transaction.
	Controls Flags = 1 << iota
	// Opens means that a transaction is open after it, if it succeeds.
	Opens
	// Ends means that it asks for the end of a transaction.
	Ends
	// Releases means that it releases a savepoint, which in SQLite may end a transaction.
	Releases
	// RollsBack means that it undoes a transaction, or a part of one.
	RollsBack
	// RunsAfterRollback means that a statement follows the one that rolls back.
	RunsAfterRollback
	// OnlyControls means that it does nothing but begin, end or mark a transaction.
	OnlyControls
	// IsRollback means that the whole text is a rollback of the whole transaction.
	IsRollback
	// StartsWithCommit means that the first statement is a commit.
	StartsWithCommit

	// Writes means that it may change data.
	Writes
	// Recalls means that it reads what an earlier write left in the
	// connection, such as the last generated key.
	Recalls
	// Defines means that it may add code to the schema.
	Defines
	// Resets means that it may take settings back to their defaults.
	Resets

	// Unknown means that only the engine can tell whether it left state.
	Unknown
	// MayKeep means that it has or reaches code that makes state.
	MayKeep
	// Keeps means that making state is its purpose.
	Keeps
	// Sets means that it, or code that it reaches, changes a setting for the rest of the session.
	Sets
	// Hides means that the engine cannot be asked about the state that it makes.
	Hides
	// Outlasts means that a rollback does not undo the state that it makes.
	Outlasts
	// ActsWhenPrepared means that it makes its state without being run.
	ActsWhenPrepared
	// Discards means that the whole text asks for a connection as good as new.
	Discards
)

// Unseen is the effect of code that may do anything.
const Unseen = MayKeep | Hides | Outlasts

// An Effect is what SQL may do.
type Effect struct {
	Flags
	// Settings are those that it changes for the rest of the session.
	Settings []string
	// Names are the names and operators through which it may reach stored code.
	Names []Name
}

// A Name is a word of a statement that may name something in the database.
type Name struct {
	Text   string
	Called bool // as a function
}

// Has reports whether any of those flags is set.
func (f Flags) Has(flags Flags) bool { return f&flags != 0 }

// script works out the effect of a client's text. It handles transactions, which
// the engines spell alike, and passes every other statement to read.
func script(text string, next func(string) (token, string), read func(*Effect, statement)) Effect {
	var e Effect
	count, controls, inBody := 0, 0, false
	for s := range statements(text, next) {
		count++
		if e.Has(RollsBack) {
			e.Flags |= RunsAfterRollback
		}
		// The body of a trigger or function has semicolons, and its END commits nothing.
		if inBody {
			inBody = !s.is(0, "end")
			continue
		}
		if flags := control(s); flags != 0 {
			if flags.Has(Ends | Releases) {
				e.Flags &^= Opens
			}
			if count > 1 {
				flags &^= StartsWithCommit
			}
			e.Flags |= flags
			controls++
			continue
		}
		read(&e, s)
		inBody = s.is(0, "create") && s.has("begin") && s.has("trigger", "atomic") && !s.is(len(s)-1, "end")
		if inBody {
			e.Flags |= Controls // in case a column that is named begin has hidden the rest
		}
	}
	if count > 1 {
		e.Flags &^= IsRollback | Discards
	} else if controls == 1 {
		e.Flags |= OnlyControls
	}
	return e
}

// control returns the flags of a statement that controls a transaction, or else 0.
func control(s statement) Flags {
	var chain Flags
	if s.has("chain") && !s.has("no") {
		chain = Opens
	}
	switch {
	case s.is(0, "begin", "savepoint"), s.is(0, "start") && s.is(1, "transaction"):
		return Controls | Opens
	case s.is(1, "prepared"):
	case s.is(0, "commit", "end"):
		return Controls | Ends | StartsWithCommit | chain
	case s.is(0, "release"):
		return Controls | Releases
	case s.is(0, "prepare") && s.is(1, "transaction") && !s.has("as"):
		return Controls | Ends
	case s.is(0, "rollback") && s.has("to"):
		return Controls | RollsBack
	case s.is(0, "rollback", "abort") && chain != 0:
		return Controls | Ends | RollsBack | Opens
	case s.is(0, "rollback", "abort"):
		return Controls | Ends | RollsBack | IsRollback
	}
	return 0
}

// changesRows reports whether token i starts a change to rows.
func changesRows(s statement, i int) bool {
	return s.is(i, "insert", "update", "delete", "merge", "truncate") || s.is(i, "replace") && s.is(i+1, "into")
}

// recall notes a read of what a write left, unless an earlier statement of the text wrote.
func (e *Effect) recall(before Flags) {
	if !before.Has(Writes) {
		e.Flags |= Recalls
	}
}

// Any returns the effect of text on an engine that this package does not know.
func Any(text string) Effect {
	return script(text, nextInSQLite, func(e *Effect, s statement) {
		if e.Flags |= Controls | Unknown; !s.is(0, "select", "values", "show") {
			e.Flags |= Writes
		}
		if s.is(0, "set", "use") || s.is(0, "create") && s[:min(4, len(s))].has("temp", "temporary") {
			e.Flags |= MayKeep | Keeps
		}
	})
}
