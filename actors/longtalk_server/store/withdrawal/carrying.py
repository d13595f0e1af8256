"""Carries hides over to the replies that were being written while those hides were made."""

from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import cast

from sqlalchemy import Connection, bindparam, select

from longtalk_server.domain.events import Message
from longtalk_server.domain.hides import Place
from longtalk_server.domain.spans import Span
from longtalk_server.memory.journal.hiding.echoes import carried
from longtalk_server.store.log import events_at
from longtalk_server.store.masks import add_spans
from longtalk_server.store.schema import hidden_spans as spans
from longtalk_server.store.schema import hides
from longtalk_server.store.sessions import Session

MOST_SPANS = 500
"""A hide of everything may have many more. A reply is compared with so many of the newest."""

_MOST_STEPS = 200

_BEARING = select(hides.c.id, hides.c.epoch, hides.c.request).where(
    hides.c.holder == bindparam("holder"),
    hides.c.kind == "forget",
    hides.c.undone.is_(None),
    (hides.c.epoch > bindparam("epoch")) | (hides.c.origin == bindparam("key")),
)


def carry_to_replies(connection: Connection, session: Session, stored: Sequence[Message], epoch: int) -> None:
    """Masks what new replies repeat of the hides made since `epoch`, or by the message that they answer."""
    replies = list(takewhile(lambda each: each.role != "user", stored))
    given = {"holder": session.holder, "epoch": epoch, "key": session.key}
    bearing = connection.execute(_BEARING, given).all() if replies else []
    asked = _opener(connection, session, replies[0]) if bearing else None
    for hide in bearing:
        if hide.epoch > epoch or (asked and asked.id == hide.request):
            carry(connection, session, hide.id, replies)


def carry(connection: Connection, session: Session, hide: str, replies: Sequence[Message]) -> None:
    covered = select(spans.c.session, spans.c.seq, spans.c.span_start, spans.c.span_end)
    covered = covered.filter_by(holder=session.holder, hide=hide).order_by(spans.c.seq.desc())
    places = [Place(key, Span(*span)) for key, *span in connection.execute(covered.limit(MOST_SPANS))]
    asked = _opener(connection, session, replies[0]) if replies else None
    found = (
        (hide, reply, span)
        for reply in replies
        if reply.role == "assistant"
        for span in carried(places, partial(events_at, connection), session.key, asked, reply)
    )
    add_spans(connection, session.holder, session.key, found)


def _opener(connection: Connection, session: Session, message: Message) -> Message | None:
    """Returns the user's message that began the exchange."""
    for _ in range(_MOST_STEPS):
        if message.role == "user" or message.parent is None:
            break
        message = cast(Message, events_at(connection, session.key, [message.parent])[0])
    return message if message.role == "user" else None
