"""What an import adds to a message's words, and what it takes out of them.

Two imports of one message may differ in both, so a comparison of messages leaves them aside.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress

_NAME_CHARS = 80
_MARK = re.compile(r"\[(Attachment|(Attachment|Image) not imported): .*\](\n|\Z)")
_WIDGET = re.compile("\ue200([^\ue200\ue201]*)\ue201|[\ue203\ue204\ue206]")


def attached(name: str, text: str) -> str:
    return f"[Attachment: {_one_line(name)}]\n{text}"


def missing(name: str, *, is_image: bool) -> str:
    return f"[{'Image' if is_image else 'Attachment'} not imported: {_one_line(name)}]"


def words_of(parts: Iterable[str]) -> list[str]:
    """Returns the words that every import of the message has."""
    return without_widgets(" ".join(part for part in parts if not is_mark(part))).split()


def is_mark(part: str) -> bool:
    return bool(_MARK.match(part))


def without_widgets(text: str) -> str:
    """ChatGPT writes citations and cards between private characters. Only an entity's name is prose."""
    return _WIDGET.sub(_shown, text)


def _shown(widget: re.Match[str]) -> str:
    kind, _, details = (widget[1] or "").partition("\ue202")
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return str(json.loads(details)[1]) if kind == "entity" else ""
    return ""


def _one_line(name: str) -> str:
    return " ".join(name.split())[:_NAME_CHARS].encode(errors="replace").decode() or "unnamed"
