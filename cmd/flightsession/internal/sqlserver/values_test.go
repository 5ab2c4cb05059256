package sqlserver_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v16/arrow"
	"google.golang.org/grpc/codes"

	"github.com/flightsession/flightsession/cmd/flightsession/internal/sqlserver"
	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
)

func TestValuesComeBackAsStored(t *testing.T) {
	c := start(t, sqlserver.Config{}).client()
	for i, tc := range []struct{ declared, literal, want string }{
		{"DATE", "'2024-01-31'", "2024-01-31"},
		{"DATETIME", "'2024-01-31 10:00'", "2024-01-31 10:00"},
		{"TIMESTAMP", "'2024-01-31T10:00:00.50+01:00'", "2024-01-31T10:00:00.50+01:00"},
		{"TIMESTAMP", "1706695200", "1706695200"},
		{"DECIMAL(20)", "9007199254740993", "9007199254740993"},
		{"INTEGER", "1.5", "1.5"},
		{"REAL", "'n/a'", "n/a"},
		{"TEXT", "x'ff00'", "/wA="},
		{"BLOB", "x''", ""},
	} {
		ft.OK(t, c.exec(fmt.Sprintf("CREATE TABLE t%d (v %s); INSERT INTO t%[1]d VALUES (%[3]s)", i, tc.declared, tc.literal)))
		c.want(t, fmt.Sprint("SELECT v FROM t", i), tc.want)
	}
	day := ft.Must(c.query("SELECT v FROM t0"))[0]
	ft.Equal(t, ft.Must(c.queryWith("SELECT count(*) FROM t0 WHERE v = ?", "day", day)), []string{"1"})
}

func TestAColumnWhoseValuesChangeTypeLateGivesAllItsRows(t *testing.T) {
	c := start(t, sqlserver.Config{}).client()
	for i, tc := range []struct {
		declared, early, late, selected, want string
		rows                                  int
	}{
		{"DECIMAL(10,2)", "i", "0.5", "v", "0.5", 3000},
		{"DECIMAL(10,2)", "i", "0.25", "v * 2", "0.5", 3000},
		{"NUMERIC", "0.5", "9007199254740993", "v", "9007199254740993", 3000},
		{"INTEGER", "i", "'n/a'", "v", "n/a", 3000},
		{"", "NULL", "7", "v + 0", "7", 3000},
		// These are longer than the server reads ahead.
		{"DECIMAL(10,2)", "i", "0.5", "v, zeroblob(1000)", "0.5", 20000},
		{"INTEGER", "i", "'n/a'", "v, zeroblob(1000)", "n/a", 20000},
	} {
		ft.OK(t, c.exec(fmt.Sprintf("CREATE TABLE t%d (v %s); %s INSERT INTO t%[1]d SELECT iif(i < %[4]d, %[5]s, %[6]s) FROM n",
			i, tc.declared, upTo(tc.rows), tc.rows, tc.early, tc.late)))
		rows, err := c.query(fmt.Sprintf("SELECT %s FROM t%d", tc.selected, i))
		if err != nil || len(rows) != tc.rows || strings.Fields(rows[tc.rows-1])[0] != tc.want {
			t.Errorf("%+v: got %d rows, and %v", tc, len(rows), err)
		}
	}
}

func TestAWriteWithReturningRunsOnce(t *testing.T) {
	c := start(t, sqlserver.Config{}).client()
	for _, tc := range []struct {
		sql   string
		rows  int
		check string
		want  string
	}{
		{"INSERT INTO orders (item) VALUES ('x') RETURNING id", 1, count, "13"},
		{"UPDATE orders SET amount = amount + 1 WHERE id = 2 RETURNING amount", 1, "SELECT amount FROM orders WHERE id = 2", "65"},
		{"DELETE FROM orders WHERE id = (SELECT min(id) FROM orders) RETURNING *", 1, count, "12"},
		{"DELETE FROM orders WHERE id = 0 RETURNING *", 0, count, "12"},
		// Its rows are too long for a ticket.
		{upTo(5000) + "INSERT INTO orders (item) SELECT hex(zeroblob(500)) FROM n RETURNING item", 5000, count, "5012"},
	} {
		info := ft.Must(c.sql.Execute(c.Ctx, tc.sql))
		first := ft.Must(c.fetch(info, nil))
		ft.Equal(t, len(first), tc.rows)
		ft.Equal(t, ft.Must(c.fetch(info, nil)), first)
		c.want(t, tc.check, tc.want)
	}
	ft.Equal(t, ft.Must(c.queryWith("INSERT INTO orders (id) VALUES (?) RETURNING id * 2", "id", 9000)), []string{"18000"})
}

func TestTextParametersGiveWhatTheLiteralGives(t *testing.T) {
	c := start(t, sqlserver.Config{}).client()
	ft.OK(t, c.exec("INSERT INTO orders (id, item, amount) VALUES (13, '0100', 50), (14, '100', 1)"))
	for _, tc := range []struct{ sql, text, literal string }{
		{"SELECT id FROM orders WHERE amount*2 > ?", "100", "100"},
		{"SELECT id FROM orders WHERE ? >= round(amount)", "5.45e1", "54.5"},
		{"SELECT customer FROM orders GROUP BY 1 HAVING sum(amount) > ?", "300", "300"},
		{"SELECT id FROM (SELECT id, amount / 2 AS half FROM orders) WHERE half BETWEEN 0 AND ?", "30", "30"},
		{"SELECT id FROM orders WHERE id + 0 IN (?, 1, 2)", "7", "7"},
		{"SELECT id FROM orders WHERE item = ?", "0100", "'0100'"},
		{"SELECT id FROM orders WHERE lower(item) = ?", "100", "'100'"},
		{"SELECT ? || ''", "007", "'007'"},
	} {
		want := ft.Must(c.query(strings.Replace(tc.sql, "?", tc.literal, 1)))
		if got := ft.Must(c.queryWith(tc.sql, "p", tc.text)); len(want) == 0 || fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%s with %q: got %v, want %v", tc.sql, tc.text, got, want)
		}
	}
	update := ft.Must(c.sql.Prepare(c.Ctx, "DELETE FROM orders WHERE amount*2 < ?"))
	update.SetParameters(parameters("p", "30"))
	ft.Equal(t, ft.Must(update.ExecuteUpdate(c.Ctx)), 2)
}

func TestNamedAndNumberedParameters(t *testing.T) {
	c := start(t, sqlserver.Config{}).client()
	for _, tc := range []struct {
		where string
		pairs []any
	}{
		{"id > :low AND item = :item AND id > :low", []any{"a", 1, "b", "rope"}},
		{"id > @low AND item = $item", []any{"item", "rope", "low", 1}},
		{"id > :n AND item = :N", []any{":N", "rope", ":n", 1}},
		{"item = ?2 AND id > ?1", []any{"a", 1, "b", "rope"}},
		{"item = $2 AND id > $1", []any{"a", 1, "b", "rope"}},
	} {
		sql := "SELECT id FROM orders WHERE " + tc.where
		ft.Equal(t, ft.Must(c.queryWith(sql, tc.pairs...)), []string{"2"})
		var types []arrow.Type
		for _, field := range ft.Must(c.sql.Prepare(c.Ctx, sql)).ParameterSchema().Fields() {
			types = append(types, field.Type.ID())
		}
		ft.Equal(t, types, []arrow.Type{arrow.INT64, arrow.STRING})
	}
	ft.WantCode(t, failure(c.queryWith("SELECT ?, ?", "a", 1)), codes.InvalidArgument, "parameter")

	script := ft.Must(c.sql.Prepare(c.Ctx, "DELETE FROM orders WHERE id = ?; DELETE FROM orders WHERE id = ?"))
	script.SetParameters(parameters("a", 1, "b", 2))
	ft.Must(script.ExecuteUpdate(c.Ctx))
	c.want(t, firstID, "3")
}

func TestSQLOverTheLimitIsRefused(t *testing.T) {
	c := start(t, sqlserver.Config{}).client()
	inList := func(bytes int) string { return count + " WHERE id IN (" + strings.Repeat("1234567,", bytes/8) + "1)" }
	huge := inList(3_800_000)
	for _, err := range []error{failure(c.query(huge)), c.exec(huge), failure(c.sql.Prepare(c.Ctx, huge)), failure(c.sql.GetExecuteSchema(c.Ctx, huge))} {
		ft.WantCode(t, err, codes.InvalidArgument, "limit is 1048576")
	}
	c.want(t, inList(300_000), "1")
}
