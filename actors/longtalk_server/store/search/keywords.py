"""The keyword index over every chunk of the log: FTS5 on SQLite, and a GIN index on PostgreSQL.

A term is stored as a hash of itself and its user. So the index holds no text, the two databases need no
tokeniser or query syntax of their own, and a search never reads another user's postings.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy import Connection, Engine, TextClause, text

from longtalk_server.domain.spans import Span
from longtalk_server.store.sessions import Session

_ADD = text(
    "INSERT INTO chunks (session, seq, span_start, span_end, words)"
    " VALUES (:session, :seq, :start, :end, :words) ON CONFLICT DO NOTHING"
)
_MERGE = text("INSERT INTO chunk_words (chunk_words, rank) VALUES ('merge', :pages)")
_MERGED_PAGES = 500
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
    """Two of a user's terms seldom share a hash, and ranking then passes over the false lead."""
    return hashlib.blake2b(term.encode(errors="replace"), digest_size=4, key=owner.encode()).hexdigest()


def postings_query(connection: Connection) -> TextClause:
    """Selects the newest chunks that hold all of `words`, in sessions that the session `own` may read."""
    return text(_POSTINGS[connection.dialect.name])


def chunk_rows(session: Session, keywords: Mapping[Span, Sequence[str]]) -> Iterator[dict[str, object]]:
    """The session's key is a word of each chunk too, so that a search can keep to that session."""
    owner = session.owner
    for span, terms in keywords.items():
        words = " ".join(word(owner, term) for term in (session.key, *terms))
        yield {"session": session.key, "seq": span.seq, "start": span.start, "end": span.end, "words": words}


def add_chunks(connection: Connection, rows: list[dict[str, object]]) -> None:
    if rows:
        connection.execute(_ADD, rows)


def purge_keywords(engine: Engine) -> None:
    """FTS5 keeps the hashes of deleted rows until it merges its segments. Each transaction merges a few."""
    pages, changes = -_MERGED_PAGES, text("SELECT total_changes()")  # Below zero, it starts a merge of all.
    while engine.name == "sqlite":
        with engine.begin() as connection:
            before = connection.scalar(changes)
            connection.execute(_MERGE, {"pages": pages})
            if connection.scalar(changes) - before < 2:
                return
        pages = _MERGED_PAGES
