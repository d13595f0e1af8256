"""What a person looks through: users and sessions by their last use, and a session's branches and turns."""

from collections.abc import Collection

from sqlalchemy import Engine, func, select, true

from longtalk_server.domain.branches import Run, Tree
from longtalk_server.domain.spans import NOTES
from longtalk_server.store.schema import events, requests, sessions
from longtalk_server.store.sessions import Session, User

_IS_NOTES = sessions.c.session_id == NOTES


class Browsing:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def users(self, tenant: str, search: str, offset: int, limit: int) -> list[User]:
        """Lists the users whose ids hold the text. Sessions that name no user count as one more user."""
        updated = func.max(sessions.c.updated)
        query = (
            select(sessions.c.user_id, func.count().filter(~_IS_NOTES), updated)
            .where(sessions.c.tenant == tenant, ~sessions.c.erased, ~_IS_NOTES | (sessions.c.messages > 0))
            .where(sessions.c.user_id.icontains(search, autoescape=True))
            .group_by(sessions.c.user_id)
            .order_by(updated.desc(), sessions.c.user_id)
        )
        with self._engine.connect() as connection:
            return [User(*row) for row in connection.execute(query.offset(offset).limit(limit))]

    def sessions(
        self, tenant: str, user_id: str | None, search: str, offset: int, limit: int
    ) -> list[Session]:
        """Lists the sessions whose ids hold the text, of one user or of all."""
        query = (
            select(sessions)
            .where(sessions.c.tenant == tenant, ~sessions.c.erased, ~_IS_NOTES)
            .where(true() if user_id is None else sessions.c.user_id == user_id)
            .where(sessions.c.session_id.icontains(search, autoescape=True))
            .order_by(sessions.c.updated.desc(), sessions.c.key)
        )
        with self._engine.connect() as connection:
            return [Session(*row) for row in connection.execute(query.offset(offset).limit(limit))]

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

    def outcomes(self, key: str, replies: Collection[int]) -> dict[int, str]:
        """Returns how each of those replies ended, as JSON. One that failed or was imported has no entry."""
        query = select(requests.c.reply, requests.c.outcome).filter_by(session=key)
        with self._engine.connect() as connection:
            rows = connection.execute(query.where(requests.c.reply.in_(replies)))
            return {reply: outcome for reply, outcome in rows if outcome}
