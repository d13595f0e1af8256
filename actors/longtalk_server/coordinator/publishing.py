"""Tells watchers how a session's slots and constraints have changed. No turn waits for it."""

from functools import partial

from longtalk_server.coordinator.actor import Current, SessionActor
from longtalk_server.coordinator.working_set import WorkingSet
from longtalk_server.memory.views.changes import awaited, changes_since, user_slots
from longtalk_server.store import Store
from longtalk_server.store.watching.publications import Unpublished

POLL_S = 0.5
"""How often a coordinator looks for the jobs that no other has done."""


async def publish(actor: SessionActor, key: str) -> bool:
    """Does the session's `publish` job, if it has one. False means that another job must go first."""
    return await actor.visit(partial(_publish_if_due, actor.services.store, key))


def _publish_if_due(store: Store, key: str, current: Current) -> bool:
    due = store.publications.due(key)
    return due is None or tell_changes(store, due, current("head"))


def tell_changes(store: Store, due: Unpublished, working: WorkingSet) -> bool:
    """As `publish`, for a working set that has caught up since `due` was read. Blocks."""
    session, memory = working.session, working.memory
    if first := awaited(memory, due.published):
        store.jobs.enqueue(session.key, first, session.head or 0, after_s=0)
        return False
    new, now = changes_since(memory, due.published, session.version - 1, due.off_record)
    store.publications.publish(session, due, new, now, user_slots(memory, due.off_record))
    return True
