"""Users and sessions, newest first, and the messages that hold some text. All calls block."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice

from longtalk_server.domain.chat import Json
from longtalk_server.domain.events import Message, body
from longtalk_server.gateway.inspector.views.where import Where, number
from longtalk_server.store import Store
from longtalk_server.store.sessions import Session

PAGE_ROWS = 20
MOST_SEARCHED_MESSAGES = 100_000
_OPENING_CHARS, _CONTEXT_CHARS = 120, 80


def users(store: Store, where: Where) -> Json:
    found = store.browsing.users(where.tenant, where.search, where.page * PAGE_ROWS, PAGE_ROWS + 1)
    return _page([{"user": u.user_id, "sessions": u.sessions, "updated": _time(u.updated)} for u in found])


def sessions(store: Store, where: Where) -> Json:
    found = store.browsing.sessions(
        where.tenant, where.user, where.search, where.page * PAGE_ROWS, PAGE_ROWS + 1
    )
    return _page([_session(store, each) for each in found])


def find(store: Store, where: Where) -> Json:
    """Looks for the text on every branch of the session, and then in the user's others, newest first."""
    own = [store.sessions.require(where.scope())] if where.session else []
    # Sessions that name no user may be anybody's, so a session's search leaves the others alone.
    others = store.sessions.of_user(where.tenant, where.user or "") if where.user or not own else []
    ordered = {each.key: each for each in (*own, *sorted(others, key=lambda each: -each.updated))}
    messages = (
        (session, message)
        for session in ordered.values()
        for message in store.raw_log.messages(session.key, newest_first=True)
    )
    hits = _hits(islice(messages, MOST_SEARCHED_MESSAGES), re.compile(re.escape(where.search), re.IGNORECASE))
    page = _page(list(islice(hits, where.page * PAGE_ROWS, (where.page + 1) * PAGE_ROWS + 1)))
    return page | {"isPartial": not page["hasMore"] and next(messages, None) is not None}


def _hits(messages: Iterator[tuple[Session, Message]], wanted: re.Pattern[str]) -> Iterator[Json]:
    for session, message in messages:
        if match := wanted.search(text := body(message) or message.text):
            start, end = max(match.start() - _CONTEXT_CHARS, 0), match.end() + _CONTEXT_CHARS
            yield {
                "session": session.session_id,
                "number": number(message.seq),
                "speaker": message.name or message.role,
                "time": message.when,
                "before": "…" * bool(start) + text[start : match.start()],
                "match": match[0],
                "after": text[match.end() : end] + "…" * (end < len(text)),
            }


def _session(store: Store, session: Session) -> Json:
    first = islice(store.log.messages(session.key), 8)
    opening = next((each.text for each in first if each.role == "user" and each.text), "")
    return {
        "user": session.user_id,
        "session": session.session_id,
        "messages": session.messages,
        "updated": _time(session.updated),
        "isPrivate": session.private,
        "opening": opening[:_OPENING_CHARS],
    }


def _page(rows: Sequence[Json]) -> Json:
    return {"rows": rows[:PAGE_ROWS], "hasMore": len(rows) > PAGE_ROWS}


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
