"""`longtalk doctor` on sound and broken set-ups."""

import socket
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import create_engine, make_url
from typer.testing import CliRunner

from launch import MODEL, free_ports
from longtalk.cli import app
from longtalk_server.llm.hub import fetch
from longtalk_server.local.doctor import storage
from longtalk_server.local.preflight import own_folder
from longtalk_server.store import Store
from outside import Postgres, Upstream


@pytest.fixture
def upstream():
    with Upstream("chat", 4096) as server:
        yield server.start()


@pytest.fixture
def doctor(tmp_path, upstream, monkeypatch):
    """Returns the exit status, and each part's last line. It also checks that no file changed."""
    monkeypatch.setenv("LONGTALK_TRACKER__ENCODER", str(tmp_path))

    def files():
        kept = (path for path in tmp_path.rglob("*") if not path.name.endswith("-shm"))
        return {path: path.is_file() and path.read_bytes() for path in kept}

    def run(*flags):
        grpc_port, http_port = free_ports(2)
        usual = "--data", tmp_path / "data", "--grpc-port", grpc_port, "--http-port", http_port
        before = files()
        result = CliRunner().invoke(app, ["doctor", *map(str, (*usual, "--upstream", upstream.url, *flags))])
        assert files() == before
        assert not result.exception or isinstance(result.exception, SystemExit)
        lines = [line.split(maxsplit=2) for line in result.stdout.splitlines()]
        return result.exit_code, {part: f"{level}: {text}" for level, part, text in lines}

    return run


@pytest.fixture
def file(tmp_path):
    """A migrated store in the data folder."""
    (tmp_path / "data").mkdir()
    with closing(Store(f"sqlite:///{tmp_path}/data/longtalk.db")) as store:
        store.migrate()
    return tmp_path / "data/longtalk.db"


def problems(found):
    return {part: text for part, text in found.items() if not text.startswith("ok")}


def test_a_new_machine_is_sound(doctor):
    status, found = doctor()
    assert (status, problems(found)) == (0, {})
    assert "(vllm) serves chat" in found["upstream"]


@pytest.mark.parametrize(
    ("flags", "variables", "part", "words"),
    [
        ([], {"LONGTALK_BUDGT": "1"}, "settings", "Did you mean LONGTALK_BUDGET"),
        ([], {"LONGTALK_TRACKER__WEIGHTS": "/no/such/file"}, "settings", "/no/such/file"),
        ([], {"LONGTALK_LOG_FILE": "/no/such/file"}, "settings", "change log_file"),
        (["--data", __file__], {}, "data", "is not a folder"),
        (["--host", "0.0.0.0"], {"RAY_CLUSTER_NAME": "any"}, "store", "longtalk keys create"),
        (["--store", "nonsense"], {}, "store", "URL cannot be used"),
        (["--store", "sqlite:////no/such/file"], {}, "store", "Make its folder"),
        (["--model", "chit"], {}, "upstream", "Set --model to one of: chat"),
        ([], {"LONGTALK_REMOTE__TOKENIZER": "/no/such/folder"}, "model", "neither a folder nor a model"),
    ],
)
def test_a_mistake_fails_its_part_alone_with_a_remedy(doctor, monkeypatch, flags, variables, part, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    status, found = doctor(*flags)
    assert (status, list(problems(found))) == (1, [part])
    assert words in found[part]


@pytest.mark.parametrize(
    ("answer", "status", "words"),
    [(401, 1, "Set remote.key"), (503, 1, "Start it"), (404, 0, "ends in /v1"), (200, 0, "Lower --budget")],
)
def test_an_upstreams_answers_are_told_apart(doctor, upstream, answer, status, words):
    upstream.status = answer
    found = doctor("--budget", 4096)
    assert (found[0], words in found[1]["upstream"]) == (status, True)


def test_a_taken_port_fails_unless_a_server_runs_on_the_folder(doctor, file):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = "--http-port", taken.getsockname()[1]
        assert "Pass another with --http-port" in doctor(*flags)[1]["ports"]
        with own_folder(file.parent), closing(Store(f"sqlite:///{file}")) as store:
            store.keys.create("acme")
            (file.parent / "milvus.db").mkdir()
            status, found = doctor(*flags, "--host", "0.0.0.0")
    assert (status, problems(found), "not opened" in found["index"]) == (0, {}, True)


def test_a_sound_a_newer_and_a_damaged_store_are_told_apart(doctor, file):
    assert doctor()[1]["store"] == f"ok: {file} is up to date."
    sound = file.read_bytes()
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    assert "newer Longtalk" in doctor()[1]["store"]
    for damaged in sound[:-8192], sound[:-4096] + b"\xff" * 4096, b"not a database" * 99:
        file.write_bytes(damaged)
        status, found = doctor()
        assert (status, "Restore it from a backup" in found["store"]) == (1, True)


def test_postgresql_is_not_migrated_and_its_refusals_are_named(doctor, postgres_url):
    for _ in range(2):
        assert "will be migrated" in doctor("--store", postgres_url)[1]["store"]
    away = make_url(Postgres().url).set(password="hunter2").render_as_string(hide_password=False)
    status, found = doctor("--store", away)
    assert (status, "Check that PostgreSQL runs" in found["store"], "hunter2" in str(found)) == (
        1,
        True,
        False,
    )
    with (engine := create_engine(postgres_url)).begin() as connection:
        connection.exec_driver_sql(
            f"ALTER DATABASE {engine.url.database} SET default_transaction_read_only = on"
        )
    engine.dispose()
    assert "is read-only" in doctor("--store", postgres_url)[1]["store"]


def test_an_index_that_is_cut_short_or_away_is_only_a_warning(doctor, file, monkeypatch):
    (index := file.parent / "milvus.db").mkdir()
    (index / "data.parquet").write_bytes(b"PAR1 rows")
    status, found = doctor()
    assert (status, "cut short" in found["index"]) == (0, True)
    monkeypatch.setattr(storage, "_TIMEOUT_S", 0.1)
    monkeypatch.setenv("LONGTALK_INDEXER__URI", f"http://127.0.0.1:{free_ports(1)[0]}")
    status, found = doctor()
    assert (status, "indexer.uri" in found["index"]) == (0, True)


def test_the_built_in_engine_needs_room_for_a_reply_and_the_gpu_that_it_is_told_to_use(doctor, monkeypatch):
    positions = fetch(MODEL)
    monkeypatch.setenv("LONGTALK_DECODE__DEVICE", "cuda:99")
    status, found = doctor("--upstream", "", "--model", MODEL, "--budget", positions)
    assert (status, list(problems(found))) == (1, ["model", "gpu"])
    assert ("Lower --budget" in found["model"], "no such GPU" in found["gpu"]) == (True, True)
