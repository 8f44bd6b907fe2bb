"""Reaching a Postgres server, and making a journal's tables in it."""

from __future__ import annotations

import re
from typing import Any, TypeAlias

import psycopg
from psycopg.conninfo import conninfo_to_dict

from orchestrator.errors import InputError, JournalError
from orchestrator.journal.store import FORMAT, check_format

Connection: TypeAlias = "psycopg.Connection[tuple[Any, ...]]"

SCHEMA = "orchestrator"
_CREATION_LOCK = int.from_bytes(b"AGOJ")

# A URL may override these. Without them a dead network goes unnoticed for a quarter of an hour.
_DEFAULTS = {
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
    "fallback_application_name": "orchestrator",
}

# Every statement has an index to use. A plan that was cached while a table was small would scan.
_SESSION = f"""
SET search_path = {SCHEMA};
SET enable_seqscan = off;
SET jit = off;
SET default_transaction_isolation = 'read committed';
SET tcp_user_timeout = 15000;
SELECT set_config('synchronous_commit', 'on', false)
WHERE current_setting('synchronous_commit') = 'off';
"""

_TABLES = f"""
CREATE TABLE runs (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, id text NOT NULL UNIQUE,
    flow text NOT NULL, status text NOT NULL, reason text NOT NULL, created float8 NOT NULL,
    updated float8 NOT NULL, conversation text, tags text NOT NULL, owner text,
    fence bigint NOT NULL) WITH (fillfactor = 80);
CREATE INDEX turns ON runs (conversation, number) WHERE conversation IS NOT NULL;
CREATE INDEX running ON runs (number) WHERE status = 'running';
CREATE TABLE records (id bigint PRIMARY KEY, definitions bytea, body bytea NOT NULL);
CREATE TABLE owners (id text PRIMARY KEY, expires timestamptz NOT NULL, commits bigint NOT NULL);
CREATE TABLE allowances (name text PRIMARY KEY, state text NOT NULL);
CREATE TABLE journal_format (version integer NOT NULL);
INSERT INTO journal_format VALUES ({FORMAT});
"""


class Address:
    """A `postgresql://` URL. Nothing that it gives out as text holds the password."""

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except (psycopg.Error, ValueError):  # its text quotes the URL
            given = None
        host, port, database = (str((given or {}).get(k, "")) for k in ("host", "port", "dbname"))
        # After a bare @ or / in a password, the rest of it is taken for the host or the database.
        if given is None or "@" in host + database or not re.fullmatch(r"[\d,]*", port):
            raise InputError(
                "the journal's URL is not valid: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
                ", with any @ / % or space in the password percent-encoded"
            )
        self.name = f"postgresql://{host}{':' * bool(port)}{port}/{database}"
        self._settings: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "UTF8"}

    def connect(self, idle_seconds: float) -> Connection:
        """`idle_seconds` bounds how long a paused process can hold locks."""
        connection = psycopg.connect(autocommit=True, **self._settings)
        try:
            idle = f"SET idle_in_transaction_session_timeout = {round(idle_seconds * 1000)}"
            connection.execute(_SESSION + idle)
        except BaseException:
            connection.close()
            raise
        return connection


def prepare_tables(connection: Connection, name: str) -> None:
    """Make the tables, or check those that are there. Any number of processes may, at once."""
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        raise JournalError(f"the journal {name} needs a database in UTF8, not {encoding}")
    if "journal_format" not in _tables(connection):
        with connection.transaction():
            connection.execute(f"SELECT pg_advisory_xact_lock({_CREATION_LOCK})")
            _create_tables(connection, name)
    [[version]] = connection.execute("SELECT version FROM journal_format").fetchall()
    check_format(name, version)


def _create_tables(connection: Connection, name: str) -> None:
    tables = _tables(connection)
    if "journal_format" in tables:
        return
    if tables:
        raise JournalError(f"{name} is not a journal: its schema {SCHEMA} is another program's")
    # IF NOT EXISTS would need the right to create schemas, even where one was made for us.
    if not connection.execute("SELECT FROM pg_namespace WHERE nspname = %s", [SCHEMA]).rowcount:
        connection.execute(f"CREATE SCHEMA {SCHEMA}")
    connection.execute(_TABLES)


def _tables(connection: Connection) -> set[str]:
    found = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = %s", [SCHEMA])
    return {table for [table] in found}
