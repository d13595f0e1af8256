"""Hides an import's text in the transaction that stores it.

A hide is restored only after its request and all that is older. Until then a *stand-in* covers its spans.
That is an ordinary hide, but no copy inherits it, since an older message may have the same words.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, exists

from longtalk_server.domain.hides import HideKind, Place
from longtalk_server.store.database import upsert
from longtalk_server.store.masks import OF_HIDE
from longtalk_server.store.schema import hidden_spans as spans
from longtalk_server.store.schema import hides
from longtalk_server.store.sessions import Session


class StandInSpan(NamedTuple):
    hide: str
    kind: HideKind
    at: int
    """The event's place among those that the request stores."""
    start: int
    end: int


def add_stand_ins(connection: Connection, session: Session, given: Sequence[StandInSpan]) -> None:
    """`session` is as it was before the request."""
    if not given:
        return
    hide = upsert(connection, hides).values(
        holder=session.holder, origin="", request="", item="", epoch=session.epoch, created=time.time()
    )
    kinds = {each.hide: each.kind for each in given}
    connection.execute(hide.on_conflict_do_nothing(), [{"id": name, "kind": kinds[name]} for name in kinds])
    span = upsert(connection, spans).values(
        session=session.key, holder=session.holder, digest="", is_indexed=True, is_deferred=False
    )
    rows = [
        {"hide": name, "seq": session.version + at, "span_start": start, "span_end": end}
        for name, _, at, start, end in given
    ]
    connection.execute(span.on_conflict_do_nothing(), rows)


def relieve(connection: Connection, holder: str, stand_in: str, places: Sequence[Place]) -> None:
    """Takes from a stand-in the spans that its hide now has, and deletes it with the last."""
    if rows := [{"key": key, "at": span.seq, "start": span.start, "end": span.end} for key, span in places]:
        own = delete(spans).filter_by(
            hide=stand_in,
            session=bindparam("key"),
            seq=bindparam("at"),
            span_start=bindparam("start"),
            span_end=bindparam("end"),
        )
        connection.execute(own, rows)
    connection.execute(delete(hides).filter_by(holder=holder, id=stand_in).where(~exists().where(OF_HIDE)))
