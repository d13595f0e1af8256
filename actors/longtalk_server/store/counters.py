"""Totals for the metrics, kept here by workers that may have scaled to zero before anyone asks.

The table also holds the number of the installation.
"""

import secrets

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

    def installation(self) -> int:
        """Returns a random number that tells this store from others. The first call draws it."""
        with self._engine.begin() as connection:
            drawn = upsert(connection, counters).values(name="installation", total=secrets.randbits(63))
            connection.execute(drawn.on_conflict_do_nothing())
        return self.total("installation")

    def total(self, name: str) -> int:
        with self._engine.connect() as connection:
            return connection.scalar(select(counters.c.total).filter_by(name=name)) or 0
