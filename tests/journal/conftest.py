import sqlite3
from contextlib import closing

import pytest


class SqliteFile:
    """Where a journal lives, and a way to change its tables behind its back."""

    def __init__(self, path):
        self.location = str(path)

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.location)) as db, db:
            db.execute("PRAGMA synchronous = OFF")
            return db.execute(statement, values).fetchall()


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.service)])
def database(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres")
    return SqliteFile(tmp_path / "runs.db")


@pytest.fixture
def journal(database):
    return database.location
