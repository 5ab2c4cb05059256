package sqltext

import (
	"strings"
	"testing"
)

// What SQL really leaves behind is tested on the engines themselves, in package sqlsession.

func FuzzAnyTextIsRead(f *testing.F) {
	for _, seed := range []string{
		"", ";", "$", "$a", "$a$", "e'\\", "U&\"", "/*/", "[", "'", "$a(", "set", "set session", "select set_config(", "create", "do", "pragma",
		"create trigger begin; end", "create function f() as 'begin set' ; select",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, e := range []Effect{PostgreSQL(text), PostgreSQLCode(text), SQLite(text), Any(text)} {
			if e.Has(IsRollback) && !e.Has(OnlyControls) {
				t.Errorf("%q is a rollback that does more", text)
			}
		}
	})
}

func TestALongListOfNumbersTakesNoMemory(t *testing.T) {
	text := "select 1 where 1 in (" + strings.Repeat("1234, ", 100_000) + "1)"
	for name, read := range map[string]func(string) Effect{"PostgreSQL": PostgreSQL, "SQLite": SQLite} {
		if allocations := testing.AllocsPerRun(1, func() { read(text) }); allocations > 15 {
			t.Errorf("%s made %v allocations", name, allocations)
		}
	}
}
