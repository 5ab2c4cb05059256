"""Drives SQLAlchemy with the flightsql-dbapi dialect, which keeps no cookies."""

from urllib.parse import urlsplit

import flightsql.sqlalchemy  # noqa: F401 (This registers the dialect.)
import sqlalchemy

import driver


class SqlAlchemySession:
    def __init__(self, uri: str, params: dict[str, str]) -> None:
        address, headers = urlsplit(uri).netloc, params["headers"]
        engine = sqlalchemy.create_engine(
            f"datafusion+flightsql://{address}?insecure=true&{headers}"
        )
        self.engine = engine

    def set(self, name: str, value: driver.Value) -> None:
        raise NotImplementedError("flightsql-dbapi has no session actions")

    def get(self, name: str) -> driver.Value:
        raise NotImplementedError("flightsql-dbapi has no session actions")

    def query(self, sql: str) -> list[int]:
        with self.engine.connect() as connection:
            return [row[0] for row in connection.execute(sqlalchemy.text(sql))]

    def update(self, sql: str) -> int:
        raise NotImplementedError("flightsql-dbapi sends every statement as a query")

    def close(self) -> None:
        self.engine.dispose()


if __name__ == "__main__":
    driver.serve(SqlAlchemySession)
