"""What a person looks through: users and sessions by their last use, and a session's branches and turns."""

from sqlalchemy import ColumnElement, Engine, func, select, true, tuple_

from longtalk_server.domain.branches import Run, Tree
from longtalk_server.domain.spans import NOTES
from longtalk_server.domain.times import TimeRange
from longtalk_server.store.schema import events, requests, sessions
from longtalk_server.store.sessions import Session, User, users_of


class Browsing:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def users(self, tenant: str, search: str, offset: int, limit: int) -> list[User]:
        """Lists the users whose ids hold the text. Sessions that name no user count as one more user."""
        query = users_of(tenant).where(sessions.c.user_id.icontains(search, autoescape=True))
        query = query.order_by(func.max(sessions.c.updated).desc(), sessions.c.user_id)
        with self._engine.connect() as connection:
            return [User(*row) for row in connection.execute(query.offset(offset).limit(limit))]

    def sessions(
        self, tenant: str, user_id: str | None, search: str, offset: int, limit: int
    ) -> list[Session]:
        """Lists the sessions whose ids hold the text, of one user or of all."""
        query = (
            select(sessions)
            .where(*_listed(tenant, user_id))
            .where(sessions.c.session_id.icontains(search, autoescape=True))
            .order_by(sessions.c.updated.desc(), sessions.c.key)
        )
        with self._engine.connect() as connection:
            return [Session(*row) for row in connection.execute(query.offset(offset).limit(limit))]

    def in_use(
        self, tenant: str, user_id: str | None, period: TimeRange, after: tuple[float, str], limit: int
    ) -> list[Session]:
        """Lists the sessions whose life overlaps the period, by last write and key, past `after`."""
        order = sessions.c.updated, sessions.c.key
        query = select(sessions).where(*_listed(tenant, user_id), tuple_(*order) > after)
        query = query.where(sessions.c.updated >= period.start_s, sessions.c.created < period.end_s)
        with self._engine.connect() as connection:
            return [Session(*row) for row in connection.execute(query.order_by(*order).limit(limit))]

    def tree(self, key: str) -> Tree:
        query = (
            select(events.c.run_start, func.max(events.c.seq), events.c.run_parent)
            .filter_by(session=key, kind="message")
            .group_by(events.c.run_start, events.c.run_parent)
            .order_by(events.c.run_start)
        )
        with self._engine.connect() as connection:
            return Tree([Run(*row) for row in connection.execute(query)])

    def replies(self, key: str) -> list[int]:
        """Returns the seqs of the replies that this server generated, newest first."""
        query = select(requests.c.reply).filter_by(session=key).where(requests.c.reply.is_not(None))
        with self._engine.connect() as connection:
            return list(connection.scalars(query.order_by(requests.c.reply.desc())))


def _listed(tenant: str, user_id: str | None) -> tuple[ColumnElement[bool], ...]:
    of_user = true() if user_id is None else sessions.c.user_id == user_id
    return sessions.c.tenant == tenant, of_user, ~sessions.c.erased, sessions.c.session_id != NOTES
