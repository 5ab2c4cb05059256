"""Uses examples/adopt through ADBC with a token and its default settings: no Handshake, and no cookies."""

import sys

from adbc_driver_flightsql import dbapi


def connect(token, **options):
    return dbapi.connect(f"grpc://{sys.argv[1]}", db_kwargs={"adbc.flight.sql.authorization_header": f"Bearer {token}"}, **options)


def run(connection, sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)


def column(connection, sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return [row[0] for row in cursor.fetchall()]


def expect(got, want):
    if got != want:
        sys.exit(f"got {got!r}, want {want!r}")


def expect_error(part, action, *arguments):
    try:
        action(*arguments)
    except dbapi.Error as error:
        if part in str(error):
            return
        raise
    sys.exit(f"no error with {part!r}")


with connect("first") as first, connect("second", autocommit=True) as second:
    first.adbc_current_catalog = "archive"
    expect(first.adbc_current_catalog, "archive")
    expect(column(first, "SELECT item FROM orders"), ["rope from archive"])
    expect(column(second, "SELECT item FROM orders"), ["rope from sales"])

    run(first, "CREATE TEMP TABLE notes AS SELECT 'mine' AS note")
    first.commit()
    expect(column(first, "SELECT note FROM notes"), ["mine"])
    expect_error("no such table", run, second, "SELECT note FROM notes")

    for end, count in ((first.rollback, "1"), (first.commit, "2")):
        run(first, "INSERT INTO orders VALUES ('nails')")
        expect(column(first, "SELECT count(*) FROM orders"), ["2"])
        end()
        expect(column(first, "SELECT count(*) FROM orders"), [count])

    for sql in ("BEGIN", "DELETE FROM orders", "ROLLBACK"):
        run(second, sql)
    expect(column(second, "SELECT item FROM orders"), ["rope from sales"])

# The close has ended the session, and the token starts another.
with connect("first") as again:
    expect(column(again, "SELECT item FROM orders"), ["rope from sales"])
    expect_error("no such table", run, again, "SELECT note FROM notes")

with connect("wrong", autocommit=True) as stranger:
    expect_error("not valid", run, stranger, "SELECT 1")
