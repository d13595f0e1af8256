"""Totals for the metrics, kept here by workers that may have scaled to zero before anyone asks."""

from sqlalchemy import Engine, select

from longtalk_server.store.database import upsert
from longtalk_server.store.schema import counters


class Counters:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def add(self, name: str, amount: int = 1) -> None:
        with self._engine.begin() as connection:
            connection.execute(
                upsert(connection, counters)
                .values(name=name, total=amount)
                .on_conflict_do_update(index_elements=["name"], set_={"total": counters.c.total + amount})
            )

    def total(self, name: str) -> int:
        with self._engine.connect() as connection:
            return connection.scalar(select(counters.c.total).filter_by(name=name)) or 0
