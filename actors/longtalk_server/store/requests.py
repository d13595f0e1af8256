"""Callers' writes, each applied once however often its request id arrives.

A turn is two writes. `begin` stores the caller's messages and takes a lease, and `finish`
stores the reply if the lease is still that attempt's. One lease a session keeps turns in order
across replicas, and its expiry frees the session when a replica dies.
"""

import hashlib
import json
import re
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any, Literal, cast
from uuid import uuid4

import msgspec
from sqlalchemy import Connection, Engine, Row, bindparam, insert, select, update

from longtalk_server.domain.events import Correction, Draft, Message, Pin, Unpin, in_zone
from longtalk_server.errors import ConflictError, InvalidError, ReusedIdError
from longtalk_server.store.derived import Provenance, record
from longtalk_server.store.log import Chain, EventWriter, encode, events_at, lookup
from longtalk_server.store.schema import events, requests, sessions
from longtalk_server.store.sessions import Scope, Session, Sessions, lock, writing
from longtalk_server.store.tenants.usage import Used, add_usage
from longtalk_server.store.watching.publications import enqueue_publish
from longtalk_server.store.withdrawal.carrying import carry_to_replies
from longtalk_server.store.withdrawal.stand_ins import StandInSpan, add_stand_ins

LEASE_S = 15.0
_RENEWED_AT = 0.75
"""A lease is written again once only this share of it is left."""
_LATER_EVENTS = 256
_MANY_DRAFTS = 200
_ADDITIONS = (
    rb'"(?:(?:extra|grammar|model|prefill|reasoning|timezone|verbatim)":""'
    rb'|(?:client_is_full|custom|is_private|one_call|thinks)":false|(?:erased_digest|fiction|upstream)":null'
    rb'|uploads":{}|(?:freeform|left_out)":\[\])'
)
_UNUSED_ADDITIONS = re.compile(b"%s,|,%s(?=})" % (_ADDITIONS, _ADDITIONS))
"""Fields that the first release lacked. While unused they are left out, so that its fingerprints hold."""
_JSON_TEXT = rb'"(?:[^"\\]|\\.)*"'
_RESTATED = re.compile(rb'"origin":%s,(?="seed":)|"model":%s,(?="prefill":)' % (_JSON_TEXT, _JSON_TEXT))
"""It lacked the sampling's origin and the instructions' model too, which follow from the other fields."""

_OF_SESSION = requests.c.session == bindparam("key")
_NAMED = _OF_SESSION & (requests.c.id == bindparam("request"))
_LEASED = _OF_SESSION & (requests.c.lease > 0)
_FIND, _ADD, _CHANGE = select(requests).where(_NAMED), insert(requests), update(requests).where(_NAMED)
_LEASE = select(requests.c.lease).where(_LEASED)
_IS_MINE = requests.c.attempt == bindparam("mine")
_HELD = select(requests.c.lease, requests.c.cancelled).where(_NAMED, _IS_MINE)
_RENEW = _CHANGE.where(_IS_MINE).returning(requests.c.lease, requests.c.cancelled)


class BusyError(ConflictError):
    """A turn holds the session's lease."""


@dataclass(frozen=True, slots=True)
class Request:
    scope: Scope
    id: str
    fingerprint: str
    hidden: tuple[StandInSpan, ...] = ()

    @classmethod
    def of(cls, scope: Scope, request_id: str, *body: object) -> "Request":
        fields = msgspec.json.encode(body, order="sorted")
        if b'"uploads":{"' in fields:
            fields = msgspec.json.encode(json.loads(fields, object_hook=_with_images_in_place))
        fields = _RESTATED.sub(b"", fields)
        return cls(scope, request_id, hashlib.sha256(_UNUSED_ADDITIONS.sub(b"", fields)).hexdigest())


def _with_images_in_place(fields: dict[str, Any]) -> dict[str, Any]:
    """Gives a draft the form that its caller sent, which is the one that the first release hashed."""
    if isinstance(uploads := fields.get("uploads"), dict):
        parts = [part | {"value": uploads.get(part["value"], part["value"])} for part in fields["parts"]]
        return fields | {"parts": parts, "uploads": {}}
    return fields


@dataclass(frozen=True, slots=True)
class Lease:
    """One attempt's right to answer a message."""

    key: str
    epoch: int
    request_id: str
    reply_id: str
    parent: int
    parent_id: str
    timezone: str
    """That of the message, which its reply shares."""


@dataclass(frozen=True, slots=True)
class Answered:
    """The request was answered before."""

    key: str
    reply: int
    outcome: str


@dataclass(frozen=True, slots=True)
class Receipt:
    ids: tuple[str, ...]
    repeated: bool


class Requests:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def begin(
        self, request: Request, drafts: Sequence[Draft], parent_id: str | None, *, aside: bool = False
    ) -> Lease | Answered:
        """Stores a turn's messages, unless an attempt did. With none, `parent_id` is answered again."""
        chain = self._ahead(request.scope, drafts, parent_id)
        with writing(self._engine, request.scope, create=not parent_id) as (connection, session):
            known = _known(connection, session, request)
            if known and known.outcome:
                return Answered(session.key, known.reply, known.outcome)
            _require_no_turn(connection, session)
            reply_id = uuid4().hex
            leased = {"attempt": reply_id, "lease": time.time() + LEASE_S}
            if known:
                ids = select(events.c.id).filter_by(session=session.key, seq=known.last_seq)
                asked = _answerable(connection, session, connection.execute(ids).scalar_one())
                connection.execute(_CHANGE, {"key": session.key, "request": request.id, **leased})
            else:
                writer = EventWriter(connection, session)
                if drafts:
                    asked = writer.messages(drafts, _parent(connection, session, parent_id), chain=chain)[-1]
                else:
                    asked = _answerable(connection, session, parent_id or "")
                    writer.move_head(asked.seq)
                if aside and session.head is not None:
                    writer.move_head(session.head)
                _remember(connection, session, request, asked.seq, **leased)
            return Lease(
                session.key, session.epoch, request.id, reply_id, asked.seq, asked.id, asked.timezone
            )

    def renew(self, lease: Lease) -> Literal["running", "cancelled", "lost"]:
        mine = {"key": lease.key, "request": lease.request_id, "mine": lease.reply_id}
        with self._engine.begin() as connection:
            held = connection.execute(_HELD, mine).first()
            if held and held.lease < time.time() + LEASE_S * _RENEWED_AT:
                held = connection.execute(_RENEW, mine | {"lease": time.time() + LEASE_S}).first()
        return "lost" if held is None else "cancelled" if held.cancelled else "running"

    def cancel(self, key: str, request_id: str) -> bool:
        """Asks the replica that runs the turn to stop it. An empty id means whichever turn runs."""
        running = update(requests).where(requests.c.session == key, requests.c.lease > time.time())
        if request_id:
            running = running.filter_by(id=request_id)
        with self._engine.begin() as connection:
            return connection.execute(running.values(cancelled=True)).rowcount > 0

    def finish(
        self,
        lease: Lease,
        reply: Draft,
        provenance: Provenance | None,
        outcome: object,
        used: Used | None = None,
    ) -> Message:
        """Stores the reply. Without an `outcome` for repeats to get, a repeat starts the turn again.

        An erasure that may bear on the reply has taken its lease. A hide lets it finish, and masks it.
        """
        with self._engine.begin() as connection:
            session = lock(connection, lease.key)
            named = {"key": lease.key, "request": lease.request_id}
            held = connection.execute(_FIND, named).first()
            if held is None or held.attempt != lease.reply_id:
                raise ConflictError("The turn lost its lease, to an erasure or by outlasting it.")
            writer = EventWriter(connection, session)
            (message,) = writer.messages(in_zone([reply], lease.timezone), lease.parent, [lease.reply_id])
            if session.head is not None and session.head not in (lease.parent, held.reply):
                writer.move_head(session.head)  # Neither an aside nor a late retry hides the other turns.
            carry_to_replies(connection, session, [message], lease.epoch)
            if provenance and provenance.epoch == session.epoch:
                record(connection, lease.key, message.seq, provenance)
            ended = {"reply": message.seq, "outcome": encode(outcome) if outcome else None}
            connection.execute(_CHANGE, named | ended | {"attempt": None, "lease": None, "cancelled": False})
            if used:
                add_usage(connection, session.tenant, used)
            return message

    def was_taken(self, request: Request) -> bool:
        """Whether a turn under that id is answered or under way, so that a repeat costs nothing."""
        query = select(requests.c.id).join(sessions, sessions.c.key == requests.c.session)
        query = query.filter_by(**asdict(request.scope)).where(requests.c.id == request.id)
        is_taken = requests.c.outcome.is_not(None) | (requests.c.lease > time.time())
        with self._engine.connect() as connection:
            return connection.scalar(query.where(is_taken)) is not None

    def outcomes(self, key: str, replies: Collection[int]) -> dict[int, str]:
        """Returns how each of those replies ended, as JSON. One that failed or was imported has no entry."""
        query = select(requests.c.reply, requests.c.outcome).filter_by(session=key)
        with self._engine.connect() as connection:
            rows = connection.execute(query.where(requests.c.reply.in_(replies)))
            return {reply: outcome for reply, outcome in rows if outcome}

    def brought(self, key: str, reply: int) -> range:
        """Returns the seqs of the events that the reply's request stored before it."""
        query = select(requests.c.first_seq, requests.c.last_seq).filter_by(session=key, reply=reply)
        with self._engine.connect() as connection:
            row = connection.execute(query).first()
        return range(row.first_seq, row.last_seq + 1) if row else range(0)

    def is_history(self, key: str, message: Message) -> bool:
        """Whether the message claims no time, and came with a later one of the user's, as an old one does."""
        holding = requests.c.first_seq <= message.seq, requests.c.last_seq > message.seq
        with self._engine.connect() as connection:
            last = connection.scalar(select(requests.c.last_seq).filter_by(session=key).where(*holding))
            later = events_at(connection, key, range(message.seq + 1, (last or 0) + 1)[-_LATER_EVENTS:])
        return message.time is None and any(
            isinstance(each, Message) and each.role == "user" for each in later
        )

    def append(self, request: Request, drafts: Sequence[Draft], parent_id: str | None) -> Receipt:
        chain = self._ahead(request.scope, drafts, parent_id)

        def write(connection: Connection, session: Session, writer: EventWriter) -> None:
            _require_no_turn(connection, session)
            stored = writer.messages(drafts, _parent(connection, session, parent_id), chain=chain)
            carry_to_replies(connection, session, stored, session.epoch)

        return self._once(request, write, create=not parent_id)

    def move_head(self, request: Request, message_id: str) -> Receipt:
        def write(connection: Connection, session: Session, writer: EventWriter) -> None:
            writer.move_head(lookup(connection, session.key, message_id).seq)
            enqueue_publish(connection, session)

        return self._once(request, write, create=False)

    def pin(self, request: Request, text: str, message_id: str) -> Receipt:
        def write(connection: Connection, session: Session, writer: EventWriter) -> None:
            message = lookup(connection, session.key, message_id).seq if message_id else None
            writer.event(Pin(seq=writer.next_seq, received=datetime.now(UTC), text=text, message=message))

        return self._once(request, write, create=not message_id)

    def unpin(self, request: Request, pin_id: str) -> Receipt:
        def write(connection: Connection, session: Session, writer: EventWriter) -> None:
            pin = lookup(connection, session.key, pin_id, ["pin"])
            writer.event(Unpin(seq=writer.next_seq, received=datetime.now(UTC), pin=pin.seq))

        return self._once(request, write, create=False)

    def correct(self, request: Request, entity: str, attribute: str, value: str | None) -> Receipt:
        def write(connection: Connection, session: Session, writer: EventWriter) -> None:
            now = datetime.now(UTC)
            writer.event(
                Correction(seq=writer.next_seq, received=now, entity=entity, attribute=attribute, value=value)
            )
            enqueue_publish(connection, session)

        return self._once(request, write, create=True)

    def _ahead(self, scope: Scope, drafts: Sequence[Draft], parent_id: str | None) -> Chain | None:
        """Encodes a long history before any lock is taken. On SQLite, all other writers wait for it."""
        if len(drafts) < _MANY_DRAFTS:
            return None
        if (session := Sessions(self._engine).find(scope)) is None or session.erased:
            return Chain.of(drafts, 0, None)
        with self._engine.connect() as connection:
            parent = _parent(connection, session, parent_id)
        return Chain.of(drafts, session.version, parent)

    def _once(
        self, request: Request, write: Callable[[Connection, Session, EventWriter], None], *, create: bool
    ) -> Receipt:
        with writing(self._engine, request.scope, create=create) as (connection, session):
            if known := _known(connection, session, request):
                first, last = known.first_seq, known.last_seq
            else:
                write(connection, session, writer := EventWriter(connection, session))
                add_stand_ins(connection, session, request.hidden)
                first, last = session.version, writer.next_seq - 1
                _remember(connection, session, request, last)
            written = (
                select(events.c.id).filter_by(session=session.key).where(events.c.seq.between(first, last))
            )
            return Receipt(tuple(connection.scalars(written.order_by(events.c.seq))), repeated=bool(known))


def _known(connection: Connection, session: Session, request: Request) -> Row[Any] | None:
    known = connection.execute(_FIND, {"key": session.key, "request": request.id}).first()
    # Erasure blanks a fingerprint, since a short text can be guessed from its hash.
    if known and known.fingerprint not in (request.fingerprint, ""):
        raise ReusedIdError(f"The request id {request.id!r} was already used for a different request.")
    return known


def _remember(
    connection: Connection, session: Session, request: Request, last_seq: int, **lease: object
) -> None:
    row = {"session": session.key, "id": request.id, "fingerprint": request.fingerprint}
    connection.execute(_ADD, {**row, "first_seq": session.version, "last_seq": last_seq, **lease})


def _require_no_turn(connection: Connection, session: Session) -> None:
    """Raises BusyError while a turn runs, and fences off one whose lease has expired."""
    lease = connection.scalar(_LEASE, {"key": session.key}) if session.version else None
    if lease is None:
        return
    if lease > time.time():
        raise BusyError("Another turn of the session is under way.")
    connection.execute(update(requests).where(_LEASED).values(attempt=None, lease=None), {"key": session.key})


def _parent(connection: Connection, session: Session, parent_id: str | None) -> int | None:
    if parent_id is None:
        return session.head
    return lookup(connection, session.key, parent_id).seq if parent_id else None


def _answerable(connection: Connection, session: Session, message_id: str) -> Message:
    message = cast(Message, lookup(connection, session.key, message_id))
    if message.status == "erased":
        raise InvalidError("The message to answer was erased.")
    if message.role not in ("user", "tool"):
        raise InvalidError("Without a new message, the parent must be a user's message or a tool's result.")
    return message
