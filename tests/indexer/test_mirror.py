"""The mirror finds what Milvus Lite finds."""

import random

import pytest

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.contracts.peers import VectorQuery
from longtalk_server.indexer import indexer
from stack import KEY, chatter


async def test_it_equals_milvus_through_writes_and_erasures(stack, monkeypatch):
    draws = random.Random(0)
    sessions = [stack.session(name, user_id="ada") for name in ("one", "two")]
    await stack.session("one", user_id="bob").append(messages=chatter(5))
    secret = await sessions[0].append(messages=[pb.Message(role="user", content=KEY)])
    vectors = [await stack.tracker.track(text) for text in (KEY, next(chatter(1)).content)]

    async def compare():
        await stack.settle()
        own = next(
            each for each in stack.store.sessions.of_user("default", "ada") if each.session_id == "one"
        )
        for vector in vectors:
            before = draws.randint(1, own.version)
            query = VectorQuery(vector.tolist(), "default", "ada", own.key, before, draws.random() < 0.7, 4)
            found = []
            for mirrored in range(0), range(1000):
                monkeypatch.setattr(indexer, "MIRRORED_CHUNKS", mirrored)
                found.append(await stack.indexer.search(query))
            assert [hit.score for hit in found[1]] == pytest.approx([h.score for h in found[0]], abs=1e-3)
        query = VectorQuery(vectors[0].tolist(), "default", "ada", own.key, own.version, True, 500)
        return {(hit.session == own.key, hit.span.seq) for hit in await stack.indexer.search(query)}

    for seed in range(6):
        await sessions[seed % 2].append(messages=chatter(draws.randint(1, 6), seed))
        assert (True, 0) in await compare()
    await sessions[0].erase(target=pb.ERASE_TARGET_MESSAGE, message_id=secret.message_ids[0])
    assert (True, 0) not in await compare()
