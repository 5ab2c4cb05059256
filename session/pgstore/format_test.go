package pgstore_test

import (
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/flightsession/flightsession/internal/testkit/testserver"
	"github.com/flightsession/flightsession/session"
	"github.com/flightsession/flightsession/session/pgstore"
	"github.com/flightsession/flightsession/session/storetest"
)

// testdata/format1.sql is what deployed databases hold. Never edit it.

var format1 = map[string]session.Record{
	"0123456789abcdef0123456789abcdef": {Data: []byte{0, 255}, Rev: 7, Expires: time.UnixMilli(7258118400123), Owner: "a1"},
	"forever":                          {Data: []byte{}, Rev: 1, Owner: "b2"},
	"r.marker":                         {Data: []byte("m"), Rev: 2, Expires: time.UnixMilli(7258118400123)},
}

// dumpSQL describes the current schema and its rows.
const dumpSQL = `SELECT replace(string_agg(line, E'\n' ORDER BY line), current_schema() || '.', '') FROM (
	SELECT concat_ws(' ', table_name, ordinal_position, column_name, data_type, collation_name, is_nullable)
		FROM information_schema.columns WHERE table_schema = current_schema()
	UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = current_schema()
	UNION ALL SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgrelid = 'flightsession_v1'::regclass
	UNION ALL SELECT pg_get_functiondef('flightsession_v1_count'::regproc)
	UNION ALL SELECT r::text FROM flightsession_v1 r
	UNION ALL SELECT sum(n)::text FROM flightsession_v1_counts
) AS lines (line)`

func TestFormat1(t *testing.T) {
	t.Parallel()
	server := testserver.Postgres(t)
	old, fresh := connect(t, server.URL+"&search_path=deployed"), connect(t, server.URL+"&search_path=fresh")
	golden, err := os.ReadFile("testdata/format1.sql")
	must(t, err)
	execute(t, old, "CREATE SCHEMA deployed; CREATE SCHEMA fresh;"+string(golden))

	reader, writer := newStore(t, old, pgstore.Config{}), newStore(t, fresh, pgstore.Config{})
	for key, want := range format1 {
		if got, err := reader.Load(t.Context(), key); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("Load of %s returned %+v, %v; want %+v", key, got, err, want)
		}
		must(t, writer.Save(t.Context(), key, want, 0))
	}
	if got, want := query[string](t, fresh, dumpSQL), query[string](t, old, dumpSQL); got != want {
		t.Errorf("the database holds:\n%s\nwant:\n%s", got, want)
	}
	must(t, storetest.TestStore(t.Context(), reader))
}
