"""Completes what schema 0006's server withdrew, before an upgrade or while it still runs beside this one.

That server keeps what it forgot only as flags in the profile. Each such sentence gets a hide of its own, so
that one which it hid by a wrong guess can be undone alone. It knows neither hides nor the newer tables, so it
puts hidden sentences back into the profile, and leaves erased text in episodes, slots and changes.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import cache

import msgspec
from sqlalchemy import Engine, Executable, bindparam, delete, literal, select, union, update

from longtalk_server.domain.events import Erasure
from longtalk_server.domain.hides import Place, Resolution, hide_id
from longtalk_server.domain.spans import NOTES, Span
from longtalk_server.memory.journal.hiding.echoes import by_all_words
from longtalk_server.memory.journal.hiding.past import Past
from longtalk_server.memory.journal.hiding.resolving import with_echoes
from longtalk_server.store.jobs import COMPLETE_ERASURE, enqueue, enqueue_profile
from longtalk_server.store.log import Log
from longtalk_server.store.masks import OF_HIDE
from longtalk_server.store.schema import changes, events, hides, jobs, publications, sessions, user_slots
from longtalk_server.store.schema import hidden_spans as spans
from longtalk_server.store.schema import profile_entries as entries
from longtalk_server.store.sessions import Scope, Session, Sessions, owner_of
from longtalk_server.store.watching.publications import withdraw_changes
from longtalk_server.store.withdrawal.fence import drop_episodes, fenced, sessions_of
from longtalk_server.store.withdrawal.hides import Hides

_IS_OLD_ERASURE = (jobs.c.kind == "purge") & (jobs.c.target < COMPLETE_ERASURE)
_COVERED = (
    select(entries.c.session, entries.c.seq, entries.c.span_start)
    .select_from(spans.join(hides, OF_HIDE))
    .join(entries, (entries.c.session == spans.c.session) & (entries.c.seq == spans.c.seq))
    .where(spans.c.holder == bindparam("owner"), hides.c.undone.is_(None), ~entries.c.hidden)
    .where(entries.c.body.op("LIKE", is_comparison=True)(b"%\xa9hidden_at%"))
)
"""Entries of hidden messages that have that server's field `hidden_at`. Only PostgreSQL is ever shared."""


class _Sign(IntEnum):
    """What that server has left, in the order in which it is adopted."""

    ERASED = 0
    NOTED = 1
    FLAGGED = 2
    COVERED = 3


class _Sentence(msgspec.Struct):
    span: Span
    text: str
    act: str


class _Flagged(msgspec.Struct):
    id: str
    statement: _Sentence


def adopt(engine: Engine, user: Scope | None = None) -> None:
    """Adopts for one user, or for all. It can be repeated, and run by several processes at once."""
    named = {}
    if user:
        named = {"tenant": user.tenant, "user": user.user_id, "owner": owner_of(user.tenant, user.user_id)}
    with engine.connect() as connection:
        found = connection.execute(_signs(of_user=bool(user)), named).all()
    _follow(engine, [(_Sign(sign), key) for sign, key in found])


def adopt_erasures(engine: Engine) -> None:
    """Adopts every user's erasures. Unlike `adopt`, it reads little enough to be called often."""
    with engine.connect() as connection:
        keys = connection.scalars(select(jobs.c.session).where(_IS_OLD_ERASURE)).all()
    _follow(engine, [(_Sign.ERASED, key) for key in keys])


@cache
def _signs(*, of_user: bool) -> Executable:
    """Selects each session that has work, with the sign of it."""
    erased = select(literal(_Sign.ERASED.value), jobs.c.session).where(_IS_OLD_ERASURE)
    flagged = select(literal(_Sign.FLAGGED.value), entries.c.session).where(entries.c.hidden)
    own = select(sessions.c.key)
    if of_user:
        own = own.filter_by(tenant=bindparam("tenant"), user_id=bindparam("user"))
    in_notes = events.c.session.in_(own.filter_by(session_id=NOTES))
    noted = select(literal(_Sign.NOTED.value), events.c.session).where(
        in_notes, events.c.body.contains('{"forgets":')
    )
    if not of_user:
        return union(erased, noted, flagged)
    return union(
        erased.where(jobs.c.session.in_(own)),
        noted,
        flagged.where(entries.c.owner == bindparam("owner")),
        select(literal(_Sign.COVERED.value), _COVERED.subquery().c.session),
    )


def _follow(engine: Engine, signs: list[tuple[_Sign, str]]) -> None:
    steps: dict[_Sign, Callable[[Engine, Session], None]] = {
        _Sign.ERASED: _erase_rest,
        _Sign.NOTED: _heed_notes,
        _Sign.FLAGGED: _hide_flagged,
        _Sign.COVERED: _drop_covered,
    }
    for sign, key in sorted(signs):
        steps[sign](engine, Sessions(engine).by_key(key))


def _erase_rest(engine: Engine, session: Session) -> None:
    key = session.key
    with fenced(engine, session.scope) as fence:
        connection = fence.connection
        connection.execute(update(jobs).filter_by(session=key, kind="purge").values(target=COMPLETE_ERASURE))
        drop_episodes(connection, key, 0)
        if fence.sessions[key].erased:
            for table in changes, publications, user_slots, spans:
                connection.execute(delete(table).filter_by(session=key))
        else:
            receipts = connection.scalars(select(events.c.body).filter_by(session=key, kind="erasure"))
            seqs = {msgspec.json.decode(body, type=Erasure).message for body in receipts.all()}
            connection.execute(delete(spans).filter_by(session=key).where(spans.c.seq.in_(seqs)))
            withdraw_changes(connection, session, seqs)
            if session.user_id:
                enqueue(connection, key, "journal", 0, after_s=0)


def _heed_notes(engine: Engine, notes: Session) -> None:
    """Its Forget only left a note, for a job that this server may have taken. This sets the flags instead."""
    items = {
        hide_id("item", item): (item, note.when.timestamp())
        for note in Log(engine, raw=True).messages(notes.key)
        if (item := note.metadata.get("forgets"))
    }
    for hide in Hides(engine).of(notes.holder, list(items)):
        del items[hide.id]
    own = select(sessions.c.key).where(sessions_of(notes.scope))
    for item, asked_s in items.values():
        message_id, _, start = item.partition(":")
        thread = (
            select(entries.c.thread)
            .join(events, (events.c.session == entries.c.session) & (events.c.seq == entries.c.seq))
            .where(events.c.session.in_(own), events.c.id == message_id, entries.c.span_start == int(start))
        )
        with engine.begin() as connection:
            threads = connection.scalars(thread).all()
            flag = update(entries).where(entries.c.owner == notes.owner, entries.c.thread.in_(threads))
            flag = flag.where(entries.c.said <= asked_s)
            keys = connection.scalars(flag.values(hidden=True).returning(entries.c.session)).all()
        for key in set(keys):
            _hide_flagged(engine, Sessions(engine).by_key(key))


def _hide_flagged(engine: Engine, session: Session) -> None:
    key, stored, log = session.key, Hides(engine), Log(engine, raw=True)
    with engine.connect() as connection:
        bodies = connection.scalars(select(entries.c.body).filter_by(session=key, hidden=True)).all()
    for body in bodies:
        entry = msgspec.msgpack.decode(body, type=_Flagged)
        said, message_id = entry.statement, entry.id.partition(":")[0]
        if said.text:  # A call of Forget left an empty note.
            reach = Sessions(engine).of_user(session.tenant, session.user_id, everything=True)
            past = Past([each.key for each in reach], log.told, log.told_at, lambda _: (), by_all_words)
            places = tuple(sorted(with_echoes([Place(key, said.span)], past, said.text)))
            # Under its request's id, the hide keeps a later reader from resolving that request again.
            asked = Resolution(hide_id("forget", message_id), "forget", places, key, message_id)
            told = Resolution(hide_id("item", entry.id), "forget", places, item=entry.id)
            is_first_request = said.act == "forget" and not stored.of(session.holder, [asked.id])
            stored.add(session.scope, asked if is_first_request else told)
        with engine.begin() as connection:
            place = {"session": key, "seq": said.span.seq, "span_start": said.span.start}
            connection.execute(delete(entries).filter_by(**place, hidden=True))


def _drop_covered(engine: Engine, session: Session) -> None:
    """A job brings back what the hides leave of those messages."""
    with fenced(engine, session.scope) as fence:
        covered = _COVERED.where(entries.c.session == session.key)
        for place in fence.connection.execute(covered, {"owner": session.owner}).all():
            fence.connection.execute(delete(entries).filter_by(**place._mapping))
        fence.drop_prompts(fence.borrowers([session.key]))
        enqueue_profile(fence.connection, session)
