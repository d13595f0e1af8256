import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from uuid import uuid4

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from longtalk_server.contracts.decode import Done
from longtalk_server.domain.chat import ToolCall
from longtalk_server.domain.events import Draft, Erasure, HeadMove, Message, Part
from longtalk_server.errors import ConflictError, ErasedError, NotFoundError, ReusedIdError
from longtalk_server.memory.journal.compaction import Digest
from longtalk_server.memory.prompt.snapshot import Snapshot
from longtalk_server.store import Store, jobs, requests, schema
from longtalk_server.store.requests import Answered, BusyError, Request
from longtalk_server.store.sessions import Scope

SCOPE = Scope("tenant", "ada", "main")
OUTCOME = Done("stop", 1, 0, 1)


@pytest.fixture
def store(store_url):
    store = Store(store_url)
    store.migrate()
    yield store
    store.close()


def said(text, role="user"):
    return Draft(role=role, parts=(Part("text", text),))


def once(request_id="", body=""):
    return Request.of(SCOPE, request_id or uuid4().hex, body)


def branch(store):
    session = store.sessions.require(SCOPE)
    return [m.text for m in store.log.messages(session.key, store.log.path(session.key, session.head))]


def test_migrations_give_the_schema_even_when_run_at_once(store_url):
    stores = [Store(store_url) for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(Store.migrate, stores))
    with create_engine(store_url).connect() as connection:
        but_full_text = {"include_name": lambda name, *_: not (name or "").startswith("chunk_words")}
        assert (
            compare_metadata(MigrationContext.configure(connection, opts=but_full_text), schema.metadata)
            == []
        )


def test_a_message_comes_back_whole(store):
    draft = Draft(
        role="assistant",
        parts=(Part("text", "nul \0, 中文, '); DROP TABLE events; --"), Part("image_url", "data:,x")),
        name="bot",
        tool_calls=(ToolCall("c1", "lookup", '{"b": 1,  "a": 2}'),),
        metadata={"ticket": "7"},
        time=datetime.fromisoformat("2024-03-01T00:30:00+08:00"),
    )
    (message_id,) = store.requests.append(once(), [draft], None).ids
    message = store.log.message(store.sessions.require(SCOPE).key, message_id)
    assert (message.parts, message.tool_calls, message.metadata) == (
        draft.parts,
        draft.tool_calls,
        draft.metadata,
    )
    assert message.time.isoformat() == "2024-03-01T00:30:00+08:00"


@pytest.mark.parametrize("seed", range(3))
def test_a_path_is_a_leafs_ancestors_and_the_log_yields_the_head(store, seed):
    rng, ids = random.Random(seed), []
    for step in range(40):
        parent = rng.choice([None, None, "", *rng.sample(ids, min(2, len(ids)))])
        ids += store.requests.append(once(), [said(f"{step}")] * rng.randint(1, 3), parent).ids
        if rng.random() < 0.2:
            store.requests.pin(once(), "a note", "")
        if rng.random() < 0.2:
            store.requests.move_head(once(), rng.choice(ids))
    session = store.sessions.require(SCOPE)
    tree = {message.seq: message for message in store.log.messages(session.key)}

    def ancestors(seq):
        return [] if seq is None else [*ancestors(tree[seq].parent), seq]

    paths = {leaf: store.log.path(session.key, leaf) for leaf in tree}
    for leaf, path in paths.items():
        assert [seq for seq in tree if seq in path] == ancestors(leaf)
        other = rng.choice(list(tree))
        assert path.last_shared(paths[other]) == max({*ancestors(leaf)} & {*ancestors(other)}, default=None)
    moves = [event for _, event in store.log.events(session.key) if isinstance(event, Message | HeadMove)]
    assert session.head == (moves[-1].message if isinstance(moves[-1], HeadMove) else moves[-1].seq)


def test_concurrent_writers_lose_nothing_and_double_nothing(store):
    def write(number):
        return store.requests.append(once(f"r{number % 20}"), [said(f"{number % 20}")], None)

    with ThreadPoolExecutor(6) as pool:
        receipts = list(pool.map(write, range(60)))
    assert sorted(map(int, branch(store))) == list(range(20))
    assert sum(not receipt.repeated for receipt in receipts) == 20
    assert len({receipt.ids for receipt in receipts}) == 20


def test_a_request_id_with_another_body_is_refused(store):
    store.requests.append(once("r", "one"), [said("one")], None)
    with pytest.raises(ReusedIdError):
        store.requests.append(once("r", "two"), [said("two")], None)


def test_a_failed_write_leaves_no_session(store):
    with pytest.raises(NotFoundError):
        store.requests.append(once(), [said("hello")], "no-such-parent")
    assert store.sessions.find(SCOPE) is None


def test_a_lease_orders_turns_and_its_expiry_fences_off_the_holder(store, monkeypatch):
    crashed = store.requests.begin(once("first"), [said("first")], None)
    with pytest.raises(BusyError):
        store.requests.begin(once("second"), [said("second")], None)
    later = time.time() + requests.LEASE_S + 1
    monkeypatch.setattr(time, "time", lambda: later)
    retried = store.requests.begin(once("first"), [said("first")], None)
    assert store.requests.renew(crashed) == "lost"
    with pytest.raises(ConflictError):
        store.requests.finish(crashed, said("stale", "assistant"), None, OUTCOME)
    store.requests.finish(retried, said("fresh", "assistant"), None, OUTCOME)
    assert branch(store) == ["first", "fresh"]
    assert isinstance(store.requests.begin(once("first"), [said("first")], None), Answered)


def test_a_late_retry_does_not_hide_later_turns(store):
    lease = store.requests.begin(once("first"), [said("first")], None)
    store.requests.finish(lease, Draft(role="assistant", status="failed"), None, None)
    store.requests.append(once(), [said("second")], None)
    lease = store.requests.begin(once("first"), [said("first")], None)
    store.requests.finish(lease, said("late", "assistant"), None, OUTCOME)
    assert branch(store) == ["first", "", "second"]


def test_derived_data_is_seen_only_on_its_path_and_under_its_sizing(store, store_url):
    root, _ = store.requests.append(once(), [said("root"), said("blue")], None).ids
    session = store.sessions.require(SCOPE)
    store.derived.save_snapshot(session, Snapshot(through=1, notes="blue"))
    store.derived.save_digest(session, Digest(through=1), ())
    store.requests.append(once(), [said("green")], root)
    blue, green = store.log.path(session.key, 1), store.log.path(session.key, 2)
    assert store.derived.newest_snapshot(session.key, blue).notes == "blue"
    assert store.derived.newest_digest(session.key, blue).through == 1
    assert store.derived.newest_snapshot(session.key, green) == Snapshot()
    assert store.derived.newest_digest(session.key, green) == Digest()
    assert Store(store_url, "another model").derived.newest_snapshot(session.key, blue) == Snapshot()


def test_an_erasure_fences_off_work_that_read_before_it(store):
    (secret,) = store.requests.append(once(), [said("marzipan")], None).ids
    before = store.sessions.require(SCOPE)
    lease = store.requests.begin(once(), [said("and?")], None)
    store.erase.event(SCOPE, secret, Erasure(seq=0, received=datetime.now(UTC), message=0))
    with pytest.raises(ConflictError):
        store.derived.save_digest(before, Digest(through=0), ())
    with pytest.raises(ConflictError):
        store.requests.finish(lease, said("marzipan", "assistant"), None, OUTCOME)
    assert branch(store) == ["", "and?"]
    store.erase.session(SCOPE)
    with pytest.raises(ErasedError):
        store.requests.append(once(), [said("again")], None)


def test_a_job_waits_for_its_gap_and_is_kept_if_asked_for_again(store):
    store.requests.append(once(), [said("one")], None)
    key = store.sessions.require(SCOPE).key
    assert store.jobs.claim(["index"]) is None
    job = store.jobs.claim(["index"], key)
    assert store.jobs.claim(["index"], key) is None
    store.requests.append(once(), [said("two")], None)
    store.jobs.release(job, done=True)
    store.jobs.release(store.jobs.claim(["index"]), done=True)
    assert store.jobs.backlog() == {}
    assert store.jobs.reindex("tenant") == 1
    assert store.jobs.claim(["reindex"]).session == key


def test_a_job_that_keeps_failing_backs_off_and_is_set_aside(store, monkeypatch):
    store.requests.append(once(), [said("one")], None)
    key, now = store.sessions.require(SCOPE).key, time.time()
    monkeypatch.setattr(time, "time", lambda: now)
    for _ in range(jobs.MAX_FAILURES):
        store.jobs.fail(store.jobs.claim(["index"], key), "Boom")
        assert store.jobs.claim(["index"], key) is None
        now += 2**jobs.MAX_FAILURES
    assert store.jobs.claim(["index"], key) is None
    assert (store.jobs.backlog(), store.jobs.backlog("set_aside")) == ({}, {"index": 1})


def test_a_new_session_draws_another_key_if_its_first_is_taken(store, monkeypatch):
    keys = iter(["aa", "aa", "bb"])
    monkeypatch.setattr("longtalk_server.store.sessions.secrets.token_hex", lambda _: next(keys))
    scopes = [Scope("acme", "", name) for name in ("one", "two")]
    for scope in scopes:
        store.requests.pin(Request.of(scope, "pin"), "Be brief.", "")
    assert [store.sessions.require(scope).key for scope in scopes] == ["aa", "bb"]
