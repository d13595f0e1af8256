"""What is derived from the log: snapshots, digests, and what each reply's prompt added.

Every blob is msgpack under a stamp that names its format. One with another stamp is passed
over, and so gets rebuilt. Each is tied to a message, and is seen only on paths through it.
"""

import hashlib
from dataclasses import dataclass, replace

from msgspec import json, msgpack
from sqlalchemy import Connection, Engine, Table, insert, select, update

from longtalk_server.domain.chat import Instructions
from longtalk_server.domain.events import Path
from longtalk_server.domain.readings import READER_VERSION
from longtalk_server.memory.prompt.snapshot import Snapshot, Trace
from longtalk_server.memory.summary.compaction import FORMAT, Digest, Item
from longtalk_server.store.database import upsert
from longtalk_server.store.schema import digests, instructions, sessions, snapshots, traces
from longtalk_server.store.sessions import Session, lock


@dataclass(frozen=True, slots=True)
class Provenance:
    """With the log and a snapshot, enough to rebuild a reply's prompt."""

    instructions: Instructions
    trace: Trace
    borrows: bool = False
    """The trace may quote the user's other sessions."""


def store_once(connection: Connection, key: str, configuration: object) -> str:
    """Stores what many requests of a session repeat, unless it is there already, and returns its hash."""
    body = json.encode(configuration)
    name = hashlib.sha256(body).hexdigest()
    connection.execute(
        upsert(connection, instructions)
        .values(session=key, hash=name, body=body.decode())
        .on_conflict_do_nothing()
    )
    return name


def record(connection: Connection, key: str, reply: int, provenance: Provenance) -> None:
    name = store_once(connection, key, provenance.instructions)
    connection.execute(
        insert(traces)
        .values(session=key, reply=reply, instructions=name, borrows=provenance.borrows)
        .values(format=str(FORMAT), body=msgpack.encode(provenance.trace))
    )


class Derived:
    def __init__(self, engine: Engine, sizing: str) -> None:
        """`sizing` names the settings that snapshots and digests were made under."""
        self._engine = engine
        self._stamp = f"{FORMAT} {READER_VERSION} {sizing}"[:256]

    def save_snapshot(self, session: Session, snapshot: Snapshot) -> Snapshot:
        """Stores it under the session's next version, and returns it so numbered."""
        with self._engine.begin() as connection:
            version = lock(connection, session.key, epoch=session.epoch).snapshots + 1
            snapshot = replace(snapshot, version=version)
            connection.execute(update(sessions).filter_by(key=session.key).values(snapshots=version))
            connection.execute(
                insert(snapshots)
                .values(session=session.key, version=version, through=snapshot.through)
                .values(format=self._stamp, body=msgpack.encode(snapshot))
            )
        return snapshot

    def newest_snapshot(self, key: str, path: Path) -> Snapshot:
        body = self._newest(snapshots, "version", key, path)
        return msgpack.decode(body, type=Snapshot) if body else Snapshot()

    def snapshot(self, key: str, version: int) -> Snapshot | None:
        """The snapshot of that version, whatever it was sized for; None if it was erased."""
        if version == 0:
            return Snapshot()
        query = select(snapshots.c.body).filter_by(session=key, version=version)
        with self._engine.connect() as connection:
            body = connection.scalar(query.where(snapshots.c.format.startswith(f"{FORMAT} ")))
        return msgpack.decode(body, type=Snapshot) if body else None

    def save_digest(self, session: Session, digest: Digest, items: tuple[Item, ...]) -> None:
        with self._engine.begin() as connection:
            revision = lock(connection, session.key, epoch=session.epoch, derived=True).revision
            row = {"revision": revision, "indexed": True, "format": self._stamp}
            row |= {"body": msgpack.encode(digest), "yielded": msgpack.encode(items)}
            connection.execute(
                upsert(connection, digests)
                .values(session=session.key, through=digest.through, **row)
                .on_conflict_do_update(index_elements=["session", "through"], set_=row)
            )

    def newest_digest(self, key: str, path: Path) -> Digest:
        body = self._newest(digests, "through", key, path)
        return msgpack.decode(body, type=Digest) if body else Digest()

    def items(self, key: str, path: Path, *, since_revision: int, max_bytes: int) -> list[Item]:
        """The items that compaction yielded on the path, oldest first. The newest win the room."""
        query = (
            select(digests.c.through, digests.c.yielded)
            .filter_by(session=key, format=self._stamp)
            .where(digests.c.revision > since_revision)
            .order_by(digests.c.through.desc())
            .execution_options(yield_per=32)
        )
        blobs = []
        with self._engine.connect() as connection, connection.execute(query) as rows:
            for through, blob in rows:
                if through in path:
                    blobs.append(blob)
                    if (max_bytes := max_bytes - len(blob)) < 0:
                        break
        return [item for blob in reversed(blobs) for item in msgpack.decode(blob, type=list[Item])]

    def traces(self, key: str, *, after: int, through: int) -> dict[int, Trace]:
        query = select(traces.c.reply, traces.c.body).filter_by(session=key, format=str(FORMAT))
        with self._engine.connect() as connection:
            rows = connection.execute(query.where(traces.c.reply.between(after + 1, through)))
            return {reply: msgpack.decode(body, type=Trace) for reply, body in rows}

    def provenance(self, key: str, reply: int) -> Provenance | None:
        same = (instructions.c.session == key) & (instructions.c.hash == traces.c.instructions)
        query = select(instructions.c.body, traces.c.body).select_from(traces.join(instructions, same))
        query = query.where(traces.c.session == key, traces.c.reply == reply, traces.c.format == str(FORMAT))
        with self._engine.connect() as connection:
            row = connection.execute(query).first()
        if row is None:
            return None
        return Provenance(json.decode(row[0], type=Instructions), msgpack.decode(row[1], type=Trace))

    def _newest(self, table: Table, order: str, key: str, path: Path) -> bytes | None:
        own = select(table.c[order], table.c.through).filter_by(session=key, format=self._stamp)
        with self._engine.connect() as connection:
            with connection.execute(
                own.order_by(table.c[order].desc()).execution_options(yield_per=32)
            ) as rows:
                newest = next((number for number, through in rows if through < 0 or through in path), None)
            body: bytes | None = connection.scalar(
                select(table.c.body).filter_by(session=key, **{order: newest})
            )
        return body
