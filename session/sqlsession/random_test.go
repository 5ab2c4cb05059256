package sqlsession_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	ft "github.com/flightsession/flightsession/internal/testkit/flighttest"
)

var seeds = flag.Int("seeds", 2, "how many random scripts to compare with direct connections, for each engine and way of sharing")

// In these steps, # is the session's letter, and {a|b} is a choice. No step waits for another session's lock.

const postgresSchema = `CREATE SCHEMA s1; CREATE SCHEMA s2; CREATE TABLE s1.place AS SELECT 's1'; CREATE TABLE s2.place AS SELECT 's2';
	CREATE TABLE place AS SELECT 'public'; CREATE TABLE log (id serial, who text, tag text DEFAULT current_setting('app.tag', true));
	CREATE TABLE late (who text UNIQUE DEFERRABLE INITIALLY DEFERRED);
	CREATE FUNCTION tag(v text, local boolean) RETURNS text LANGUAGE sql AS $$ SELECT set_config('app.tag', v, local) $$;
	CREATE FUNCTION take(n int) RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN RETURN pg_try_advisory_lock(n); END $$;
	CREATE VIEW leader AS SELECT take(1);
	CREATE FUNCTION run(q text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE q; END $$;
	CREATE FUNCTION midnight() RETURNS float8 LANGUAGE sql AS $$ SELECT extract(epoch FROM current_date::timestamptz)::int8 % 86400 $$;
	CREATE TABLE watched (n int); CREATE FUNCTION watch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN SET app.watched = 'yes'; RETURN NEW; END $$;
	CREATE TRIGGER watch AFTER INSERT ON watched FOR EACH ROW EXECUTE FUNCTION watch()`

var postgresSteps = []string{
	": BEGIN", ": BEGIN", "! BEGIN ISOLATION LEVEL REPEATABLE READ", "! SAVEPOINT a", ": ROLLBACK TO a", "! RELEASE a",
	": SET TRANSACTION ISOLATION LEVEL REPEATABLE READ", ": SELECT 1 / 0",
	": SET {|LOCAL|SESSION} {timezone = 'Asia/Tokyo'|timezone = 'UTC'|work_mem = '9MB'|search_path = s2|search_path = s1, s2|app.tag = '#'|app.tag = ''}",
	"! SET {timezone = 'Europe/Paris'|application_name = '#'|search_path = DEFAULT|role = pg_read_all_data|datestyle = 'SQL, DMY'}",
	": RESET {timezone|search_path|app.tag|role|work_mem|ALL}", "! DISCARD {ALL|TEMP|PLANS}",
	": SELECT set_config('{app.tag|application_name}', '#', {true|false})", ": SELECT public.tag('#', {true|false})",
	": SELECT public.run('{SET work_mem = ''7MB''|SET app.tag = ''run''|SELECT 1|RESET search_path|LISTEN news}')",
	"! CREATE TEMP TABLE place AS SELECT '#'", ": DROP TABLE IF EXISTS pg_temp.place", "! CREATE TEMP TABLE brief (n int) ON COMMIT DROP",
	": SELECT {pg_try_advisory_lock(2)|public.take(2)|pg_try_advisory_xact_lock(2)}", ": TABLE public.leader", ": SELECT pg_advisory_unlock({1|2})",
	"! PREPARE zone(text) AS SELECT set_config('timezone', $1, false)", ": EXECUTE zone('America/Lima')", ": DEALLOCATE {zone|ALL}",
	": DECLARE c CURSOR {|WITH HOLD} FOR SELECT generate_series(1, 9)", ": FETCH 2 c", ": CLOSE c", ": {|UN}LISTEN news",
	": INSERT INTO public.log (who) VALUES ('#') RETURNING id, tag", "! INSERT INTO public.log (who) VALUES ('#')", "? SELECT lastval()",
	"! INSERT INTO public.late VALUES ('#'), ('#')", "! INSERT INTO public.watched VALUES (1)",
	"! SET work_mem = '5MB'; SELECT 1 / {0|1}", "! INSERT INTO public.log (who) VALUES ('#'); DO $$ BEGIN PERFORM 1; END $$",
	": SELECT * FROM place", ": SELECT public.midnight(), date '2020-01-02'::text", ": SELECT who, count(*) FROM public.log GROUP BY 1 ORDER BY 1",
}

const postgresView = `: SELECT current_user, current_setting('search_path'), current_setting('timezone'), current_setting('work_mem'),
	current_setting('application_name'), current_setting('app.tag', true), current_setting('app.watched', true), current_setting('datestyle'),
	current_setting('transaction_isolation'), (SELECT count(*) FROM pg_listening_channels()), (SELECT * FROM place)`

const sqliteSchema = `CREATE TABLE place AS SELECT 'main'; CREATE TABLE log (id INTEGER PRIMARY KEY, who TEXT);
	CREATE TABLE child (id INT REFERENCES log DEFERRABLE INITIALLY DEFERRED); CREATE VIEW last AS SELECT last_insert_rowid()`

var sqliteSteps = []string{
	": BEGIN", "! BEGIN IMMEDIATE", "! SAVEPOINT a", ": ROLLBACK TO a", "! RELEASE a", ": SELECT * FROM nothing_here",
	"! CREATE TEMP TABLE place AS SELECT '#'", ": DROP TABLE temp.place", "! CREATE TEMP VIEW mine AS SELECT '#'", "! DROP VIEW mine", ": SELECT * FROM mine",
	"! PRAGMA foreign_keys = {0|1}", "! {ATTACH ':memory:' AS|DETACH} other", ": SELECT count(*) FROM pragma_database_list WHERE name = 'other'",
	": INSERT INTO log (who) VALUES ('#') RETURNING id", "! INSERT INTO log (who) VALUES ('#'), ('#')", "! UPDATE log SET who = who WHERE who = '#'",
	"! INSERT OR IGNORE INTO log VALUES (1, '#')", "! INSERT INTO child VALUES (-1)", "! DELETE FROM child",
	"? SELECT {last_insert_rowid()|changes()|total_changes()|* FROM last}", ": SELECT who, count(*) FROM log GROUP BY 1 ORDER BY 1",
}

const sqliteView = ": SELECT * FROM place, pragma_foreign_keys"

func TestRandomScriptsAgreeWithDirectConnections(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		for sharing, newPool := range sharings {
			for engine, newDatabase := range map[string]func(*testing.T) *database{"PostgreSQL": newPostgres, "SQLite": newSQLite} {
				if sharing == "carrying" && engine == "SQLite" {
					continue
				}
				t.Run(fmt.Sprintf("%s/%s/%d", engine, sharing, seed), func(t *testing.T) {
					pool := newPool()
					pool.Max = 4
					newTwins(t, newDatabase, pool, seed%2 == 1).runRandom(rand.New(rand.NewPCG(uint64(seed), uint64(len(sharing)))))
				})
			}
		}
	}
}

func (w *twins) runRandom(random *rand.Rand) {
	schema, steps, view := sqliteSchema, sqliteSteps, sqliteView
	if w.direct.isPostgres {
		schema, steps, view = postgresSchema, postgresSteps, postgresView
	}
	w.setUp(schema)
	w.users = random.IntN(2) == 0
	for range 150 {
		name := string(rune('A' + random.IntN(3)))
		if w.sessions[name] == nil && w.direct.isPostgres && random.IntN(2) == 0 {
			w.session(name, "s1")
			w.log = append(w.log, name+"= s1")
		}
		step := steps[random.IntN(len(steps))]
		switch n := random.IntN(100); {
		case n < 3:
			w.close(name)
			continue
		case n < 15:
			w.end(name, n%2 == 0)
			continue
		case n < 35:
			step = view
		}
		for {
			before, rest, found := strings.Cut(step, "{")
			if !found {
				break
			}
			choices, after, _ := strings.Cut(rest, "}")
			all := strings.Split(choices, "|")
			step = before + all[random.IntN(len(all))] + after
		}
		// The commit of a failed transaction is the one step on which the pool is meant to differ.
		if got := w.step(name, step[0], strings.ReplaceAll(step[2:], "#", name)); got == "error: SQLSTATE 25P02" {
			ft.WantCode(w.t, w.sessions[name].exec("COMMIT"), codes.Aborted)
			w.end(name, false)
		} else if step[0] == '?' && strings.HasPrefix(got, "error") { // The error may have failed the transaction on one side only.
			w.end(name, false)
		}
		if random.IntN(2) == 0 {
			w.crowd()
		}
	}
}

func (w *twins) end(name string, commit bool) {
	if commit && (!w.direct.isPostgres || w.step(name, ':', "SHOW port") != "error: SQLSTATE 25P02") {
		w.step(name, ':', "COMMIT")
	} else {
		w.step(name, '!', "ROLLBACK")
	}
}
