"""Tells watchers how a session's slots and constraints have changed. No turn waits for it."""

import asyncio
from collections.abc import Callable
from functools import partial

from longtalk_server.coordinator.actor import SessionActor
from longtalk_server.coordinator.working_set import WorkingSet
from longtalk_server.memory.views.changes import awaited, changes_since, user_slots

POLL_S = 0.5
"""How often a coordinator looks for the jobs that no other has done."""


async def publish(actor: SessionActor, key: str) -> bool:
    """Does the session's `publish` job, if it has one. False means that another job must go first."""
    store = actor.services.store
    if not (due := await asyncio.to_thread(store.publications.due, key)):
        return True

    def compare(working: WorkingSet) -> tuple[Callable[[], None], bool]:
        """Returns the write to make, and whether it does the job."""
        session, memory = working.session, working.memory
        if first := awaited(memory, due.published):
            return partial(store.jobs.enqueue, key, first, session.head or 0, after_s=0), False
        new, now = changes_since(memory, due.published, session.version - 1, due.off_record)
        shared = user_slots(memory, due.off_record)
        return partial(store.publications.publish, session, due, new, now, shared), True

    write, is_done = await actor.ask(compare)
    await asyncio.to_thread(write)
    return is_done
