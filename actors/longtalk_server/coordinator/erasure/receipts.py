"""Erases an event in the store, and tells what is left of its text in the user's logs. All calls block."""

from dataclasses import replace
from datetime import UTC, datetime

from longtalk_server.contracts.coordinator import Erased, Remnant
from longtalk_server.coordinator.erasure.echoes import EchoSearch
from longtalk_server.domain.events import Correction, Erasure, Event, Message, Pin
from longtalk_server.domain.images import hash_of_image
from longtalk_server.memory.search.chunks import Pace
from longtalk_server.store import Store
from longtalk_server.store.erasure import ERASABLE, is_erased
from longtalk_server.store.sessions import Session

MOST_SEARCHED_CHARS = 20_000_000
_DOUBLING_CHARS = 8_000
"""An erased text of this length costs twice as much to compare as a sentence, so half as much is searched."""
_EXCERPT_CHARS = 200


def erase_event(store: Store, session: Session, event_id: str, pace: Pace) -> Erased:
    """A repeat lists the same echoes, less those that have been erased since."""
    event, sentences = store.raw_log.event(session.key, event_id, ERASABLE), dict[tuple[str, str], str]()
    is_new = not is_erased(event)
    if is_new:
        receipt, sentences = _search(store, session, event, pace)
        is_new = store.erase.event(session.scope, event_id, receipt)
    if not (stored := store.log.erasure(session.key, event.seq)):
        return Erased(0)
    remnants = []
    for holder, echo_id, echo in store.erase.echoes(session.key, stored):
        excerpt = sentences.get((holder.key, echo_id)) or _all_text(echo)
        remnants.append(Remnant(holder.session_id, echo_id, echo, excerpt[:_EXCERPT_CHARS]))
    erased = Erased(int(is_new and isinstance(event, Message)), stored.echoes)
    return replace(erased, remnants=tuple(remnants), unsearched=stored.unsearched)


def _search(
    store: Store, session: Session, erased: Event, pace: Pace
) -> tuple[Erasure, dict[tuple[str, str], str]]:
    """Returns the receipt to store, and the sentence that makes each echo one."""
    wanted = _all_text(erased)
    search = EchoSearch[tuple[str, str, bool]](wanted, erased.received)
    room, unsearched = MOST_SEARCHED_CHARS // (1 + len(wanted) // _DOUBLING_CHARS), 0
    for key in _in_reach(store, session):
        for event_id, event in store.raw_log.events(key) if room >= 0 else ():
            if (text := _all_text(event)) and (key, event.seq) != (session.key, erased.seq):
                is_own_message = key == session.key and isinstance(event, Message)
                search.add((key, event_id, is_own_message), text, event.received, pace)
                if (room := room - len(text)) < 0:
                    break
        unsearched += room < 0
    echoes = search.found(pace)
    receipt = Erasure(
        seq=erased.seq,
        received=datetime.now(UTC),
        message=erased.seq,
        echoes=tuple(echo.source[1] for echo in echoes if echo.source[2]),
        other_echoes=tuple(echo.source[:2] for echo in echoes if not echo.source[2]),
        unsearched=unsearched,
    )
    return receipt, {echo.source[:2]: echo.sentence for echo in echoes}


def _in_reach(store: Store, session: Session) -> list[str]:
    """Returns keys, the likeliest first. Sessions that name no user may be anybody's, and are left alone."""
    others = (
        store.sessions.of_user(session.tenant, session.user_id, everything=True) if session.user_id else []
    )
    ordered = session, *store.erase.borrowers(session.key), *sorted(others, key=lambda each: -each.updated)
    return list(dict.fromkeys(each.key for each in ordered if not each.erased))


def _all_text(event: Event) -> str:
    match event:
        case Message():
            # An image's hash is a rare identifier, so the same image in another message is an echo.
            images = (f"#{hash_of_image(each.url)[:16]}\n{each.description}" for each in event.images)
            return "\n".join(
                filter(
                    None,
                    (event.text, event.reasoning, *(call.arguments for call in event.tool_calls), *images),
                )
            )
        case Pin():
            return event.text
        case Correction():
            return " ".join(filter(None, (event.entity, event.attribute, event.value)))
    return ""
