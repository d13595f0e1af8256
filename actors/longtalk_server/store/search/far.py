"""Reads what a search needs from beyond a coordinator's RAM, in a few queries however long the log is."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import msgspec
from sqlalchemy import ColumnElement, Connection, Engine, Table, func, literal_column, select

from longtalk_server.domain.events import Message, Path
from longtalk_server.domain.readings import READER_VERSION
from longtalk_server.domain.spans import Span
from longtalk_server.domain.vectors import Vectors
from longtalk_server.memory.search.far import MAX_POSTINGS, FarMessage, Lead, Postings
from longtalk_server.store.database.packing import unpack_reading
from longtalk_server.store.images import with_descriptions
from longtalk_server.store.log import path_to
from longtalk_server.store.masks import masks_where
from longtalk_server.store.schema import chunks, embeddings, events, hidden_spans, readings, sessions
from longtalk_server.store.search.keywords import postings_query, word
from longtalk_server.store.search.vectors import decode_vectors, vectors_in
from longtalk_server.store.sessions import MAY_LEND, Session, owner_of

Places = Mapping[str, Collection[int]]
"""Seqs, by the key of their session."""
COUNTED_SESSIONS = 500
"""A term's rarity is judged against the chunks of so many of the newest sessions."""


@dataclass(frozen=True, slots=True)
class Reach:
    """What one search may read."""

    tenant: str
    user_id: str
    across: bool
    """Whether it reads the user's other sessions."""
    session: Session | None = None
    path: Path = Path()  # noqa: RUF009 (it is frozen)
    before: int = 0
    """The session's own messages count only below this seq."""

    @property
    def owner(self) -> str:
        return owner_of(self.tenant, self.user_id)

    @property
    def key(self) -> str:
        return self.session.key if self.session else ""


class FarStore:
    def __init__(self, engine: Engine, space: int) -> None:
        self._engine, self._vectors = engine, vectors_in(space).add_columns(embeddings.c.session)

    def postings(self, reach: Reach, terms: Iterable[str]) -> tuple[Postings, int]:
        """Returns the newest chunks that hold each term, and the number of chunks to judge them by.

        These leads name their sessions by key.
        """
        owner, postings = reach.owner, {}
        within = "" if reach.across else f" {word(owner, reach.key)}"
        given = {"own": reach.key, "before": reach.before, "most": MAX_POSTINGS}
        with self._engine.connect() as connection:
            query = postings_query(connection)
            for term in terms:
                rows = connection.execute(query, {"words": word(owner, term) + within, **given}).all()
                postings[term] = [Lead(key, Span(seq, start, end)) for key, seq, start, end in rows]
            newest = select(sessions.c.chunks).where(_readable(reach)).order_by(sessions.c.updated.desc())
            size = connection.scalar(select(func.sum(newest.limit(COUNTED_SESSIONS).subquery().c.chunks)))
        return postings, size or 0

    def messages(self, reach: Reach, wanted: Places) -> dict[str, list[FarMessage]]:
        """Returns those of the messages that are in reach and on a current branch, by their session's key.

        They are masked. One that is not indexed yet is left out, since it may turn out to be off the record.
        """
        with self._engine.connect() as connection:
            lenders = self._lenders(connection, reach, wanted)
            places = {
                key: [seq for seq in wanted[key] if seq in path and (key != reach.key or seq < reach.before)]
                for key, (_, path) in lenders.items()
            }
            spans, rows = defaultdict(list), defaultdict[tuple[str, int], dict[Span, Vectors]](dict)
            columns = chunks.c.session, chunks.c.seq, chunks.c.span_start, chunks.c.span_end
            for key, *span in connection.execute(select(*columns).where(at(chunks, places))).all():
                spans[key, span[0]].append(Span(*span))
            for *row, key in connection.execute(self._vectors.where(at(embeddings, places))).all():
                rows[key, row[0]] = dict(zip(*decode_vectors([row]), strict=True))
            bodies = select(events.c.session, events.c.body).where(
                at(events, places), events.c.kind == "message"
            )
            stored = connection.execute(bodies).all()
            marked = select(readings.c.session, readings.c.seq, readings.c.body).where(
                at(readings, places), readings.c.is_apart, readings.c.reader == READER_VERSION
            )
            apart = {(key, seq): unpack_reading(body) for key, seq, body in connection.execute(marked)}
            masks, found = (
                masks_where(connection, at(hidden_spans, places)),
                defaultdict[str, list[FarMessage]](list),
            )
            for key, body in stored:
                (message,) = with_descriptions(connection, key, [msgspec.json.decode(body, type=Message)])
                if message.status != "erased" and (place := (key, message.seq)) in spans:
                    whole = FarMessage(
                        lenders[key][0], message, sorted(spans[place]), rows[place], apart.get(place)
                    )
                    found[key].append(whole.under(masks[key].get(message.seq, ())))
        return found

    def _lenders(
        self, connection: Connection, reach: Reach, keys: Iterable[str]
    ) -> dict[str, tuple[str, Path]]:
        """Returns each readable session's id, which is empty for the search's own, and its current branch."""
        at_head = (events.c.session == sessions.c.key) & (events.c.seq == sessions.c.head)
        columns = (
            sessions.c.key,
            sessions.c.session_id,
            sessions.c.head,
            events.c.run_start,
            events.c.run_parent,
        )
        query = select(*columns).join(events, at_head).where(sessions.c.key.in_(keys), _readable(reach))
        lenders = {}
        for key, name, head, run_start, run_parent in connection.execute(query).all():
            if key == reach.key:
                lenders[key] = "", reach.path
            else:
                lenders[key] = (
                    name,
                    Path(((run_start, head),)) if run_parent is None else path_to(connection, key, head),
                )
        return lenders


def at(table: Table, places: Places) -> ColumnElement[bool]:
    """Matches the table's rows for those messages.

    The condition is written as text, since building and compiling it takes longer than running it. It holds
    only integers and the hexadecimal keys that the server made.
    """
    each = (
        f"{table.name}.session = '{bytes.fromhex(key).hex()}'"
        f" AND {table.name}.seq IN ({','.join(f'{seq:d}' for seq in seqs)})"
        for key, seqs in places.items()
        if seqs
    )
    return literal_column(f"({' OR '.join(each) or '0 = 1'})")


def _readable(reach: Reach) -> ColumnElement[bool]:
    if not reach.across:
        return sessions.c.key == reach.key
    of_user = (sessions.c.tenant == reach.tenant) & (sessions.c.user_id == reach.user_id)
    return of_user & MAY_LEND
