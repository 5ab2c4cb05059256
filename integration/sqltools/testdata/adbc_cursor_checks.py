"""Uses ADBC's cursors as careless programs do.

Usage: adbc_cursor_checks.py ADDRESS sqlite|postgres GROUP cookies|defaults
An impatient server has a short transaction timeout, and a full one has one connection.
"""

import contextlib
import sys
import time

import pyarrow
from adbc_driver_flightsql import dbapi

address, engine, group, kind = sys.argv[1:]
cookies, postgres = kind == "cookies", engine == "postgres"
checks = []

P = "$1" if postgres else "?"
INSERT = f"INSERT INTO t (n) VALUES ({P})"
LONG = f"""WITH RECURSIVE r(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM r WHERE i < 400000)
    SELECT i, '{"x" * 100}' AS padding FROM r"""


def check(where="plain", when=True):
    return lambda f: checks.append(f) if where == group and when else None


def connect(autocommit=False, cookies=cookies):
    # The timeout fails a statement that stalls.
    options = {"adbc.flight.sql.rpc.timeout_seconds.query": "20"}
    if cookies:
        options["adbc.flight.sql.rpc.with_cookie_middleware"] = "true"
    return dbapi.connect(f"grpc://{address}", options, autocommit=autocommit)


def value(client, sql, parameters=None):
    with client.cursor() as cursor:
        return cursor.execute(sql, parameters).fetchone()[0]


def read(cursor, sql):
    return cursor.execute(sql).fetch_arrow_table()


def run(client, *statements):
    with client.cursor() as cursor:
        for sql in statements:
            cursor.execute(sql)


def same(got, want):
    assert got == want, f"got {got!r:.200}, want {want!r:.200}"


def stored(want):
    same(value(other, "SELECT count(*) FROM t"), want)


def fails(message, f, *args):
    try:
        f(*args)
    except (dbapi.Error, pyarrow.ArrowException, OSError) as error:
        assert message in str(error), f"got {error}, want {message!r}"
    else:
        raise AssertionError(f"it succeeded, and should fail with {message!r}")


@check()
def a_write_runs_with_no_fetch(client, cursor):
    for n in range(20):
        cursor.execute(f"INSERT INTO t (n) VALUES ({n}) RETURNING n")
        client.commit()
    stored(20)
    for n in range(20):
        cursor.execute(INSERT + " RETURNING n", (n,))
    client.commit()
    stored(40)
    with connect(autocommit=True) as eager, eager.cursor() as cursor:
        for _ in range(20):
            cursor.execute("INSERT INTO t (n) VALUES (1) RETURNING n")
    stored(60)


@check()
def a_write_with_a_long_result_runs_once(client, cursor):
    sql = f"INSERT INTO t {LONG} LIMIT 20000 RETURNING *"
    cursor.execute(sql)
    same(len(cursor.execute(sql).fetchall()), 20000)
    client.commit()
    stored(40000)


@check(when=postgres)
def a_function_that_writes_runs_with_no_fetch(client, cursor):
    body = "INSERT INTO t (n) VALUES ($1) RETURNING n"
    run(other, f"CREATE OR REPLACE FUNCTION put(int) RETURNS int AS '{body}' LANGUAGE sql")
    for n in range(20):
        cursor.execute(f"SELECT put({n})")
        client.commit()
    stored(20)


@check(when=postgres)
def a_function_that_sets_runs_with_no_fetch(client, cursor):
    for n in range(20):
        cursor.execute(f"SELECT set_config('app.n', '{n}', {not cookies})")
        if cookies:
            client.commit()
        same(value(client, "SELECT current_setting('app.n')"), str(n))


@check(when=cookies)
def a_cursor_outlives_its_transaction(client, cursor):
    for end, total in (client.commit, 2), (client.commit, 4), (client.rollback, 4), (client.commit, 6):
        cursor.executemany(INSERT, [(1,), (2,)])
        end()
        stored(total)
    for n in range(3):
        same(cursor.execute(f"SELECT count(*) FROM t WHERE n = {P}", (n,)).fetchone(), (3 * bool(n),))
        client.commit()


@check(when=not cookies)
def with_no_session_a_cursor_is_told_what_to_do(client, cursor):
    cursor.executemany(INSERT, [(1,), (2,)])
    client.commit()
    fails("Use a new cursor, or turn the client's cookies on", cursor.executemany, INSERT, [(3,)])
    cursor.execute("INSERT INTO t (n) VALUES (4)")
    client.commit()
    stored(3)


@check()
def a_cursor_of_a_transaction_does_not_commit_by_itself(client, cursor):
    cursor.executemany(INSERT, [(1,)])
    client.commit()
    client.adbc_connection.set_autocommit(True)
    fails("NotFound", cursor.executemany, INSERT, [(2,)])
    same(cursor.execute("SELECT count(*) FROM t").fetchone(), (1,))


@check(when=cookies)
def a_cursor_follows_transactions_in_sql(*_):
    with connect(autocommit=True) as client, client.cursor() as cursor:
        for before, after, total in (
            ("BEGIN", "COMMIT", 1),
            ("SELECT 1", "SELECT 1", 2),
            ("BEGIN", "ROLLBACK", 2),
        ):
            run(client, before)
            cursor.executemany(INSERT, [(1,)])
            run(client, after)
            stored(total)


@check()
def an_error_is_the_databases_own(client, cursor):
    errors = {"SELECT abs(-9223372036854775807 - 1)": "integer overflow"}
    if postgres:
        errors = {
            "SELECT * FROM pg_authid": "permission denied for table pg_authid (SQLSTATE 42501)",
            "SELECT 1/0": "division by zero (SQLSTATE 22012)",
            "SELECT 1/(300000 - i) FROM generate_series(1, 400000) i": "(SQLSTATE 22012)",
        }
    for sql, message in errors.items():
        fails(message, read, cursor, sql)
        client.rollback()
        with other.cursor() as eager:
            fails(message, read, eager, sql)


@check()
def a_half_read_result_leaves_its_transaction_whole(client, cursor):
    for n in range(3):
        cursor.execute(f"INSERT INTO t (n) VALUES ({n})")
        with client.cursor() as reader:
            same(reader.execute(LONG).fetchone()[0], 1)
        client.commit()
    stored(3)


@check()
def a_second_cursor_writes_while_the_first_reads(client, _):
    with connect(autocommit=True) as eager:
        if cookies:
            run(eager, "CREATE TEMP TABLE pinning (n INT)")
        for each in eager, client:
            with each.cursor() as reader:
                same(len(reader.execute(LONG).fetchmany(100)), 100)
                run(each, "INSERT INTO t (n) VALUES (1)")
                same(reader.fetch_arrow_table()["i"][-1].as_py(), 400000)
    client.commit()
    stored(2)


@check()
def a_result_that_is_cut_short_is_an_error(client, cursor):
    cursor.execute(LONG.replace("400000", "400000000")).fetchone()
    client.rollback()
    fails("rolled back", cursor.fetch_arrow_table)


@check()
def a_cursor_survives_a_refusal(client, cursor):
    for sql, message in ("SELEC 1", "syntax error"), ("SELECT * FROM missing", "missing"):
        fails(message, cursor.execute, sql)
        client.rollback()
        same(cursor.execute("SELECT 7").fetchone(), (7,))
    if not cookies:
        with other.cursor() as eager:
            fails("cookies", eager.execute, "CREATE TEMP TABLE unkept (n INT)")
            same(eager.execute("SELECT 7").fetchone(), (7,))


@check()
def executemany_takes_no_rows(client, cursor):
    empty = pyarrow.record_batch({"n": pyarrow.array([], pyarrow.int64())})
    for nothing in [], empty, pyarrow.Table.from_batches([empty]), empty.schema.empty_table():
        cursor.executemany(INSERT, nothing)
    cursor.executemany(INSERT, [(1,)])
    client.commit()
    stored(1)


@check()
def text_arrives_whole(client, cursor):
    xml = "<a>&</a>" * 12800
    same(value(client, f"SELECT CAST({P} AS TEXT)", (xml,)), xml)
    letter = "chr(233)" if postgres else "char(233)"
    same(value(client, f"SELECT {letter} || 'ü' || {P}", ("ß",)), "éüß")
    same(value(client, "SELECT length('é')"), 1)


@check()
def bulk_ingestion_names_what_it_needs(client, cursor):
    for message in "Unimplemented", "Arrow v18":
        fails(message, cursor.adbc_ingest, "t", pyarrow.table({"n": [1]}), "append")


@check("impatient")
def an_unread_result_does_not_keep_locks(client, cursor):
    run(other, "INSERT INTO t (n) VALUES (1)")
    run(client, "UPDATE t SET n = 2")
    cursor.execute(LONG)
    time.sleep(2)
    run(other, "UPDATE t SET n = n + 10")
    same(value(other, "SELECT n FROM t"), 11)
    fails("timed out", cursor.fetch_arrow_table)
    fails("the transaction is lost", client.commit)


@check("full")
def a_write_that_got_no_connection_runs_once(*_):
    with other.cursor() as writer, connect(autocommit=True, cookies=True) as holder:
        writer.adbc_statement.set_options(**{"adbc.flight.sql.rpc.timeout_seconds.query": "2"})
        writer.execute(INSERT + " RETURNING n", (1,))
        run(holder, "BEGIN", "INSERT INTO t (n) VALUES (2)")
        fails("DeadlineExceeded", writer.execute, INSERT + " RETURNING n", (3,))
        run(holder, "COMMIT")
        stored(2)
        same(writer.execute(INSERT + " RETURNING n", (3,)).fetchall(), [(3,)])
    stored(3)


failed = False
with connect(autocommit=True) as other:
    for f in checks:
        began = time.monotonic()
        try:
            run(other, "DROP TABLE IF EXISTS t", "CREATE TABLE t (n INT, padding TEXT)")
            with connect() as client, client.cursor() as cursor:
                try:
                    f(client, cursor)
                finally:  # With no session, closing would leave the transaction open.
                    with contextlib.suppress(dbapi.Error):
                        client.rollback()
        except Exception:
            failed = True
            sys.excepthook(*sys.exc_info())
        print(f"{f.__name__}: {time.monotonic() - began:.1f} s", flush=True)
sys.exit(failed or not checks)
