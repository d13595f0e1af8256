"""Finds where a stateless client's history leaves the session's tree. All calls block."""

import hashlib
import json
import threading
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

from longtalk_server.domain.chat import parsed_arguments
from longtalk_server.domain.events import Draft
from longtalk_server.store import Store
from longtalk_server.store.sessions import Session

_CACHED_MESSAGES = 500_000


def canonical(message: Draft) -> bytes:
    """Equal for messages that differ only in how a client serialises them."""
    calls = [(call.id, call.name, parsed_arguments(call.arguments)) for call in message.tool_calls]
    name = "" if message.role == "tool" else message.name
    fields = [message.role, name, message.text.strip(), calls, message.tool_call_id]
    return hashlib.blake2b(json.dumps(fields, sort_keys=True).encode(), digest_size=16).digest()


@dataclass(slots=True)
class _Tree:
    epoch: int
    newest: int = -1
    children: dict[tuple[int | None, bytes], list[int]] = field(default_factory=lambda: defaultdict(list))
    """By parent and canonical form. A tombstone stands under its role alone."""
    unsaid: dict[int, int | None] = field(default_factory=dict)
    """Stored system messages, which a history is matched without, and the message before each."""


class Transcripts:
    """Keeps the trees of recent sessions, as hashes, so that a known message is read from the store once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._trees: dict[str, _Tree] = {}
        self._lock = threading.Lock()

    def match(self, session: Session, history: Sequence[Draft]) -> tuple[int, str]:
        """How many leading messages the session has, and the id of the last of them.

        A tombstone matches any message of its role, so a client that still holds erased text does not
        bring it back.
        """
        tree = self._caught_up(session)
        matched, ends = 0, list[int]()
        for message in history:
            parents: Sequence[int | None] = ends or [None]
            exact, erased = (
                [child for parent in parents for child in tree.children.get((parent, form), ())]
                for form in (canonical(message), message.role.encode())
            )
            if not (following := exact + (erased if matched < len(history) - 1 else [])):
                break
            matched, ends = matched + 1, following
        with self._lock:
            self._trees[session.key] = tree
            while sum(len(held.children) + 100 for held in self._trees.values()) > _CACHED_MESSAGES:
                del self._trees[next(iter(self._trees))]
        return matched, self._store.log.ids(session.key, [max(ends)])[max(ends)] if ends else ""

    def retried(self, session: Session, new: Sequence[Draft]) -> str:
        """Returns the id of the last of these messages if the session ends in them and a failed reply.

        Clients retry by themselves, and a retry must not store its messages twice.
        """
        log, key = self._store.log, session.key
        if (
            session.head is None
            or (head := log.messages_at(key, [session.head])[session.head]).status != "failed"
        ):
            return ""
        stored = list(islice(log.messages(key, log.path(key, head.parent), newest_first=True), len(new)))
        return stored[0].id if list(map(canonical, reversed(stored))) == list(map(canonical, new)) else ""

    def _caught_up(self, session: Session) -> _Tree:
        with self._lock:  # Taken out while in use, so that no two threads share it.
            tree = self._trees.pop(session.key, None)
        if tree is None or tree.epoch != session.epoch:
            tree = _Tree(session.epoch)
        for message in self._store.log.messages(session.key, after=tree.newest):
            tree.newest = message.seq
            parent = None if message.parent is None else tree.unsaid.get(message.parent, message.parent)
            if message.role == "system":
                tree.unsaid[message.seq] = parent
            else:
                form = message.role.encode() if message.status == "erased" else canonical(message)
                tree.children[parent, form].append(message.seq)
        return tree
