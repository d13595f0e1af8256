"""The indexer, with the store and Milvus Lite."""

import shutil
from contextlib import closing

import pytest
from milvus_lite.server_manager import server_manager_instance
from pymilvus import MilvusClient, MilvusException

from launch import free_ports
from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.contracts.peers import VectorQuery
from longtalk_server.errors import UnavailableError
from longtalk_server.indexer import indexer, milvus
from longtalk_server.store import erasure, jobs
from stack import KEY, SMALL_CAP, Stack, chatter


@pytest.fixture(autouse=True)
def every_session_in_milvus(monkeypatch):
    monkeypatch.setattr(indexer, "FEW_CHUNKS", 0)


async def found_by_meaning(stack):
    """The store's keyword index would find the message too, so this asks Milvus alone."""
    (stored,) = stack.store.sessions.of_user("default", "")
    vector = await stack.tracker.track("spare key hangs")
    query = VectorQuery(vector.tolist(), "default", "", stored.key, stored.version, False, 1)
    return [hit.span.seq for hit in await stack.indexer.search(query)] == [0]


async def test_milvus_serves_what_lies_past_the_cap(make_stack):
    stack = make_stack(memory=SMALL_CAP)
    session = stack.session()
    await session.append(messages=[pb.Message(role="user", content=KEY), *chatter(60)])
    await stack.settle()
    assert await found_by_meaning(stack)
    for caller in session, stack.session(via=stack.replica()):
        assert "walnut cabinet" in await caller.prompt("Where does the spare key hang?")


async def test_a_lost_index_is_rebuilt_from_the_store(tmp_path):
    (tmp_path / "old").mkdir()
    old = Stack(tmp_path / "old", memory=SMALL_CAP)
    await old.session().append(messages=[pb.Message(role="user", content=KEY), *chatter(60)])
    await old.settle()
    await old.close()
    shutil.copytree(tmp_path / "old", tmp_path / "new", ignore=shutil.ignore_patterns("milvus.db"))
    new = Stack(tmp_path / "new", memory=SMALL_CAP)
    assert not await found_by_meaning(new)
    await new.indexer.worker.drain()
    assert await found_by_meaning(new)
    await new.close()


async def test_reindex_embeds_again_for_another_encoder(stack):
    session = stack.session()
    await session.append(messages=[pb.Message(role="user", content=KEY)])
    await stack.settle()
    key = stack.store.sessions.of_user("default", "")[0].key
    stack.store.vectors.outdate(key, "an older encoder")
    assert (await stack.service.reindex("default", pb.ReindexRequest())).sessions == 1
    await stack.settle()
    assert stack.store.sessions.by_key(key).encoder.startswith("words")
    assert [span.seq for span in stack.store.vectors.load(key, first=0, last=9)[0]] == [0]


async def told(stack, tenant="default"):
    await stack.session(tenant=tenant).append(messages=[pb.Message(role="user", content=KEY), *chatter(110)])
    await stack.settle()


async def test_a_damaged_file_is_rebuilt_from_the_store(tmp_path):
    await told(old := Stack(tmp_path))
    await old.close()
    largest = max(tmp_path.glob("milvus.db/**/*.parquet"), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:1000])
    await (new := Stack(tmp_path)).indexer.open()
    await new.indexer.worker.drain()
    assert await found_by_meaning(new)
    await new.close()


async def test_a_collection_that_is_lost_while_serving_is_made_again(stack, monkeypatch):
    monkeypatch.setattr(milvus, "AWAY_S", 0)
    await told(stack)
    stack.indexer._milvus._client.drop_collection(stack.indexer._milvus._name)
    with pytest.raises(UnavailableError):
        await found_by_meaning(stack)
    assert not await found_by_meaning(stack)
    await stack.settle()
    assert await found_by_meaning(stack)


async def test_a_closed_index_leaves_no_channel_to_a_port_that_another_may_get(stack):
    await told(stack)
    channel = stack.indexer._milvus._client._handler._channel
    stack.indexer.close()
    with pytest.raises(ValueError, match="closed channel"):
        channel.unary_unary("/any/Call")(b"", timeout=1)


async def test_a_collection_left_without_an_index_gets_it_at_the_next_try(make_stack, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise MilvusException

    monkeypatch.setattr(milvus, "AWAY_S", 0)
    uri = server_manager_instance.start_and_get_uri(folder := str(tmp_path / "server.db"))
    stack = make_stack(indexer={"uri": uri})
    with monkeypatch.context() as patch:
        patch.setattr(MilvusClient, "create_index", fail)
        await stack.indexer.open()
    with closing(MilvusClient(uri, dedicated=True)) as client:
        (name,) = client.list_collections()
        assert client.list_indexes(name) == []
        await stack.session().append(messages=[pb.Message(role="user", content=KEY)])
        await stack.settle()
        assert (len(client.list_indexes(name)), await found_by_meaning(stack)) == (1, True)
    stack.indexer.close()
    server_manager_instance.release_server(folder)


async def test_without_milvus_keywords_still_reach_the_far_past(make_stack, monkeypatch):
    monkeypatch.setattr(milvus, "_SEARCH_S", 0.2)
    stack = make_stack(memory=SMALL_CAP, indexer={"uri": f"http://127.0.0.1:{free_ports(1)[0]}"})
    await stack.indexer.open()
    await told(stack)
    built = await stack.session().build_context(text="Where does the spare key hang?")
    assert ("walnut" in str(built), built.degraded) == (True, ["indexer"])
    assert stack.store.jobs.backlog() == {"reindex": 1}


async def test_vectors_are_deleted_however_long_milvus_was_away(stack, monkeypatch):
    monkeypatch.setattr(jobs, "GRACE_S", 0)
    monkeypatch.setattr(jobs, "LONGEST_BACKOFF_S", 0)
    monkeypatch.setattr(milvus, "AWAY_S", 0)
    await told(stack)
    delete, failures = MilvusClient.delete, [MilvusException()] * 9

    def failing(*given, **options):
        if failures:
            raise failures.pop()
        return delete(*given, **options)

    monkeypatch.setattr(MilvusClient, "delete", failing)
    first = (await stack.session().list_messages()).messages[0].id
    await stack.session().erase(target=pb.ERASE_TARGET_MESSAGE, message_id=first)
    await stack.settle()
    assert (failures, await found_by_meaning(stack)) == ([], False)


async def test_a_purge_leaves_other_tenants_files_alone(stack, monkeypatch):
    monkeypatch.setattr(erasure, "PURGE_S", 0)
    await told(stack)
    files = {file: file.stat().st_mtime_ns for file in stack.settings.data.glob("milvus.db/**/*.parquet")}
    await stack.session(tenant="acme").say("Hello")
    await stack.settle()
    await stack.session(tenant="acme").erase(target=pb.ERASE_TARGET_SESSION)
    await stack.settle()
    assert "purge" not in stack.store.jobs.backlog()
    assert files == {file: file.stat().st_mtime_ns for file in files} != {}


async def test_two_installations_share_a_database(make_stack, tmp_path):
    uri = str(tmp_path / "shared.db")
    with closing(MilvusClient(uri, dedicated=True)) as client:
        client.create_collection("longtalk_unnumbered", dimension=2)
    stacks = []
    for name in "north", "south":
        (tmp_path / name).mkdir()
        stacks.append(make_stack(tmp_path / name, indexer={"uri": uri}))
        await stacks[-1].session().append(messages=[pb.Message(role="user", content=KEY)])
        await stacks[-1].settle()
    assert [await found_by_meaning(stack) for stack in stacks] == [True, True]
    numbers = {f"longtalk{stack.store.counters.installation():016x}" for stack in stacks}
    with closing(MilvusClient(uri, dedicated=True)) as client:
        assert {name.partition("_")[0] for name in client.list_collections()} == numbers
    assert len(numbers) == 2
