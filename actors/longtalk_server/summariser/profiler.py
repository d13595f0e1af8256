"""Profile jobs: bring one session's part of its user's profile up to date. All calls block."""

from longtalk_server.domain.events import Correction, Path
from longtalk_server.domain.hides import says_anything
from longtalk_server.domain.spans import NOTES
from longtalk_server.memory.journal.entries import entries_of, lasting_sentences, note_entries
from longtalk_server.memory.journal.joining import join
from longtalk_server.memory.journal.profile import Entry
from longtalk_server.store import Store
from longtalk_server.store.sessions import Session
from longtalk_server.text.concepts import Concepts

RECENT_EVENTS = 4_000
"""Before this many newest events, a job reads only lasting messages and those already in the profile."""


def update_profile(store: Store, key: str, concepts: Concepts) -> None:
    """Rewrites the session's entries. Raises ConflictError if the profile changed in the meantime."""
    owner = store.sessions.by_key(key).owner
    store.adopt(owner)  # A cluster that is being replaced may have flagged more.
    version, _ = store.profiles.counters(owner)
    session, profile = store.sessions.by_key(key), store.profiles.whole(owner)
    held = {entry.statement.span.seq for entry in profile if entry.statement.session == session.session_id}
    path = Path() if session.private else store.log.path(key, session.head)
    if session.session_id == NOTES:
        entries = _notes(store, session, path, concepts)
    else:
        entries = _said(store, session, path, held, concepts)
    store.profiles.save(session, version, join(profile, session.session_id, entries))


def _said(store: Store, session: Session, path: Path, held: set[int], concepts: Concepts) -> list[Entry]:
    key, shared, first = session.key, store.shared_readings, max(session.version - RECENT_EVENTS, 0)
    readings = (
        *shared.at(key, [seq for seq in held if seq < first]).values(),
        *shared.lasting_before(key, first),
        *shared.since(key, first=first),
    )
    corrections = [each for each in store.log.directives(key) if isinstance(each, Correction)]
    said = lasting_sentences([each for each in readings if each.seq in path], corrections, concepts)
    seqs = {each.member.statement.span.seq for each in said}
    return entries_of(session.session_id, said, store.log.ids(key, seqs), store.vectors.at(key, seqs))


def _notes(store: Store, session: Session, path: Path, concepts: Concepts) -> list[Entry]:
    readings = {reading.seq: reading for reading in store.readings.since(session.key, first=0)}
    messages = (each for each in store.log.messages(session.key, path) if says_anything(each.text))
    notes = [(message, readings[message.seq]) for message in messages if message.seq in readings]
    return note_entries(notes, store.vectors.at(session.key, readings), concepts)
