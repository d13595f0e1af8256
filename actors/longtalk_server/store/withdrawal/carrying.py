"""Carries hides over to the replies that were being written while those hides were made."""

from collections.abc import Sequence
from functools import partial

from sqlalchemy import Connection, bindparam, select

from longtalk_server.domain.events import Message
from longtalk_server.domain.hides import Place
from longtalk_server.domain.spans import Span
from longtalk_server.memory.hiding.echoes import carried
from longtalk_server.store.log import events_at
from longtalk_server.store.masks import add_spans
from longtalk_server.store.schema import hidden_spans as spans
from longtalk_server.store.schema import hides
from longtalk_server.store.sessions import Session

MOST_SPANS = 500
"""A hide of everything may have many more. A reply is compared with so many of the newest."""

_NEWER = select(hides.c.id).where(
    hides.c.holder == bindparam("holder"),
    hides.c.kind == "forget",
    hides.c.undone.is_(None),
    (hides.c.epoch > bindparam("epoch")) | (hides.c.request == bindparam("asked")),
)


def carry_to_reply(connection: Connection, session: Session, reply: Message, epoch: int, asked: str) -> None:
    """Masks what the reply repeats of the hides made since `epoch`, or by the message that it answers."""
    given = {"holder": session.holder, "epoch": epoch, "asked": asked}
    for hide in connection.scalars(_NEWER, given).all():
        carry(connection, session, hide, [reply])


def carry(connection: Connection, session: Session, hide: str, replies: Sequence[Message]) -> None:
    covered = select(spans.c.session, spans.c.seq, spans.c.span_start, spans.c.span_end)
    covered = covered.filter_by(holder=session.holder, hide=hide).order_by(spans.c.seq.desc())
    places = [Place(key, Span(*span)) for key, *span in connection.execute(covered.limit(MOST_SPANS))]
    found = (
        (hide, reply, span)
        for reply in replies
        if reply.role == "assistant"
        for span in carried(places, partial(events_at, connection), session.key, reply)
    )
    add_spans(connection, session.holder, session.key, found)
