"""Runs each line of its input through one ADBC connection, and answers it with a line."""

import sys

from adbc_driver_flightsql import dbapi

address, *settings = sys.argv[1:]
# The timeout fails a statement that waits for a lock which is not freed.
options = {"adbc.flight.sql.rpc.timeout_seconds.query": "20"}
for setting in settings:
    if setting == "cookies":
        options["adbc.flight.sql.rpc.with_cookie_middleware"] = "true"
    elif ":" in setting:
        options["username"], options["password"] = setting.split(":")

for line in map(str.strip, sys.stdin):
    rows = []
    try:
        if line == "connect":
            autocommit = "autocommit" in settings
            client = dbapi.connect(f"grpc://{address}", options, autocommit=autocommit)
        elif line in ("commit", "rollback", "close"):
            getattr(client, line)()
        else:
            with client.cursor() as cursor:
                rows = cursor.execute(line).fetchall()
    except Exception as error:
        rows = [["error:", *str(error).split()]]
    print(*(value for row in rows for value in row), flush=True)
