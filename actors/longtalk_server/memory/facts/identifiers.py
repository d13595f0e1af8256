"""The ids that tools deal in. A later call needs one exactly, and no question comes to recall it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from longtalk_server.domain.events import Message, body
from longtalk_server.domain.spans import Span

READ_CHARS = 16_000
MAX_IDENTIFIERS = 200

_KEY_OR_ID = re.compile(
    r'"(?P<key>[A-Za-z_]{1,40})"\s*:'
    r"|(?<![\w-])(?P<id>(?=[\w-]*\d)(?!\d{4}-\d\d-\d\d)(?=[\w-]*[A-Za-z])\w[\w-]{3,62}\w|[A-Z]{6,12})(?![\w-])",
    re.ASCII,
)


@dataclass(slots=True)
class Identifier:
    text: str
    label: str = ""
    """The JSON key under which it first stood."""
    spans: list[Span] = field(default_factory=list)
    used: bool = False
    """A call or a speaker has named it, and not only a result."""


def identifiers(messages: Sequence[Message]) -> list[Identifier]:
    """The likeliest to be needed come first. A conversation without tools has none.

    Labels take turns, newest first, so that one long list cannot crowd out the rest. Ids in use get two.
    """
    if not any(message.role == "tool" for message in messages):
        return []
    found: dict[str, Identifier] = {}
    for message in messages:
        label = ""
        for match in _KEY_OR_ID.finditer(body(message), endpos=READ_CHARS):
            if not match["id"]:
                label = match["key"]
                continue
            # Put back at the end, so that the order is that of the last mention.
            seen = found[match["id"]] = found.pop(match["id"], Identifier(match["id"]))
            seen.label = seen.label or label
            seen.spans.append(Span(message.seq, *match.span()))
            seen.used |= message.role != "tool"
    places: Counter[tuple[bool, str]] = Counter()
    ranks = {}
    for each in reversed(found.values()):
        places[kind := (each.used, each.label)] += 1
        ranks[each.text] = places[kind] * (1 if each.used else 2)
    return [found[text] for text in sorted(ranks, key=ranks.__getitem__)[:MAX_IDENTIFIERS]]
