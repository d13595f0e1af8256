"""Tells watchers how a session's slots and constraints have changed. No turn waits for it."""

import asyncio
from collections.abc import Callable
from functools import partial

from longtalk_server.coordinator.actor import SessionActor
from longtalk_server.coordinator.working_set import WorkingSet
from longtalk_server.memory.views.changes import changes_since, is_behind, user_slots

POLL_S = 0.5
"""How often a coordinator looks for the jobs that no other has done."""


async def publish(actor: SessionActor, key: str) -> bool:
    """Does the session's `publish` job, if it has one. False means that the indexer must go first."""
    store = actor.services.store
    if not (due := await asyncio.to_thread(store.publications.due, key)):
        return True

    def compare(working: WorkingSet) -> Callable[[], None] | None:
        """Returns the write to make."""
        session, memory = working.session, working.memory
        if is_behind(memory, due.published):
            return None
        new, now = changes_since(memory, due.published, session.version - 1, due.off_record)
        return partial(store.publications.publish, session, due, new, now, user_slots(memory, due.off_record))

    if write := await actor.ask(compare):
        await asyncio.to_thread(write)
    else:
        version = await actor.ask(lambda working: working.session.version)
        await asyncio.to_thread(store.jobs.enqueue, key, "index", version, after_s=0)
    return bool(write)
