"""The Search and SearchUser calls: rank what is in reach, and tie each hit to its message."""

import asyncio
from collections.abc import Mapping, Sequence

from longtalk_server.contracts.coordinator import Found, SearchRequest
from longtalk_server.coordinator.actor import SessionActor
from longtalk_server.coordinator.far_search import FarSearch
from longtalk_server.coordinator.retrieval import Retrieval
from longtalk_server.coordinator.services import Services
from longtalk_server.coordinator.working_set import WorkingSet
from longtalk_server.domain.events import Message
from longtalk_server.memory.search.far import LEADS, Far
from longtalk_server.memory.session import SessionMemory
from longtalk_server.memory.views.tiers import Hit, search_memory
from longtalk_server.store.search.far import Reach

READ_PATIENCE = 5
"""A search is not on the way to a first token, so it waits this many deadlines for a peer."""

Results = tuple[list[Found], tuple[str, ...]]


async def search_session(actor: SessionActor, query: SearchRequest) -> Results:
    def find(working: WorkingSet) -> list[Found]:
        hits = search_memory(working.memory, query.text, search.vector, query.limit, search.far)
        own = actor.services.store.log.messages_at(
            working.session.key, [hit.passage.span.seq for hit in hits]
        )
        return _sourced(hits, search.far, own, actor.scope.session_id)

    search = Retrieval(actor, patience=READ_PATIENCE, is_for_prompt=False)
    await search.catch_up("head", lambda _: None)
    await search.track("" if query.keywords_only else query.text)
    await search.search_far(
        query.across_sessions, lambda memory: memory.first_query(query.text), max(query.limit, LEADS)
    )
    return await search.ask(find), search.degraded


async def search_user(services: Services, tenant: str, user_id: str, query: SearchRequest) -> Results:
    """Searches as a new session of the user's would."""
    search = FarSearch(services, tenant, patience=READ_PATIENCE, is_for_prompt=False)
    memory, reach = SessionMemory(services.memory), Reach(tenant, user_id, across=True)
    await asyncio.gather(search.track("" if query.keywords_only else query.text), search.await_profile(reach))
    await search.gather(reach, memory.first_query(query.text), max(query.limit, LEADS))
    hits = await asyncio.to_thread(
        search_memory, memory, query.text, search.vector, query.limit, search.far, query.withholds_secrets
    )
    return _sourced(hits, search.far, {}, ""), search.degraded


def _sourced(hits: Sequence[Hit], far: Far | None, own: Mapping[int, Message], own_id: str) -> list[Found]:
    places = ((hit, hit.passage.session, hit.passage.span.seq) for hit in hits)
    return [
        Found(hit, far.message(session, seq) if far and session else own.get(seq), session or own_id)
        for hit, session, seq in places
    ]
