import asyncio
import os
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest
from grpc import StatusCode
from sqlalchemy import exc, make_url, text

from launch import free_ports, wait_until
from longtalk_server.errors import SetupError
from longtalk_server.gateway.rpc.status import status_of
from longtalk_server.local.loopback import confinement
from longtalk_server.settings.sections import DatabaseSettings
from longtalk_server.store.database import connect
from stack import KEY

TIGHT = DatabaseSettings(connections=1, timeout_s=1)


def test_an_exhausted_pool_is_unavailable(store_url):
    with (engine := connect(store_url, TIGHT)).connect(), pytest.raises(exc.TimeoutError) as failure:
        engine.connect()
    assert status_of(failure.value).grpc == StatusCode.UNAVAILABLE


@pytest.mark.parametrize("statement", ["SELECT pg_sleep(30)", "SET TRANSACTION READ ONLY; CREATE TABLE t ()"])
def test_a_stuck_statement_and_a_standby_are_unavailable(postgres_url, statement):
    engine = connect(postgres_url.replace("postgresql+psycopg:", "postgres:"), TIGHT)
    with pytest.raises(exc.DBAPIError) as failure, engine.begin() as connection:
        connection.execute(text(statement))
    assert status_of(failure.value).grpc == StatusCode.UNAVAILABLE


def test_an_old_sqlite_is_named(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    with pytest.raises(SetupError, match=r"SQLite 3\.34\.1, and the store needs 3\.35"):
        connect("sqlite://", TIGHT)


def test_a_replica_finds_the_operators_files_for_postgresql(postgres_url, tmp_path, monkeypatch):
    url = make_url(postgres_url)
    (tmp_path / ".pg_service.conf").write_text(f"[talk]\ndbname={url.database}\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HOME", confinement(tmp_path / "replica")["HOME"])
    by_service = url._replace(database=None).update_query_dict({"service": "talk"})
    with connect(by_service.render_as_string(hide_password=False), TIGHT).connect() as connection:
        assert connection.scalar(text("SELECT current_database()")) == url.database


@pytest.fixture
def pooled_url(postgres_url):
    if not (program := shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")):
        pytest.skip("pgbouncer is not installed")
    url, (port,) = make_url(postgres_url), free_ports(1)
    server = f"host={url.host or url.query['host']} port={url.port or 5432} user={url.username}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        Path(folder, "ini").write_text(
            f"[databases]\n* = {server}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n"
            "unix_socket_dir =\nauth_type = any\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        user = "nobody" if os.getuid() == 0 else None  # It refuses to run as root.
        with subprocess.Popen([program, "-q", "ini"], cwd=folder, user=user) as pooler:
            try:
                wait_until(psutil.Process(pooler.pid).net_connections, 10)
                yield f"postgres://any@127.0.0.1:{port}/{url.database}"
            finally:
                pooler.kill()


async def test_it_works_through_pgbouncer_pooling_by_transaction(pooled_url, make_stack):
    stack = make_stack(url=pooled_url, database={"connections": 5})
    for said in KEY, *"abcde":
        await asyncio.gather(*(stack.session(name, "ada").say(said) for name in "xyz"))
    await stack.settle()
    for session in stack.store.sessions.of_user("default", "ada"):  # A journal may wait for more turns.
        await stack.summariser.profile(session.key)
    assert (len(await stack.session("x", "ada").log()), stack.store.jobs.backlog()) == (12, {})
