"""Opening a database, and bringing its schema up to date."""

import sqlite3
from pathlib import Path

from sqlalchemy import Connection, Engine, Table, create_engine, event, func, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine.interfaces import DBAPIConnection
from sqlalchemy.exc import ArgumentError, DBAPIError

from longtalk_server.errors import SetupError

_MIGRATION_LOCK = 0x6C6F6E67


def connect(url: str) -> Engine:
    try:
        # Parameters hold message text, which must stay out of exceptions and so out of logs.
        engine = create_engine(url, hide_parameters=True, pool_pre_ping=not url.startswith("sqlite"))
    except (ArgumentError, ImportError) as error:
        raise SetupError(f"The store's URL cannot be used: {error}") from None
    if engine.name not in ("sqlite", "postgresql"):
        raise SetupError(f"The store must be SQLite or PostgreSQL, not {engine.name}.")
    event.listen(engine, "connect", _configure_sqlite if engine.name == "sqlite" else _configure_postgresql)
    return engine


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA busy_timeout=30000")
    try:
        connection.execute("PRAGMA journal_mode=WAL")
    except sqlite3.OperationalError as error:
        # Another connection is switching this new file to WAL. That is refused at once, and holds for all.
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
    for pragma in "synchronous=FULL", "secure_delete=ON":
        connection.execute(f"PRAGMA {pragma}")


def _configure_postgresql(connection: DBAPIConnection, _: object) -> None:
    """A replica that stalls in a transaction must not keep a session's row locked."""
    connection.cursor().execute("SET idle_in_transaction_session_timeout = '10s'")
    connection.commit()


def migrate(engine: Engine) -> None:
    """Applies the missing migrations in one transaction. Several processes may call it at once."""
    from alembic import command, config, util  # Slow to import, and only start-up needs it.

    alembic = config.Config()
    alembic.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    try:
        with engine.begin() as connection:
            if engine.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            alembic.attributes["connection"] = connection
            command.upgrade(alembic, "head")
    except DBAPIError as error:
        raise SetupError(f"The store at {engine.url} cannot be opened: {error.orig}") from None
    except util.CommandError as error:
        raise SetupError(f"The store at {engine.url} was written by a newer Longtalk: {error}") from None


def upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that takes an ON CONFLICT clause, which both databases spell the same."""
    return (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)  # type: ignore[no-any-return]
