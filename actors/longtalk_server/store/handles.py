"""The ids by which the Responses API names a reply or a session, with the parameters that they had."""

import time
from dataclasses import dataclass, field, replace

from msgspec import json
from sqlalchemy import ColumnElement, Connection, Engine, delete, exists, select, update

from longtalk_server.domain.chat import Json
from longtalk_server.store.database import upsert
from longtalk_server.store.derived import store_once
from longtalk_server.store.schema import handles, instructions
from longtalk_server.store.sessions import Scope, writing


@dataclass(frozen=True, slots=True)
class Handle:
    id: str
    fields: Json
    configuration: Json = field(default_factory=dict)
    """More fields, which are stored once for all the handles of a session that share them."""
    carried: tuple[str, ...] = ()
    """The system messages that hold for the turns that follow."""
    is_refusal: bool = False
    session: str = ""
    reply: int | None = None
    """The seq of a response's reply. A conversation has none."""
    digest: str = ""
    """A hash of the history that ends in the reply."""


class Handles:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def save(self, scope: Scope, handle: Handle, *, create: bool = False) -> Handle:
        with writing(self._engine, scope, create=create) as (connection, session):
            shared = {"configuration": handle.configuration, "carried": handle.carried}
            row = {
                "session": session.key,
                "reply": handle.reply,
                "digest": handle.digest,
                "created": time.time(),
            }
            row["shared"] = store_once(connection, session.key, shared)
            row["body"] = json.encode({"fields": handle.fields, "is_refusal": handle.is_refusal}).decode()
            saved = upsert(connection, handles).values(tenant=scope.tenant, id=handle.id, **row)
            connection.execute(saved.on_conflict_do_update(index_elements=["tenant", "id"], set_=row))
        return replace(handle, session=session.key)

    def find(self, tenant: str, handle_id: str) -> Handle | None:
        return (
            None if "\0" in handle_id else self._newest(handles.c.tenant == tenant, handles.c.id == handle_id)
        )

    def newest(self, key: str) -> Handle | None:
        """Returns the session's newest response."""
        return self._newest(handles.c.session == key, handles.c.reply.is_not(None), by="reply")

    def ending(self, tenant: str, digest: str) -> Handle | None:
        """Returns a response with that history which is still the newest of its session."""
        later = handles.alias()
        is_followed = exists().where(later.c.session == handles.c.session, later.c.reply > handles.c.reply)
        return self._newest(handles.c.tenant == tenant, handles.c.digest == digest, ~is_followed)

    def delete(self, tenant: str, handle_id: str) -> None:
        with self._engine.begin() as connection:
            connection.execute(delete(handles).filter_by(tenant=tenant, id=handle_id))

    def _newest(self, *wanted: ColumnElement[bool], by: str = "created") -> Handle | None:
        same = (instructions.c.session == handles.c.session) & (instructions.c.hash == handles.c.shared)
        query = select(handles, instructions.c.body.label("common")).select_from(
            handles.join(instructions, same)
        )
        with self._engine.connect() as connection:
            row = connection.execute(query.where(*wanted).order_by(handles.c[by].desc()).limit(1)).first()
        if row is None:
            return None
        own, shared = json.decode(row.body), json.decode(row.common)
        parts = own["fields"], shared["configuration"], tuple(shared["carried"]), own["is_refusal"]
        return Handle(row.id, *parts, row.session, row.reply, row.digest)


def forget_in_handles(connection: Connection, key: str, seq: int, system_text: str) -> None:
    """Blanks the hashes from which an erased message could be guessed, and stops it from being carried."""
    connection.execute(
        update(handles).where(handles.c.session == key, handles.c.reply >= seq).values(digest="")
    )
    if not system_text:
        return
    used = select(handles.c.shared).filter_by(session=key)
    query = select(instructions.c.hash, instructions.c.body).filter_by(session=key)
    for name, body in connection.execute(query.where(instructions.c.hash.in_(used))).all():
        if system_text in (shared := json.decode(body))["carried"]:
            shared["carried"] = [text for text in shared["carried"] if text != system_text]
            without = store_once(connection, key, shared)
            connection.execute(update(handles).filter_by(session=key, shared=name).values(shared=without))
            connection.execute(delete(instructions).filter_by(session=key, hash=name))
