"""The digest that a tombstone keeps. The server and the importer must compute it alike, for good."""

import hashlib
from collections.abc import Iterable

from longtalk.transfer.marks import words_of

DIGESTS = 256
"""Enough to tell a message from its neighbours. But one wrong guess in so many fits as well."""


def short_digest(texts: Iterable[str], tool_names: Iterable[str]) -> int:
    """Leaves out what differs between two copies of a message: spacing, marks and the form of arguments."""
    said = "".join([*words_of(texts), *tool_names]).casefold()
    return hashlib.sha256(said.encode(errors="replace")).digest()[0]
