"""`Watch`: follows a tenant's changes in the store, so that any gateway can go on from any cursor."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.domain.spans import NOTES
from longtalk_server.errors import ExpiredError, InvalidError
from longtalk_server.gateway.rpc import outbound
from longtalk_server.gateway.rpc.inspection import Citer
from longtalk_server.store import Store
from longtalk_server.store.watching.feed import FeedBounds, StoredChange

POLL_S = 0.2
PROGRESS_S = 10.0
LIFE_S = 600.0
"""Serve's proxy loses some cancels, and such a stream would hold its place under the limit for good."""
_PAGE_CHANGES = 200
_CURSOR = re.compile(r"([0-9a-f]{12})-(\d{1,18})", re.ASCII)


async def watch(
    store: Store, tenant: str, request: pb.WatchRequest, check: Callable[[], Awaitable[None]]
) -> AsyncIterator[pb.WatchResponse]:
    """`check` raises if the stream may not go on."""
    bounds = await asyncio.to_thread(store.changes.bounds, tenant)
    after, progress_at, end_at = _start(request, bounds), 0.0, time.monotonic() + LIFE_S
    while True:
        await check()
        if time.monotonic() >= progress_at:
            yield pb.WatchResponse(progress=pb.Progress(cursor=_cursor(bounds, after)))
            progress_at = time.monotonic() + PROGRESS_S
        if after >= bounds.newest:
            await asyncio.sleep(POLL_S)
        page, after, bounds = await asyncio.to_thread(_page, store, tenant, after)
        for change in page:
            yield pb.WatchResponse(change=change)
        if time.monotonic() >= end_at:
            return


def _start(request: pb.WatchRequest, bounds: FeedBounds) -> int:
    if request.cursor and request.from_now:
        raise InvalidError("Give either cursor or from_now, not both.")
    if not request.cursor:
        return bounds.newest if request.from_now else bounds.expired
    if not (cursor := _CURSOR.fullmatch(request.cursor)):
        raise InvalidError("The cursor is malformed. Give one exactly as Watch sent it.")
    if cursor[1] != bounds.id:
        raise InvalidError("The cursor belongs to another tenant, or to another store.")
    _check_kept(int(cursor[2]), bounds)
    return int(cursor[2])


def _check_kept(after: int, bounds: FeedBounds) -> None:
    remedy = "Watch with from_now, and then read each session's memory again."
    if after < bounds.expired:
        raise ExpiredError(f"The cursor has expired: changes after it were older than watch_days. {remedy}")
    if after > bounds.newest:
        raise ExpiredError(f"The cursor is ahead of the store, which may have been restored. {remedy}")


def _page(store: Store, tenant: str, after: int) -> tuple[list[pb.Change], int, FeedBounds]:
    """Returns the next changes, and the number up to which that is all. It blocks."""
    bounds = store.changes.bounds(tenant)
    through, found = min(bounds.newest, after + _PAGE_CHANGES), list[StoredChange]()
    if through > after:
        found = store.changes.between(tenant, after, through)
        bounds = store.changes.bounds(tenant)  # Some may have expired while they were read.
    _check_kept(after, bounds)
    cited = defaultdict[str, set[int]](set)
    for each in found:
        cited[each.key].update(each.change.slot.rests_on if each.change.slot else ())
    citers = {key: Citer(store, key, seqs) for key, seqs in cited.items()}
    return [_written(each, bounds, citers[each.key]) for each in found], through, bounds


def _cursor(bounds: FeedBounds, number: int) -> str:
    return f"{bounds.id}-{number}"


def _written(stored: StoredChange, bounds: FeedBounds, cite: Citer) -> pb.Change:
    change = stored.change
    written = pb.Change(
        cursor=_cursor(bounds, stored.number),
        time=outbound.utc_time(stored.created),
        user_id=change.user_id,
        session_id=outbound.public_id(change.session_id),
    )
    if slot := change.slot:
        (written.slot if slot.kind == "slot" else written.constraint).CopyFrom(
            pb.SlotChange(
                id=slot.id,
                entity=slot.entity,
                attribute=slot.attribute,
                current=cite.fact(slot.current) if slot.current else None,
                requested=cite.fact(slot.requested) if slot.requested else None,
            )
        )
    elif hide := change.hide:
        written.hide.CopyFrom(pb.HideChange(hide_id=hide.id, kind=hide.kind, undone=hide.is_undone))
    elif erasure := change.erasure:
        written.erasure.CopyFrom(
            pb.ErasureChange(
                target=pb.EraseTarget.Value(f"ERASE_TARGET_{erasure.target.upper()}"),
                message_id=erasure.event_id,
                notes=change.session_id == NOTES,
            )
        )
    return written
