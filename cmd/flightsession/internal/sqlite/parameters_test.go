package sqlite

import (
	"path/filepath"
	"testing"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
)

func TestParameterKinds(t *testing.T) {
	c := ft.Must(Open(filepath.Join(t.TempDir(), "db")))
	defer c.Close()
	ft.Must(c.Select(t.Context(), `
		CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT, price REAL, cost DECIMAL(9,2), day DATE, n INT, ok BOOLEAN, raw BLOB);
		CREATE INDEX by_n ON t (n, day);
		CREATE INDEX by_margin ON t (price - cost);
		CREATE TABLE pairs (a TEXT, twice INT AS (b * 2), b INT, PRIMARY KEY (b, a)) WITHOUT ROWID;
		CREATE TEMP TABLE mine (x REAL, y TEXT);
		CREATE VIEW totals AS SELECT name, sum(price) AS total, max(day) AS last FROM t GROUP BY name;
		CREATE TRIGGER noted AFTER INSERT ON t BEGIN INSERT INTO pairs VALUES (new.name, new.n); END`))
	for sql, want := range map[string][]Kind{
		"SELECT * FROM t WHERE id = ?":                                             {Integer},
		"SELECT * FROM t WHERE id > ? AND id <= ?":                                 {Integer, Integer},
		"SELECT * FROM t WHERE id IN (?, ?, ?) OR name IN (?, ?, ?)":               {Integer, Integer, Integer, Text, Text, Text},
		"SELECT * FROM t WHERE id IN (?, ?, ?)":                                    {Integer, Integer, Integer},
		"SELECT * FROM t WHERE ? < price AND cost BETWEEN ? AND ?":                 {Real, Real, Real},
		"SELECT * FROM t WHERE n = ? AND day >= ?":                                 {Integer, Text},
		"SELECT * FROM t WHERE ok = ? AND raw = ? LIMIT ? OFFSET ?":                {Boolean, Blob, Integer, Integer},
		"SELECT * FROM t WHERE price * 2 > ? AND name || 'x' = ?":                  {Computed, Text},
		"SELECT * FROM t WHERE price - cost > ?":                                   {Computed},
		"SELECT * FROM t WHERE price * 2 IN (?, ?, ?)":                             {Computed, Computed, Computed},
		"SELECT * FROM t WHERE round(price) = ? AND upper(name) = ?":               {Computed, 0},
		"SELECT * FROM t WHERE coalesce(n, 0) + 1 = ? OR name LIKE ?":              {Computed, 0},
		"SELECT * FROM t WHERE (SELECT avg(price) FROM t) > ?":                     {Computed},
		"SELECT name FROM t GROUP BY name HAVING count(*) > ? AND max(price) > ?":  {Integer, Real},
		"SELECT * FROM totals WHERE total > ? AND last = ?":                        {Computed, Text},
		"SELECT * FROM (SELECT n * 2 AS d FROM t ORDER BY 1 LIMIT 5) WHERE d = ?":  {Computed},
		"WITH q AS MATERIALIZED (SELECT n * 2 d FROM t) SELECT * FROM q WHERE d>?": {Computed},
		"SELECT * FROM (SELECT rank() OVER (ORDER BY n) r FROM t) WHERE r <= ?":    {Integer},
		"SELECT * FROM pairs WHERE b = ? AND a = ?":                                {Integer, Text},
		"SELECT * FROM mine WHERE y = ? AND x = ?":                                 {Text, Real},
		"SELECT * FROM t WHERE name = :name OR id = :id OR n = :id":                {Text, Integer},
		"SELECT * FROM t WHERE name = $2 AND id = $1":                              {Integer, Text},
		"SELECT ?, CAST(? AS INTEGER), max(price, ?) FROM t":                       {0, Integer, Real},
		"INSERT INTO t VALUES (?, ?, ?, ?, ?, ?, ?, ?)":                            {Integer, Text, Real, Real, Text, Integer, Boolean, Blob},
		"INSERT INTO mine (y, x) VALUES (?, ?), (?, ?), (?, ?)":                    {Text, Real, Text, Real, Text, Real},
		"INSERT INTO t (id, n) VALUES (?, ?), (?, ?) RETURNING id":                 {Integer, Integer, Integer, Integer},
		"UPDATE t SET name = ?, n = n + ?, cost = ? WHERE id = ?":                  {Text, Real, Real, Integer},
		"DELETE FROM t WHERE id = ?; DELETE FROM mine WHERE y = ?":                 {Integer, Text},
		"CREATE TABLE later (x INT); INSERT INTO later VALUES (?)":                 {0},
	} {
		kinds := ft.Must(c.ParameterKinds(t.Context(), sql))
		for i, kind := range want {
			if kinds[i] != kind {
				t.Errorf("%s: parameter %d is of kind %06b, want %06b", sql, i+1, kinds[i], kind)
			}
		}
	}
}
