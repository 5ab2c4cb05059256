package sqlserver

import (
	"regexp"
	"slices"
	"strings"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/sqlite"
)

// sqlToken matches as SQLite's tokenizer does wherever that decides what is
// code: comments, quoted text and names, parameters, words, and other characters.
// A list of integers is one token, since it can be long.
var sqlToken = regexp.MustCompile(`(?s)--[^\n]*|/\*.*?(?:\*/|$)|'[^']*'?|"[^"]*"?|` + "`[^`]*`?" +
	`|\[[^\]]*\]?|[$@:#](?:[\w$\x{80}-\x{10FFFF}]|::)+(?:\([^\s)]*\)?)?|\?\d*|\d[\d,\s]*|[\w$\x{80}-\x{FEFE}\x{FF00}-\x{10FFFF}]+|\S`)

// maxStatementBytes bounds the memory that SQLite needs to compile a request's SQL.
const maxStatementBytes = 1 << 20

// sqlText is a request's SQL as tokens, without comments or final semicolons.
// All but the parameters are in lower case.
type sqlText []string

func isParameter(token string) bool {
	return token == "?" || len(token) > 1 && strings.Contains("?$@:#", token[:1])
}

func scan(query string) (sqlText, error) {
	if len(query) > maxStatementBytes {
		return nil, badRequest("the SQL takes %d bytes, and the limit is %d; bind the values as parameters, or put them in a table",
			len(query), maxStatementBytes)
	}
	var text sqlText
	for _, token := range sqlToken.FindAllString(query, -1) {
		if isParameter(token) {
			text = append(text, token)
		} else if !strings.HasPrefix(token, "--") && !strings.HasPrefix(token, "/*") && token != "\uFEFF" {
			text = append(text, strings.ToLower(token))
		}
	}
	for len(text) > 0 && text[len(text)-1] == ";" {
		text = text[:len(text)-1]
	}
	switch {
	case len(text) == 0:
		return nil, badRequest("the SQL is empty")
	case strings.ContainsRune(query, 0):
		return nil, badRequest("the SQL has a NUL character")
	case slices.Contains(text, "pragma"):
		// It could undo read_only, or name a directory.
		return nil, badRequest("PRAGMA is not allowed; select from a function such as pragma_table_info('orders')")
	}
	return text, nil
}

func unquote(token string) string { return strings.Trim(token, "'\"`[]") }

// use returns the catalog of a USE statement, which SQLite itself lacks.
func (t sqlText) use() (catalog string, ok bool) {
	if len(t) != 2 || t[0] != "use" {
		return "", false
	}
	return unquote(t[1]), true
}

// isScript reports whether there is more than one statement.
func (t sqlText) isScript() bool {
	trigger := t[0] == "create" && slices.Contains(t[:min(3, len(t))], "trigger") && t[len(t)-1] == "end"
	return slices.Contains(t, ";") && !trigger
}

// parameters returns a name for each argument, which is empty where the SQL gives none.
func (t sqlText) parameters() []string {
	var all sqlite.Parameters
	for _, token := range t {
		if isParameter(token) {
			all.Add(token)
		}
	}
	return all.Names
}
