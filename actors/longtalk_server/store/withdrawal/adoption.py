"""Turns what schema 0006's server forgot, which it kept only as flags in the profile, into stored hides.

Each sentence gets a hide of its own, so that one which that server hid by a wrong guess can be undone alone.
"""

import msgspec
from sqlalchemy import Engine, delete, select, true

from longtalk_server.domain.hides import Place, Resolution, hide_id
from longtalk_server.domain.spans import Span
from longtalk_server.memory.journal.hiding.echoes import by_all_words
from longtalk_server.memory.journal.hiding.past import Past
from longtalk_server.memory.journal.hiding.resolving import with_echoes
from longtalk_server.store.log import Log
from longtalk_server.store.schema import profile_entries as entries
from longtalk_server.store.sessions import Sessions
from longtalk_server.store.withdrawal.hides import Hides


class _Sentence(msgspec.Struct):
    span: Span
    text: str
    act: str


class _Flagged(msgspec.Struct):
    id: str
    statement: _Sentence


def adopt(engine: Engine, owner: str | None = None) -> None:
    """Adopts one user's flags, or all. It can be repeated, and run by several processes at once."""
    flagged = select(entries.c.session, entries.c.body).where(entries.c.hidden)
    with engine.connect() as connection:
        rows = connection.execute(flagged.where(true() if owner is None else entries.c.owner == owner)).all()
    sessions, hides, log = Sessions(engine), Hides(engine), Log(engine, raw=True)
    for key, body in rows:
        session, entry = sessions.by_key(key), msgspec.msgpack.decode(body, type=_Flagged)
        said, message_id = entry.statement, entry.id.partition(":")[0]
        if said.text:  # A call of Forget left an empty note.
            reach = sessions.of_user(session.tenant, session.user_id, everything=True)
            past = Past([each.key for each in reach], log.told, log.told_at, lambda _: (), by_all_words)
            places = tuple(sorted(with_echoes([Place(key, said.span)], past, said.text)))
            # Under its request's id, the hide keeps a later reader from resolving that request again.
            asked = Resolution(hide_id("forget", message_id), "forget", places, key, message_id)
            told = Resolution(hide_id("item", entry.id), "forget", places, item=entry.id)
            is_first_request = said.act == "forget" and not hides.of(session.holder, [asked.id])
            hides.add(session.scope, asked if is_first_request else told)
        with engine.begin() as connection:
            place = {"session": key, "seq": said.span.seq, "span_start": said.span.start}
            connection.execute(delete(entries).filter_by(**place, hidden=True))
