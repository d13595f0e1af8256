"""The keyword index over every chunk of the log: FTS5 on SQLite, and a GIN index on PostgreSQL.

A term is stored as a hash of itself and its user. So the index holds no text, the two databases need no
tokeniser or query syntax of their own, and a search never reads another user's postings.
"""

import hashlib
from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, TextClause, text, update

from longtalk_server.domain.spans import Span
from longtalk_server.store.database import upsert
from longtalk_server.store.schema import chunks, sessions
from longtalk_server.store.sessions import Session

_PLACE = "c.session, c.seq, c.span_start, c.span_end"
_IN_REACH = """
    JOIN sessions s ON s.key = c.session
    WHERE CASE WHEN c.session = :own THEN c.seq < :before ELSE NOT s.private END
"""
_POSTINGS = {
    "sqlite": f"""
        SELECT {_PLACE} FROM chunk_words CROSS JOIN chunks c ON c.id = chunk_words.rowid {_IN_REACH}
        AND chunk_words MATCH :words ORDER BY chunk_words.rowid DESC LIMIT :most
    """,
    "postgresql": f"""
        WITH c AS MATERIALIZED (
            SELECT id, session, seq, span_start, span_end FROM chunks
            WHERE string_to_array(words, ' ') @> string_to_array(:words, ' ')
        )
        SELECT {_PLACE} FROM c {_IN_REACH} ORDER BY c.id DESC LIMIT :most
    """,
}


def word(owner: str, term: str) -> str:
    return hashlib.blake2b(term.encode(errors="replace"), digest_size=5, key=owner.encode()).hexdigest()


def postings_query(connection: Connection) -> TextClause:
    """Selects the newest chunks that hold all of `words`, in sessions that the session `own` may read."""
    return text(_POSTINGS[connection.dialect.name])


def add_chunks(connection: Connection, session: Session, keywords: Mapping[Span, Sequence[str]]) -> None:
    """The session's key is a word of each chunk too, so that a search can keep to that session."""
    owner = session.owner
    rows = [
        {"seq": span.seq, "span_start": span.start, "span_end": span.end}
        | {"words": " ".join(word(owner, term) for term in (session.key, *terms))}
        for span, terms in keywords.items()
    ]
    if rows:
        connection.execute(
            upsert(connection, chunks).values(session=session.key).on_conflict_do_nothing(), rows
        )
        connection.execute(
            update(sessions).filter_by(key=session.key).values(chunks=sessions.c.chunks + len(rows))
        )


def purge_keywords(connection: Connection) -> None:
    """FTS5 keeps the hashes of deleted rows until it merges its segments."""
    if connection.dialect.name == "sqlite":
        connection.execute(text("INSERT INTO chunk_words (chunk_words) VALUES ('optimize')"))
