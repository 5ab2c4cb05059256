package sqlserver

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/apache/arrow/go/v16/arrow"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/sqlite"
)

// parameterSchema gives each parameter the type of the column that it meets.
// SQLite would take any, but JDBC binds only the type that the server declares.
func parameterSchema(names []string, kinds map[int]sqlite.Kind) *arrow.Schema {
	fields := make([]arrow.Field, len(names))
	for i, name := range names {
		fields[i] = arrow.Field{Name: cmp.Or(name, fmt.Sprint("?", i+1)), Type: parameterType(kinds[i]), Nullable: true}
	}
	return arrow.NewSchema(fields, nil)
}

// parameterType is text where no column decides, since text holds any number exactly.
func parameterType(kind sqlite.Kind) arrow.DataType {
	switch kind &^ sqlite.Computed {
	case sqlite.Integer:
		return arrow.PrimitiveTypes.Int64
	case sqlite.Real, sqlite.Real | sqlite.Integer:
		return arrow.PrimitiveTypes.Float64
	case sqlite.Boolean:
		return arrow.FixedWidthTypes.Boolean
	case sqlite.Blob:
		return arrow.BinaryTypes.Binary
	}
	return arrow.BinaryTypes.String
}

// argumentPositions returns the parameter that each column of arguments is for:
// by name if the columns name every parameter, such as id or :id, and else in order.
func argumentPositions(names []string, arguments *arrow.Schema) []int {
	inOrder, byName := make([]int, arguments.NumFields()), make([]int, arguments.NumFields())
	unbound := map[string]int{}
	for i, name := range names {
		if name != "" {
			unbound[name[1:]] = i
		}
	}
	named := 0
	for i, field := range arguments.Fields() {
		inOrder[i] = i
		name := field.Name
		if isParameter(name) {
			name = name[1:]
		}
		if position, ok := unbound[name]; ok {
			byName[i], named = position, named+1
			delete(unbound, name)
		}
	}
	if named == len(names) && named == len(byName) {
		return byName
	}
	return inOrder
}

var numberLiteral = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$`)

func isNumberText(argument any) bool {
	text, _ := argument.(string)
	return numberLiteral.MatchString(text)
}

// asLiterals reads text as a number where the SQL uses it only as one. To
// SQLite, any text is greater than any number, so `amount*2 > '100'` is never true.
func asLiterals(ctx context.Context, db *sqlite.Conn, query string, arguments []any) ([]any, error) {
	if !slices.ContainsFunc(arguments, isNumberText) {
		return arguments, nil
	}
	kinds, err := db.ParameterKinds(ctx, query)
	arguments = slices.Clone(arguments)
	for i, argument := range arguments {
		if kinds[i] == 0 || kinds[i]&^sqlite.Numbers != 0 || !isNumberText(argument) {
			continue
		}
		if integer, err := strconv.ParseInt(argument.(string), 10, 64); err == nil {
			arguments[i] = integer
		} else {
			arguments[i], _ = strconv.ParseFloat(argument.(string), 64) // One out of range is infinite, as in SQL.
		}
	}
	return arguments, err
}
