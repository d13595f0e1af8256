"""The indexer, with the store and Milvus Lite."""

import shutil

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.contracts.peers import VectorQuery
from longtalk_server.domain.spans import Span
from stack import KEY, SMALL_CAP, Stack, chatter


async def found_by_meaning(stack):
    """The store's keyword index would find the message too, so this asks Milvus alone."""
    (stored,) = stack.store.sessions.of_user("default", "")
    (vector,) = await stack.tracker.embed(["spare key hangs"])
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
    stack.store.vectors.restart(key, "an older encoder")
    assert (await stack.service.reindex("default", pb.ReindexRequest())).sessions == 1
    await stack.settle()
    assert stack.store.sessions.by_key(key).encoder.startswith("words")
    assert [span.seq for span in stack.store.vectors.load(key, first=0, last=9)[0]] == [0]


async def test_vectors_of_summaries_from_the_first_release_are_passed_over(make_stack):
    stack = make_stack(memory=SMALL_CAP)
    session = stack.session()
    await session.append(messages=[pb.Message(role="user", content=KEY), *chatter(60)])
    await stack.settle()
    (stored,) = stack.store.sessions.of_user("default", "")
    spans, matrix = [Span(0, -7, -6)], await stack.tracker.embed(["spare key"])
    stack.store.vectors.save(stored, spans, matrix, {}, indexed=stored.indexed, lasts=False)
    stack.indexer._milvus.write(stored, spans, matrix)
    assert stack.store.vectors.load(stored.key, first=0, last=0)[0] == [Span(0, 0, len(KEY))]
    hits = (await session.search(query="spare key")).hits
    assert [hit.text for hit in hits if hit.message_id == hits[0].message_id] == [KEY]
