"""What the reader made of each message. Rows of another version of the reader are passed over."""

from collections.abc import Collection, Sequence

from msgspec import msgpack
from sqlalchemy import ColumnElement, Engine, select

from longtalk_server.domain.readings import READER_VERSION, Reading
from longtalk_server.store.database import upsert
from longtalk_server.store.jobs import enqueue_profile
from longtalk_server.store.schema import readings
from longtalk_server.store.sessions import Session, lock

MAX_FAR_READINGS = 10_000


class ReadingStore:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def save(self, session: Session, read: Sequence[Reading], *, amended: bool = False) -> None:
        """Stores readings. Unless they were `amended` by a model, those that are stored already stay."""
        with self._engine.begin() as connection:
            revision = lock(connection, session.key, epoch=session.epoch, derived=True).revision
            insert = upsert(connection, readings).values(
                session=session.key, revision=revision, reader=READER_VERSION
            )
            statement = insert.on_conflict_do_update(
                index_elements=["session", "seq"],
                set_={name: insert.excluded[name] for name in ("revision", "reader", "lasts", "body")},
                where=None if amended else readings.c.reader != READER_VERSION,
            )
            rows = [{"seq": each.seq, "lasts": each.lasts, "body": msgpack.encode(each)} for each in read]
            connection.execute(statement, rows)
            if amended:
                enqueue_profile(connection, session)

    def at(self, key: str, seqs: Collection[int]) -> dict[int, Reading]:
        return {reading.seq: reading for reading in self._load(key, readings.c.seq.in_(seqs))}

    def since(self, key: str, *, first: int, revision: int = -1) -> list[Reading]:
        """Returns the readings of every branch from the message `first` on, if stored after `revision`."""
        return self._load(key, (readings.c.seq >= first) & (readings.c.revision > revision))

    def lasting_before(self, key: str, first: int, revision: int = -1) -> list[Reading]:
        wanted = (readings.c.seq < first) & readings.c.lasts & (readings.c.revision > revision)
        return self._load(key, wanted, MAX_FAR_READINGS) if first else []

    def _load(self, key: str, wanted: ColumnElement[bool], newest: int | None = None) -> list[Reading]:
        query = select(readings.c.body).filter_by(session=key, reader=READER_VERSION).where(wanted)
        with self._engine.connect() as connection:
            bodies = connection.scalars(query.order_by(readings.c.seq.desc()).limit(newest)).all()
        return [msgpack.decode(body, type=Reading) for body in reversed(bodies)]
