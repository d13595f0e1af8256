"""A user's log of hides. Each is stored once, as exact spans, and can be listed, undone and restored."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from operator import itemgetter
from typing import cast
from uuid import uuid4

from msgspec import msgpack
from sqlalchemy import Engine, bindparam, delete, exists, func, insert, select, update

from longtalk_server.domain.events import Correction, Draft, Message, Pin, ends_task, is_step, words_of
from longtalk_server.domain.hides import HideKind, Mask, Place, Resolution, by_event, masked
from longtalk_server.domain.spans import Span
from longtalk_server.errors import NotFoundError
from longtalk_server.memory.journal.profile import Entry
from longtalk_server.store import jobs
from longtalk_server.store.database import in_batches
from longtalk_server.store.log import events_at
from longtalk_server.store.masks import OF_HIDE, add_spans, inherited, masks_of
from longtalk_server.store.schema import events, hides
from longtalk_server.store.schema import hidden_spans as spans
from longtalk_server.store.schema import profile_entries as entries
from longtalk_server.store.sessions import Scope, Session, lock
from longtalk_server.store.watching.feed import Change, HideChange
from longtalk_server.store.watching.publications import enqueue_publish, withdraw_changes
from longtalk_server.store.withdrawal.carrying import carry
from longtalk_server.store.withdrawal.fence import Fence, drop_episodes, fenced
from longtalk_server.store.withdrawal.stand_ins import relieve

MOST_CARRIED = 500
"""Of the messages that a session gained while a request was being resolved, so many are searched."""

_IS_DEFERRED = (
    (spans.c.session == bindparam("key")) & (spans.c.seq < bindparam("reply")) & spans.c.is_deferred
)
_DEFERRED_HIDES = select(spans.c.hide).where(_IS_DEFERRED).distinct()
_UNINDEXED = (
    select(spans.c.seq)
    .filter_by(session=bindparam("key"), is_indexed=False)
    .where(spans.c.seq <= bindparam("last"))
    .where(
        exists().where(
            events.c.session == spans.c.session, events.c.seq == spans.c.seq, events.c.kind == "message"
        )
    )
    .distinct()
    .limit(bindparam("most"))
)


@dataclass(frozen=True, slots=True)
class Hide:
    """A row of `hides`."""

    holder: str
    id: str
    kind: HideKind
    origin: str
    request: str
    item: str
    epoch: int
    created: float
    undone: float | None


@dataclass(frozen=True, slots=True)
class Restored:
    resolution: Resolution
    created: float
    undone: float | None
    stand_in: str = ""


class Hides:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def add(self, scope: Scope, resolution: Resolution, searched: Iterable[Session] = ()) -> None:
        """Stores the hide and puts it to work, unless it is there already.

        `searched` are the sessions as they were when the search for echoes began. What they have gained
        since is searched here.
        """
        with fenced(self._engine, scope) as fence:
            holder = _holder(fence)
            if fence.connection.scalar(select(hides.c.id).filter_by(holder=holder, id=resolution.id)):
                fence.connection.rollback()
                return
            _insert(fence, resolution, time.time(), None)
            _store_spans(fence, resolution)
            for seen in searched if resolution.kind == "forget" else ():
                if (now := fence.sessions[seen.key]).version != seen.version:
                    newer = events_at(
                        fence.connection, now.key, range(seen.version, now.version)[-MOST_CARRIED:]
                    )
                    carry(fence.connection, now, resolution.id, [m for m in newer if isinstance(m, Message)])
            _put_to_work(fence, resolution)

    def note(self, session: Session, resolution: Resolution) -> None:
        """Stores a hide, or more of one, on messages that are only now being read. That needs no fence."""
        with self._engine.begin() as connection:
            now = lock(connection, session.key, epoch=session.epoch)
            fence = Fence(connection, now.epoch, {now.key: now})
            if not connection.scalar(select(hides.c.id).filter_by(holder=now.holder, id=resolution.id)):
                _insert(fence, resolution, time.time(), None)
            _store_spans(fence, resolution)
            withdraw_changes(connection, now, {place.span.seq for place in resolution.places})
            fence.announce()

    def end_task(self, session: Session, reply: int) -> None:
        """Puts to work the spans that waited for the task which that reply has ended."""
        given = {"key": session.key, "reply": reply}
        with self._engine.connect() as connection:
            names = connection.scalars(_DEFERRED_HIDES, given).all()
        if names:
            with fenced(self._engine, session.scope) as fence:
                fence.connection.execute(update(spans).where(_IS_DEFERRED).values(is_deferred=False), given)
                for name in names:
                    _invalidate(fence, name, "forget")

    def undo(self, scope: Scope, hide_id: str) -> None:
        with fenced(self._engine, scope) as fence:
            named = {"holder": _holder(fence), "id": hide_id}
            if (row := fence.connection.execute(select(hides).filter_by(**named)).first()) is None:
                raise NotFoundError(f"There is no hide {hide_id!r}.")
            if row.undone is None:
                fence.connection.execute(update(hides).filter_by(**named).values(undone=time.time()))
                _invalidate(fence, hide_id, row.kind)
                _tell(fence, HideChange(hide_id, row.kind, is_undone=True))
            else:
                fence.connection.rollback()

    def restore(self, scope: Scope, given: Sequence[Restored]) -> None:
        """Stores all of the hides or none. One that was resolved here from the same request gives way."""
        with fenced(self._engine, scope) as fence:
            connection, holder = fence.connection, _holder(fence)
            for each in given:
                named = {"holder": holder, "id": each.resolution.id}
                known = connection.execute(select(hides).filter_by(**named)).first()
                if known and known.created != each.created:
                    _invalidate(fence, known.id, known.kind)
                    # Spans of no hide mask nothing. They stay until their messages are indexed again.
                    orphaned = update(spans).filter_by(holder=holder, hide=known.id)
                    connection.execute(orphaned.values(hide=uuid4().hex, digest=""))
                    connection.execute(delete(hides).filter_by(**named))
                if not known or known.created != each.created:
                    _insert(fence, each.resolution, each.created, each.undone)
                _store_spans(fence, each.resolution)
                _put_to_work(fence, each.resolution)
                if each.stand_in:
                    relieve(connection, holder, each.stand_in, each.resolution.places)

    def of(self, holder: str, ids: Collection[str] | None = None) -> list[Hide]:
        """Returns the hides, or those of them that have these ids, oldest first."""
        query = select(hides).filter_by(holder=holder).order_by(hides.c.created, hides.c.id)
        with self._engine.connect() as connection:
            return [
                Hide(*row)
                for row in connection.execute(query if ids is None else query.where(hides.c.id.in_(ids)))
            ]

    def asked_by(self, holder: str, message_id: str) -> list[str]:
        """Returns the ids of the message's hides that hid anything."""
        query = select(hides.c.id).filter_by(holder=holder, request=message_id).where(exists().where(OF_HIDE))
        with self._engine.connect() as connection:
            return list(connection.scalars(query.order_by(hides.c.id)))

    def masks(self, key: str, seq: int) -> Sequence[Mask]:
        with self._engine.connect() as connection:
            return masks_of(connection, key, [seq]).get(seq, ())

    def is_off_record(self, key: str, message: Message) -> bool:
        """Whether other sessions get nothing of a message that its own may use."""
        masks = self.masks(key, message.seq)
        return message.hidden != "whole" and masked(message, masks, outside=True).hidden == "whole"

    def places(self, hide: Hide, *, skipping: int = 0, most: int | None = None) -> list[Place]:
        order = spans.c.session, spans.c.seq, spans.c.span_start, spans.c.span_end
        query = select(*order).filter_by(holder=hide.holder, hide=hide.id).order_by(*order)
        with self._engine.connect() as connection:
            rows = connection.execute(query.offset(skipping).limit(most))
            return [Place(key, Span(*span)) for key, *span in rows]

    def masks_for_copies(self, holder: str, history: Sequence[Draft]) -> Mapping[int, list[Mask]]:
        """Returns masks for a history that is not stored, by each message's place in it."""
        found = defaultdict[int, list[Mask]](list)
        with self._engine.connect() as connection:
            for at, row in inherited(connection, holder, history):
                found[at].append(
                    Mask(Span(at, row.span_start, row.span_end), row.kind, row.undone is not None)
                )
        return found

    def unindexed(self, session: Session, most: int) -> list[int]:
        """Returns the messages whose masks changed after they were indexed."""
        with self._engine.connect() as connection:
            return list(
                connection.scalars(_UNINDEXED, {"key": session.key, "last": session.indexed, "most": most})
            )

    def note_indexed(self, session: Session, seqs: Collection[int]) -> None:
        with self._engine.begin() as connection:
            lock(connection, session.key, epoch=session.epoch)
            own = spans.c.session == session.key, spans.c.seq.in_(seqs)
            connection.execute(update(spans).where(*own).values(is_indexed=True))
            connection.execute(delete(spans).where(*own, ~exists().where(OF_HIDE)))


def _holder(fence: Fence) -> str:
    if not fence.sessions:
        raise NotFoundError("There is no such user or session.")
    return next(iter(fence.sessions.values())).holder


def _insert(fence: Fence, given: Resolution, created: float, undone: float | None) -> None:
    row = Hide(
        _holder(fence),
        given.id,
        given.kind,
        given.origin,
        given.request,
        given.item,
        fence.epoch,
        created,
        undone,
    )
    fence.connection.execute(insert(hides), asdict(row))
    _tell(fence, HideChange(given.id, given.kind, is_undone=undone is not None))


def _tell(fence: Fence, hide: HideChange) -> None:
    session = next(iter(fence.sessions.values()))
    fence.changes.append(Change(session.user_id, "" if session.user_id else session.session_id, hide=hide))


def _store_spans(fence: Fence, resolution: Resolution) -> None:
    """An event that was erased meanwhile gets none."""
    for key, own in by_event(resolution.places).items():
        for batch in in_batches(own):
            told = (
                e
                for e in events_at(fence.connection, key, batch)
                if isinstance(e, Message | Pin | Correction)
            )
            covered = (
                (resolution.id, each, span) for each in told if words_of(each) for span in own[each.seq]
            )
            add_spans(fence.connection, _holder(fence), key, covered)


def _put_to_work(fence: Fence, resolution: Resolution) -> None:
    for key in {place.session for place in resolution.places} if resolution.kind == "forget" else ():
        own = update(spans).filter_by(session=key, hide=resolution.id)
        for steps in in_batches(_open_steps(fence, fence.sessions[key])):
            fence.connection.execute(own.where(spans.c.seq.in_(steps)).values(is_deferred=True))
    _withdraw_entries(fence, resolution.places)
    covered = select(spans.c.session, spans.c.seq).filter_by(holder=_holder(fence), hide=resolution.id)
    for key, rows in groupby(
        fence.connection.execute(covered.order_by(spans.c.session)).all(), itemgetter(0)
    ):
        withdraw_changes(fence.connection, fence.sessions[key], {row.seq for row in rows})
    _invalidate(fence, resolution.id, resolution.kind)


def _open_steps(fence: Fence, session: Session) -> Iterator[int]:
    """Yields the calls and results since the session's last finished reply."""
    seq = session.head
    while seq is not None:
        (message,) = cast(list[Message], events_at(fence.connection, session.key, [seq]))
        if ends_task(message):
            return
        if is_step(message):
            yield seq
        seq = message.parent


def _withdraw_entries(fence: Fence, places: Iterable[Place]) -> None:
    """Takes the sentences that the spans touch out of the profile. A job brings back what is left of them."""
    covered = by_event(places)
    held = select(entries.c.session, entries.c.body).filter_by(owner=_holder(fence))
    for key, body in fence.connection.execute(held).all() if covered else ():
        own = msgpack.decode(body, type=Entry).statement.span
        if any(own.overlaps(span) or own.covers(span) for span in covered[key].get(own.seq, ())):
            fence.connection.execute(
                delete(entries).filter_by(session=key, seq=own.seq, span_start=own.start)
            )


def _invalidate(fence: Fence, hide_id: str, kind: HideKind) -> None:
    """Drops what was derived from the hide's messages as they were masked until now, and queues it anew."""
    connection, own = fence.connection, {"holder": _holder(fence), "hide": hide_id}
    if kind == "forget":
        connection.execute(update(spans).filter_by(**own).values(is_indexed=False))
    query = select(spans.c.session, func.min(spans.c.seq)).filter_by(**own).group_by(spans.c.session)
    firsts = {key: first for key, first in connection.execute(query.order_by(spans.c.session))}  # noqa: C416
    fence.drop_prompts({*firsts, *fence.borrowers(firsts)})
    for key, first in firsts.items():
        if kind == "forget":
            fence.drop_derived(key, first)
        drop_episodes(connection, key, first)
        jobs.enqueue(connection, key, "index", first, after_s=0)
        jobs.enqueue_profile(connection, fence.sessions[key])
        enqueue_publish(connection, fence.sessions[key])
