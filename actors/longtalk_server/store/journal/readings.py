"""What the reader made of each message. Rows of another version of the reader are passed over.

A reading is stored whole and masked as it is loaded, so undoing a hide needs no reader.
"""

from collections.abc import Collection, Sequence

from sqlalchemy import Engine, Executable, bindparam, select, text

from longtalk_server.domain.hides import masked_reading
from longtalk_server.domain.readings import READER_VERSION, Reading
from longtalk_server.store.database.packing import pack_reading, unpack_reading
from longtalk_server.store.jobs import enqueue_profile
from longtalk_server.store.masks import HAS_MASKS, masks_of
from longtalk_server.store.schema import readings
from longtalk_server.store.sessions import Session, lock
from longtalk_server.store.withdrawal.fence import drop_episodes

MAX_FAR_READINGS = 10_000

_OWN = select(readings.c.body, HAS_MASKS).where(
    readings.c.session == bindparam("key"), readings.c.reader == bindparam("reader")
)
_ALL = _OWN.order_by(readings.c.seq.desc())
_AT = _ALL.where(readings.c.seq.in_(bindparam("seqs")))
_NEWEST = _ALL.where(readings.c.seq <= bindparam("last")).limit(1)
_IS_NEWER = readings.c.revision > bindparam("revision")
_SINCE = _ALL.where(_IS_NEWER, readings.c.seq >= bindparam("first"))
_LASTING = _ALL.where(readings.c.seq < bindparam("first"), readings.c.lasts).limit(MAX_FAR_READINGS)
_SEQ = readings.c.seq + 0  # The planner then goes by the index of revisions, and not through the whole past.
_NEWLY_LASTING = (
    _OWN.where(_IS_NEWER, bindparam("first") > _SEQ, readings.c.lasts)
    .order_by(_SEQ.desc())
    .limit(MAX_FAR_READINGS)
)
_SAVE = text("""
    INSERT INTO readings (session, seq, revision, reader, lasts, is_apart, body)
    VALUES (:session, :seq, :revision, :reader, :lasts, :is_apart, :body)
    ON CONFLICT (session, seq) DO UPDATE
    SET revision = excluded.revision, reader = excluded.reader, lasts = excluded.lasts,
        is_apart = excluded.is_apart, body = excluded.body
    WHERE :amended OR readings.reader != excluded.reader
""")


class ReadingStore:
    def __init__(self, engine: Engine, *, outside: bool = False) -> None:
        """From `outside`, what is off the record is masked too."""
        self._engine, self._outside = engine, outside

    def save(self, session: Session, read: Sequence[Reading], *, amended: bool = False) -> None:
        """Stores readings. Unless they were `amended` by a model, those that are stored already stay."""
        rows = [
            {"seq": r.seq, "lasts": r.lasts, "is_apart": r.is_apart, "body": pack_reading(r)} for r in read
        ]
        with self._engine.begin() as connection:
            revision = lock(connection, session.key, epoch=session.epoch, derived=True).revision
            same = {
                "session": session.key,
                "revision": revision,
                "reader": READER_VERSION,
                "amended": amended,
            }
            # The model amended a masked reading, which must not take the place of the whole one.
            masks = masks_of(connection, session.key, [each.seq for each in read]) if amended else {}
            if wanted := [row | same for row in rows if row["seq"] not in masks]:
                connection.execute(_SAVE, wanted)
            if amended:
                first = min(each.seq for each in read)
                drop_episodes(connection, session.key, first)
                enqueue_profile(connection, session, first=first)

    def at(self, key: str, seqs: Collection[int]) -> dict[int, Reading]:
        return {reading.seq: reading for reading in self._load(_AT, key=key, seqs=list(seqs))}

    def newest_through(self, key: str, seq: int) -> Reading | None:
        return next(iter(self._load(_NEWEST, key=key, last=seq)), None)

    def since(self, key: str, *, first: int, revision: int = -1) -> list[Reading]:
        """Returns the readings of every branch from the message `first` on, if stored after `revision`."""
        return self._load(_SINCE, key=key, first=first, revision=revision)

    def lasting_before(self, key: str, first: int, revision: int = -1) -> list[Reading]:
        query = _LASTING if revision < 0 else _NEWLY_LASTING
        return self._load(query, key=key, first=first, revision=revision) if first else []

    def _load(self, query: Executable, key: str, **given: object) -> list[Reading]:
        with self._engine.connect() as connection:
            rows = connection.execute(query, given | {"key": key, "reader": READER_VERSION}).all()
            read = [unpack_reading(row.body) for row in reversed(rows)]
            masks = (
                masks_of(connection, key, [each.seq for each in read]) if rows and rows[0].has_masks else {}
            )
        return [masked_reading(each, masks.get(each.seq, ()), outside=self._outside) for each in read]
