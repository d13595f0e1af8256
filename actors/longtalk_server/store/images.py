"""Images, which a tenant stores once however many messages hold them, and their descriptions."""

import base64
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from sqlalchemy import Connection, Engine, delete, select, update

from longtalk_server.domain.events import Event, Message
from longtalk_server.domain.images import STORED, hash_of_image
from longtalk_server.store import jobs
from longtalk_server.store.database import upsert
from longtalk_server.store.schema import images, pictures, sessions
from longtalk_server.store.sessions import Session, lock

E = TypeVar("E", bound=Event)

DESCRIBE_AFTER_S = 3.0
"""The turn that brought an image has the model to itself for this long."""


def add_images(
    connection: Connection, session: Session, messages: Sequence[Message], uploads: Mapping[str, str]
) -> None:
    """Registers the messages' images, and stores those among `uploads` that the tenant does not have yet."""
    rows = [
        {
            "seq": message.seq,
            "place": place,
            "hash": hash_of_image(image.url),
            "is_stored": image.url in uploads,
        }
        for message in messages
        for place, image in enumerate(message.images)
    ]
    if not rows:
        return
    register = upsert(connection, pictures).values(session=session.key, is_indexed=False)
    connection.execute(register.on_conflict_do_nothing(), rows)
    uses = Counter(row["hash"] for row in rows)
    for name in sorted(uploads):  # Rows are locked in one order, so that two writers cannot deadlock.
        own = {"tenant": session.tenant, "hash": (digest := hash_of_image(name))}
        more = {"uses": images.c.uses + uses[digest]}
        if not connection.execute(update(images).filter_by(**own).values(more)).rowcount:
            header, _, data = uploads[name].partition(",")
            new = upsert(connection, images).values(
                **own, uses=uses[digest], header=header, body=base64.b64decode(data)
            )
            connection.execute(new.on_conflict_do_update(index_elements=["tenant", "hash"], set_=more))
    jobs.enqueue(connection, session.key, "describe", 0, after_s=DESCRIBE_AFTER_S)


def remove_images(connection: Connection, tenant: str, keys: Collection[str], seq: int | None = None) -> None:
    """Removes a message's images, or for None all of the sessions'. Those that others hold stay."""
    removal = delete(pictures).where(pictures.c.session.in_(keys))
    removal = removal if seq is None else removal.filter_by(seq=seq)
    removed = connection.execute(removal.returning(pictures.c.hash, pictures.c.is_stored)).all()
    for digest, count in sorted(Counter(row.hash for row in removed if row.is_stored).items()):
        own = {"tenant": tenant, "hash": digest}
        connection.execute(update(images).filter_by(**own).values(uses=images.c.uses - count))
        connection.execute(delete(images).filter_by(**own, uses=0))


def with_descriptions(connection: Connection, key: str, events: list[E]) -> list[E]:
    if not (seqs := [each.seq for each in events if isinstance(each, Message) and each.images]):
        return events
    query = (
        select(pictures.c.seq, pictures.c.description).filter_by(session=key).where(pictures.c.seq.in_(seqs))
    )
    found = defaultdict[int, tuple[str, ...]](tuple)
    for seq, description in connection.execute(query.order_by(pictures.c.place)):
        found[seq] += (description or "",)
    return [
        replace(each, descriptions=found[each.seq])
        if isinstance(each, Message) and each.seq in found
        else each
        for each in events
    ]


class Images:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def urls(self, tenant: str, names: Collection[str]) -> dict[str, str]:
        """Returns the `data:` URL for each name of a stored image, unless that has been erased."""
        if not (wanted := {hash_of_image(name): name for name in names if name.startswith(STORED)}):
            return {}
        with self._engine.connect() as connection:
            rows = connection.execute(
                select(images).filter_by(tenant=tenant).where(images.c.hash.in_(wanted))
            ).all()
        return {wanted[row.hash]: f"{row.header},{base64.b64encode(row.body).decode()}" for row in rows}

    def adopt(self, session: Session, messages: Sequence[Message]) -> None:
        """Registers the images that the first release kept within their messages."""
        if older := [message for message in messages if message.images and not message.descriptions]:
            with self._engine.begin() as connection:
                add_images(connection, lock(connection, session.key, epoch=session.epoch), older, {})

    def undescribed(self, session: Session) -> tuple[int, int, str | None] | None:
        """Returns the seq and place of the newest such image, and any description that its twin has."""
        waiting = (
            select(pictures).filter_by(session=session.key, description=None).order_by(pictures.c.seq.desc())
        )
        with self._engine.connect() as connection:
            if (row := connection.execute(waiting.limit(1)).first()) is None:
                return None
            twins = (
                select(pictures.c.description)
                .filter_by(hash=row.hash, is_stored=True)
                .where(pictures.c.description != "")
            )
            twins = twins.join(sessions, sessions.c.key == pictures.c.session).filter_by(
                tenant=session.tenant
            )
            return row.seq, row.place, connection.scalar(twins.limit(1))

    def describe(self, session: Session, seq: int, place: int, description: str) -> None:
        """An empty description means that there will be none."""
        with self._engine.begin() as connection:
            lock(connection, session.key, epoch=session.epoch)
            own = update(pictures).filter_by(session=session.key, seq=seq, place=place)
            connection.execute(
                own.values(description=description.replace("\0", ""), is_indexed=not description)
            )
            if description:
                connection.execute(
                    update(sessions).filter_by(key=session.key).values(described=sessions.c.described + 1)
                )
                jobs.enqueue(connection, session.key, "index", seq, after_s=0)

    def unindexed(self, session: Session, most: int) -> list[tuple[int, int]]:
        """Returns the seq and place of images that were described after their messages were indexed."""
        query = select(pictures.c.seq, pictures.c.place).filter_by(session=session.key, is_indexed=False)
        query = query.where(pictures.c.description.is_not(None), pictures.c.seq <= session.indexed)
        with self._engine.connect() as connection:
            return [(seq, place) for seq, place in connection.execute(query.limit(most))]

    def note_indexed(self, key: str, places: Sequence[tuple[int, int]]) -> None:
        with self._engine.begin() as connection:
            for seq, place in places:
                connection.execute(
                    update(pictures).filter_by(session=key, seq=seq, place=place).values(is_indexed=True)
                )
