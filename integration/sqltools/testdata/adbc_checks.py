"""Uses `flightsession serve` through ADBC with its default settings: no cookies, and no autocommit."""

import datetime
import sys

from adbc_driver_flightsql import dbapi

uri = f"grpc://{sys.argv[1]}"


def rows(connection, sql, parameters=None):
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetchall()


def expect(got, want):
    if got != want:
        sys.exit(f"got {got!r}, want {want!r}")


with dbapi.connect(uri) as first, dbapi.connect(uri, autocommit=True) as second:
    expect(rows(first, "select 1"), [(1,)])
    for end, left in ((first.rollback, 12), (first.commit, 11)):
        expect(rows(first, "DELETE FROM orders WHERE id = ? RETURNING item", (2,)), [("rope",)])
        expect(rows(second, "SELECT count(*) FROM orders"), [(12,)])
        end()
        expect(rows(second, "SELECT count(*) FROM orders"), [(left,)])

    expect(rows(first, "SELECT id FROM orders WHERE amount*2 > ?", ("600",)), [(4,), (12,)])
    expect(rows(first, "SELECT item FROM orders WHERE id = :id", (3,)), [("washers",)])

    with first.cursor() as cursor:
        cursor.execute("CREATE TABLE bills (day DATE, sent DATETIME, cost DECIMAL(9,2))")
        day, sent = datetime.date(2024, 1, 31), datetime.datetime(2024, 1, 31, 10, 30)
        cursor.executemany("INSERT INTO bills VALUES (?, ?, ?)", [(day, sent, float(n)) for n in range(2000)] + [(day, sent, 0.5)])
    first.commit()
    bills = rows(second, "SELECT * FROM bills")
    expect((len(bills), bills[-1]), (2001, ("2024-01-31", "2024-01-31 10:30:00", 0.5)))

with dbapi.connect(uri, db_kwargs={"adbc.flight.sql.rpc.call_header.database": "archive"}) as archive:
    expect(rows(archive, "SELECT min(id) FROM orders"), [(101,)])
