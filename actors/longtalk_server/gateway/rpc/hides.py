"""The contract's calls that list, undo and restore hides. All of them block."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import cast, get_args

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.domain.events import Correction, Message, Pin, words_of
from longtalk_server.domain.hides import HideKind, Place, Resolution, hide_id
from longtalk_server.domain.spans import Span
from longtalk_server.errors import InvalidError, NotFoundError, TooLargeError
from longtalk_server.gateway.rpc import inbound
from longtalk_server.gateway.rpc.listing import page_size_of
from longtalk_server.gateway.rpc.outbound import public_id, utc_time
from longtalk_server.store import Store
from longtalk_server.store.requests import Request
from longtalk_server.store.sessions import Session
from longtalk_server.store.withdrawal.hides import Hide, Restored
from longtalk_server.store.withdrawal.stand_ins import StandInSpan

PAGE_SPANS = 1_000
MOST_RESTORED_SPANS = 20_000
_QUOTED_CHARS = 500
_TOKEN = re.compile(r"(\d{1,9})\.(\d{1,9})", re.ASCII)
_ID = re.compile(r"[0-9a-f]{32}")

Addressed = pb.ListHidesRequest | pb.UnhideRequest | pb.RestoreHidesRequest


def listed(store: Store, tenant: str, request: pb.ListHidesRequest) -> pb.ListHidesResponse:
    """A page's token counts the hides before it, and the spans of the next that were listed already."""
    if not (token := _TOKEN.fullmatch(request.page_token or "0.0")):
        raise InvalidError("page_token did not come from this call.")
    sessions, (at, skipped) = _sessions(store, tenant, request), map(int, token.groups())
    names = {each.key: public_id(each.session_id) for each in sessions}
    every, size = store.hides.of(sessions[0].holder), page_size_of(request.page_size)
    page, room = list[pb.Hide](), PAGE_SPANS
    while at < len(every) and len(page) < size and room:
        places = store.hides.places(every[at], skipping=skipped, most=room + 1)
        page.append(_written(store, every[at], places[:room], names))
        at, skipped = (at, skipped + room) if len(places) > room else (at + 1, 0)
        room = max(room - len(places), 0)
    return pb.ListHidesResponse(hides=page, next_page_token=f"{at}.{skipped}" if at < len(every) else "")


def undo(store: Store, tenant: str, request: pb.UnhideRequest) -> None:
    name = inbound.identifier("hide_id", request.hide_id, required=True)
    store.hides.undo(_sessions(store, tenant, request)[0].scope, name)


def restore(store: Store, tenant: str, request: pb.RestoreHidesRequest) -> None:
    if (count := sum(len(each.spans) + 1 for each in request.hides)) > MOST_RESTORED_SPANS:
        raise TooLargeError(f"There are {count:,} hides and spans; the limit is {MOST_RESTORED_SPANS:,}.")
    sessions = _sessions(store, tenant, request)
    keys = {public_id(each.session_id): each.key for each in sessions if not each.erased}
    given = [_read(store, hide, f"hides[{at}]", keys) for at, hide in enumerate(request.hides)]
    store.hides.restore(sessions[0].scope, given)


def hiding(request: Request, given: Sequence[pb.ArrivingSpan], events: int = 1) -> Request:
    """Returns the request, which stores so many events, with the spans that are hidden from the start."""
    hidden = []
    for at, span in enumerate(given):
        if not _ID.fullmatch(span.stand_in_id):
            raise InvalidError(f"hidden[{at}] needs a stand_in_id of 32 hex digits.")
        if not (0 <= span.index < events and 0 <= span.start <= span.end):
            raise InvalidError(f"hidden[{at}] is no stretch of what the call stores.")
        kind = _kind(span.kind, f"hidden[{at}]")
        hidden.append(StandInSpan(span.stand_in_id, kind, span.index, span.start, span.end))
    return replace(request, hidden=tuple(hidden))


def _sessions(store: Store, tenant: str, request: Addressed) -> list[Session]:
    """Returns the sessions that share the hides."""
    if request.user_id and request.session_id:
        raise InvalidError("Give either user_id or session_id, not both. A user's hides span their sessions.")
    if request.session_id:
        return [store.sessions.require(inbound.scope(tenant, request))]
    store.sessions.require_user(tenant, user_id := inbound.notes_of(tenant, request.user_id).user_id)
    return store.sessions.of_user(tenant, user_id, everything=True)


def _written(store: Store, hide: Hide, places: Sequence[Place], names: Mapping[str, str]) -> pb.Hide:
    return pb.Hide(
        id=hide.id,
        kind=hide.kind,
        create_time=utc_time(hide.created),
        undo_time="" if hide.undone is None else utc_time(hide.undone),
        request_session_id=names.get(hide.origin, ""),
        request_message_id=hide.request,
        item_id=hide.item,
        spans=_spans(store, places, names),
    )


def _spans(store: Store, places: Sequence[Place], names: Mapping[str, str]) -> Iterator[pb.HiddenSpan]:
    for key, group in groupby(places, key=lambda place: place.session):
        spans = [place.span for place in group]
        told = store.raw_log.told_at(key, seqs := {span.seq for span in spans})
        ids = store.log.ids(key, seqs)
        for span in (each for each in spans if each.seq in told):
            text = words_of(told[span.seq])[span.start : span.end][:_QUOTED_CHARS]
            yield pb.HiddenSpan(
                session_id=names[key], event_id=ids[span.seq], start=span.start, end=span.end, text=text
            )


def _read(store: Store, hide: pb.Hide, place: str, keys: Mapping[str, str]) -> Restored:
    kind = _kind(hide.kind, place)
    if not _ID.fullmatch(hide.id):
        raise InvalidError(f"{place} needs the id that ListHides gave it.")
    places = tuple(_place(store, span, f"{place}.spans[{at}]", keys) for at, span in enumerate(hide.spans))
    item_id = inbound.identifier(f"{place}.item_id", hide.item_id)
    resolution = Resolution(hide.id, kind, places, item=item_id)
    if hide.request_message_id:
        key = _key(hide.request_session_id, place, keys)
        asked = store.raw_log.message(
            key, inbound.identifier(f"{place}.request_message_id", hide.request_message_id)
        )
        resolution = replace(resolution, id=hide_id(hide.kind, asked.id), origin=key, request=asked.id)
    created = inbound.moment(hide.create_time, f"{place}.create_time").timestamp()
    undone = inbound.moment(hide.undo_time, f"{place}.undo_time").timestamp() if hide.undo_time else None
    if hide.stand_in_id and (hide.stand_in_id == resolution.id or not _ID.fullmatch(hide.stand_in_id)):
        raise InvalidError(f"{place}.stand_in_id must be another hide's id.")
    return Restored(resolution, created, undone, hide.stand_in_id)


def _kind(given: str, place: str) -> HideKind:
    if given not in get_args(HideKind):
        raise InvalidError(f"{place} needs one of the kinds {', '.join(get_args(HideKind))}.")
    return cast(HideKind, given)


def _place(store: Store, span: pb.HiddenSpan, place: str, keys: Mapping[str, str]) -> Place:
    key, event_id = _key(span.session_id, place, keys), inbound.identifier(f"{place}.event_id", span.event_id)
    event = store.raw_log.event(key, event_id)
    if not isinstance(event, Message | Pin | Correction) or not 0 <= span.start <= span.end:
        raise InvalidError(f"{place} is no stretch of a message, a pin or a slot's value.")
    return Place(key, Span(event.seq, span.start, span.end))


def _key(session_id: str, place: str, keys: Mapping[str, str]) -> str:
    if session_id not in keys:
        raise NotFoundError(f"{place} names the session {session_id[:100]!r}, which is not stored here.")
    return keys[session_id]
