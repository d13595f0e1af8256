"""Sessions that are indexed together, and those that are too small for Milvus."""

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.contracts.peers import VectorQuery
from longtalk_server.domain.events import Draft, Part
from longtalk_server.indexer import indexer
from longtalk_server.store.requests import Request
from longtalk_server.store.sessions import Scope
from stack import KEY, TENANT, chatter


def store_unreleased(stack, name, *texts):
    scope, drafts = Scope(TENANT, "", name), [Draft(role="user", parts=(Part("text", t),)) for t in texts]
    stack.store.requests.append(Request.of(scope, texts[0]), drafts, None)
    return stack.store.sessions.require(scope).key


async def test_in_a_batch_each_job_ends_goes_on_or_fails_by_itself(make_stack, store_url, monkeypatch):
    stack = make_stack(url=store_url)
    embed, store = stack.tracker.embed, stack.store
    keys = [store_unreleased(stack, name, f"The {name} stands here.") for name in ("shed", "bomb", "barn")]
    keys.append(store_unreleased(stack, "long", *(each.content for each in chatter(33))))

    async def meddling(gists):
        if "bomb" in gists[0].text:
            raise RuntimeError
        if "barn" in gists[0].text:
            store_unreleased(stack, "barn", "It is red.")
        return await embed(gists)

    monkeypatch.setattr(stack.tracker, "embed", meddling)
    assert await stack.indexer.index_all([*keys, "unknown"]) == [False, False, False, True, False]
    assert [store.sessions.by_key(key).indexed for key in keys] == [0, -1, 0, 63]
    assert [store.jobs.awaits(key, "index") for key in keys] == [False, True, True, True]
    assert await stack.indexer.index_all(keys[2:]) == [False, False]
    assert [store.sessions.by_key(key).indexed for key in keys[2:]] == [1, 65]


async def test_a_session_is_found_alike_before_and_after_it_enters_milvus(stack, monkeypatch):
    monkeypatch.setattr(indexer, "FEW_CHUNKS", 12)
    await stack.session().append(messages=[*chatter(2), pb.Message(role="user", content=KEY)])
    await stack.settle()
    key = stack.store.sessions.require(Scope(TENANT, "", "main")).key
    query = VectorQuery(stack.tracker.vector("spare key hangs").tolist(), TENANT, "", key, 5, False, 1)
    (early,) = await stack.indexer.search(query)
    assert (early.span.seq, stack.indexer._milvus.search(query)) == (4, [])
    await stack.session().append(
        messages=[pb.Message(role="user", content="A spare key hangs."), *chatter(4)]
    )
    await stack.settle()
    assert [hit.span for hit in stack.indexer._milvus.search(query)] == [early.span]
    assert [hit.span for hit in await stack.indexer.search(query)] == [early.span]
