"""The spans that hides cover, as every masked read needs them, and as copies of a message inherit them."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime

from sqlalchemy import ColumnElement, Connection, Row, Select, bindparam, exists, select

from longtalk_server.domain.events import Draft, Told, body
from longtalk_server.domain.hides import Mask
from longtalk_server.domain.spans import Span
from longtalk_server.store.database import in_batches, upsert
from longtalk_server.store.schema import hidden_spans as spans
from longtalk_server.store.schema import hides
from longtalk_server.text.terms import is_small_talk

Masks = Mapping[int, Sequence[Mask]]
"""A session's masks, by the seq of their event."""

OF_HIDE = (hides.c.holder == spans.c.holder) & (hides.c.id == spans.c.hide)
HAS_MASKS = exists().where(spans.c.session == bindparam("key")).label("has_masks")
"""A column for a session's reads. Most sessions have no masks, and then need no second statement."""
_COLUMNS = spans.c.session, spans.c.seq, spans.c.span_start, spans.c.span_end, hides.c.kind, hides.c.undone
_ALL: Select[tuple[object, ...]] = select(*_COLUMNS, spans.c.is_deferred).select_from(
    spans.join(hides, OF_HIDE)
)
_BETWEEN = _ALL.where(
    spans.c.session == bindparam("key"), spans.c.seq.between(bindparam("first"), bindparam("last"))
)
_ANY = select(spans.c.hide).filter_by(holder=bindparam("holder")).limit(1)
_BY_DIGEST = (
    select(
        spans.c.digest,
        spans.c.span_start,
        spans.c.span_end,
        spans.c.hide,
        hides.c.kind,
        hides.c.created,
        hides.c.undone,
    )
    .select_from(spans.join(hides, OF_HIDE))
    .where(spans.c.holder == bindparam("holder"), spans.c.digest.in_(bindparam("digests")))
    .distinct()
)


def masks_of(connection: Connection, key: str, seqs: Collection[int]) -> Masks:
    if not seqs:
        return {}
    return _grouped(connection.execute(_BETWEEN, {"key": key, "first": min(seqs), "last": max(seqs)}))[key]


def masks_where(connection: Connection, wanted: ColumnElement[bool]) -> Mapping[str, Masks]:
    """Returns the masks of several sessions, by their keys."""
    return _grouped(connection.execute(_ALL.where(wanted)))


def add_spans(
    connection: Connection, holder: str, key: str, covered: Iterable[tuple[str, Told, Span]]
) -> None:
    """Stores each hide's span of an event of that session."""
    rows = [
        {
            "hide": hide,
            "seq": span.seq,
            "span_start": span.start,
            "span_end": span.end,
            "digest": _digest(event),
        }
        for hide, event, span in covered
    ]
    if rows:
        new = upsert(connection, spans).values(session=key, holder=holder, is_indexed=True, is_deferred=False)
        connection.execute(new.on_conflict_do_nothing(), rows)


def inherited(
    connection: Connection, holder: str, history: Sequence[Draft]
) -> list[tuple[int, Row[tuple[object, ...]]]]:
    """Returns the spans of hidden messages that the history holds copies of, each with its copy's place.

    A client sends copies when it repeats a history. What the user tells again is no copy: that is a message
    which claims a later time than the hide, or else one from the history's last exchange. Undone hides
    count too, since they show that a copy of their request is settled.
    """
    last = max((at for at, each in enumerate(history) if each.role == "user"), default=0)
    earlier = [at for at, each in enumerate(history) if each.time or at < last]
    if not earlier or not connection.scalar(_ANY, {"holder": holder}):
        return []
    places = defaultdict[str, list[int]](list)
    for at in earlier:
        places[_digest(history[at])].append(at)
    found = (
        (at, row)
        for digests in in_batches(places.keys() - {""})
        for row in connection.execute(_BY_DIGEST, {"holder": holder, "digests": digests})
        for at in places[row.digest]
    )
    return [(at, row) for at, row in found if _is_before(history[at].time, row.created)]


def _is_before(claimed: datetime | None, hidden_s: float) -> bool:
    return claimed is None or claimed.timestamp() <= hidden_s


def _digest(event: Told | Draft) -> str:
    """Small talk has none, since anybody's "thanks" would pass for its copy."""
    if not isinstance(event, Draft) or is_small_talk(text := body(event).rstrip()):
        return ""
    return hashlib.blake2b(
        f"{event.role}\0{event.name}\0{text}".encode(errors="replace"), digest_size=16
    ).hexdigest()


def _grouped(rows: Iterable[Row[tuple[object, ...]]]) -> Mapping[str, Masks]:
    found = defaultdict[str, dict[int, list[Mask]]](dict)
    for row in rows:
        mask = Mask(Span(row.seq, row.span_start, row.span_end), row.kind, row.undone is not None)
        is_waiting = row.is_deferred and not mask.is_undone
        found[row.session].setdefault(row.seq, []).append(Mask.deferred(mask.span) if is_waiting else mask)
    return found
