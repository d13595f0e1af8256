"""The Forget call: hides what the profile shows as one item, and no more. It blocks."""

from longtalk_server.domain.hides import Resolution, hide_id
from longtalk_server.errors import NotFoundError, ReusedIdError
from longtalk_server.memory.journal.hiding.items import certain_part, item_places, similar_items
from longtalk_server.memory.journal.hiding.past import Naming, Past
from longtalk_server.store import Store
from longtalk_server.store.sessions import Scope, owner_of


def forget_item(
    store: Store, notes: Scope, item_id: str, request_id: str, named: Naming
) -> tuple[str, list[str]]:
    """Returns the hide's id, and the ids of the items that may say the same. A repeat hides nothing more."""
    owner, name = owner_of(notes.tenant, notes.user_id), hide_id("call", request_id)
    entries = store.profiles.whole(owner)
    thread = next((each.thread for each in entries if each.id == item_id), None)
    for hide in store.hides.of(owner):
        if hide.id == name and hide.item != item_id:
            raise ReusedIdError(f"The request id {request_id!r} was already used for a different request.")
        if hide.id == name or (thread is None and hide.item == item_id and hide.undone is None):
            return hide.id, []
    if thread is None:
        raise NotFoundError(f"The user {notes.user_id!r} has no item {item_id!r}.")
    everything = store.sessions.of_user(notes.tenant, notes.user_id, everything=True)
    reach = {each.session_id: each for each in everything if not (each.private or each.erased)}
    keys = {session_id: each.key for session_id, each in reach.items()}
    past = Past(list(keys.values()), store.raw_log.told, store.raw_log.told_at, lambda _: (), named)
    entries = [each for each in entries if each.statement.session in keys]
    item = certain_part(thread, entries, named)
    places, similar = item_places(item, entries, keys, past), similar_items(item, entries, named)
    store.hides.add(notes, Resolution(name, "forget", tuple(sorted(places)), item=item_id), reach.values())
    return name, similar
