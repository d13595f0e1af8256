"""The slots whose scope is the user: what each of their sessions holds, for the others to read."""

import hashlib
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import get_args

from sqlalchemy import CompoundSelect, Connection, Engine, bindparam, delete, insert, select, union_all

from longtalk_server.memory.facts.ledger import Fact, Source, carried_from
from longtalk_server.memory.views.changes import SlotChange
from longtalk_server.store.database import pack, unpack
from longtalk_server.store.schema import sessions, user_slots
from longtalk_server.store.sessions import MAY_LEND, Session


class UserSlots:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def carried_into(self, session: Session, keys: Sequence[str]) -> list[Fact]:
        """Returns each source's newest value for those keys, from the user's other sessions."""
        if not (keys and session.user_id) or session.private:
            return []
        with self._engine.connect() as connection:
            rows = connection.execute(_newest(tuple(keys)), {"owner": session.owner, "own": session.key})
            found = [(name, unpack(body, SlotChange).current) for name, body in rows]
        return [carried_from(name, fact) for name, fact in found if fact]


def share_slots(connection: Connection, session: Session, slots: Sequence[SlotChange]) -> None:
    """Replaces what a locked session shares."""
    if not session.user_id:
        return
    connection.execute(delete(user_slots).filter_by(session=session.key))
    facts = ((slot.current, pack(slot)) for slot in slots if slot.current)
    rows = [
        {"name": _name(fact.key, fact.source), "said": fact.when.timestamp(), "body": body}
        for fact, body in facts
    ]
    if rows:
        connection.execute(insert(user_slots).values(session=session.key, owner=session.owner), rows)


def withdraw_slots(connection: Connection, key: str, seqs: Collection[int]) -> None:
    """Deletes what rests on those events of a locked session."""
    rows = connection.execute(select(user_slots.c.name, user_slots.c.body).filter_by(session=key)).all()
    hit = [name for name, body in rows if any(seq in seqs for seq in unpack(body, SlotChange).rests_on)]
    if hit:
        connection.execute(delete(user_slots).filter_by(session=key).where(user_slots.c.name.in_(hit)))


def _name(key: str, source: Source) -> str:
    return hashlib.sha256(f"{source} {key}".encode()).hexdigest()[:32]


@lru_cache(maxsize=64)
def _newest(keys: tuple[str, ...]) -> CompoundSelect[str, bytes]:
    shared = (
        select(sessions.c.session_id, user_slots.c.body)
        .join_from(user_slots, sessions, sessions.c.key == user_slots.c.session)
        .where(user_slots.c.owner == bindparam("owner"), user_slots.c.session != bindparam("own"))
        .where(MAY_LEND)
        .order_by(user_slots.c.said.desc())
        .limit(1)
    )
    names = (_name(key, source) for key in keys for source in get_args(Source))
    return union_all(*(select(shared.where(user_slots.c.name == name).subquery()) for name in names))
