"""Tells watchers how a session's slots and constraints have changed. No turn waits for it."""

import asyncio

from longtalk_server.coordinator.actor import SessionActor
from longtalk_server.coordinator.working_set import WorkingSet
from longtalk_server.memory.views.changes import Published, SlotChange, changes_since, is_behind
from longtalk_server.store.sessions import Session

POLL_S = 0.5
"""How often a coordinator looks for the jobs that no other has done."""


async def publish(actor: SessionActor, key: str) -> bool:
    """Does the session's `publish` job, if it has one. False means that the indexer must go first."""
    store = actor.services.store
    if not (due := await asyncio.to_thread(store.publications.due, key)):
        return True

    def compare(working: WorkingSet) -> tuple[Session, tuple[list[SlotChange], Published] | None]:
        session, memory = working.session, working.memory
        if is_behind(memory, due.published):
            return session, None
        return session, changes_since(memory, due.published, session.version - 1, due.off_record)

    session, compared = await actor.ask(compare)
    if compared:
        await asyncio.to_thread(store.publications.publish, session, due, *compared)
    else:
        await asyncio.to_thread(store.jobs.enqueue, key, "index", session.version, after_s=0)
    return bool(compared)
