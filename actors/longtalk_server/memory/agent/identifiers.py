"""The ids that tools deal in. A later call needs one exactly, and no question comes to recall it.

An id is the whole value of a field that a tool took or returned. Its key or its shape tells it from a
word or an amount. Text inside a longer value, such as a file that was read, holds none.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from longtalk_server.domain.events import Message, body
from longtalk_server.domain.spans import Span

READ_CHARS = 16_000
MAX_IDENTIFIERS = 200
_DISTINCT_CHARS = 5
"""An id of this length is taken to be meant wherever it appears. A shorter one counts only as a field."""
_LONG_NUMBER_DIGITS = 6

_JSON_OPENING = re.compile(r'[\s\[{]*"')
_JSON_TOKEN = re.compile(
    r'"(?P<string>(?:[^"\\]|\\.)*+)(?:"(?P<colon>\s*:)?|\\?\Z)|(?P<number>-?\d[\d.eE+-]*)', re.S
)
_PLAIN_FIELD = re.compile(
    r"""(?<![\w-])(?P<key>\w[\w-]{0,39})["']?[ ]?[:=：#][ ]?["'#]?(?P<value>[A-Za-z0-9_-]++)(?![(\[]|\.\w)"""
)
_KEY = re.compile(r"[\w -]{1,40}")
_WORD = re.compile(r"[\w-]+", re.ASCII)
_TOKEN = re.compile(r"\w[\w.:/@-]{0,79}", re.ASCII)
_CODE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\w[\w-]{3,62}\w", re.ASCII)
_NOT_A_CODE = re.compile(r"\d{4}-\d\d-\d\d.*|[a-z_-]+\d{1,3}|\d+[a-z]{1,3}")
"""A date, a name with a version such as utf-8, and a quantity with its unit are not codes."""
_KEY_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+s?(?![a-z])|编号|号码?")

_ID_WORDS = frozenset({"id", "uid", "uuid", "guid", "pid", "sku", "编号"})
_REFERENCE_WORDS = frozenset({"number", "num", "no", "code", "ref", "reference", "号", "号码"})
_MEASURE_WORDS = frozenset(
    {"amount", "price", "cost", "total", "balance", "count", "size", "byte", "length", "limit", "offset"}
    | {"token", "time", "timestamp", "timeout", "date", "at", "created", "updated", "duration", "ms"}
    | {"second"}
)


@dataclass(slots=True)
class Identifier:
    text: str
    label: str = ""
    """The key under which it first stood."""
    spans: list[Span] = field(default_factory=list)
    used: bool = False
    """A call or a speaker has named it, and not only a result."""


@dataclass(frozen=True, slots=True)
class _Field:
    key: str
    value: str
    span: Span


def identifiers(messages: Sequence[Message]) -> list[Identifier]:
    """Returns the ids, with the likeliest to be needed first. A conversation without tools has none.

    Labels take turns, newest first, so that one long list cannot crowd out the rest. Ids in use get two.
    """
    fields = _ids_among([each for message in messages for each in _fields(message)])
    if not fields:
        return []
    found: dict[str, Identifier] = {}
    for each in fields:
        known = found.setdefault(each.value, Identifier(each.value))
        known.label = known.label or each.key
    mentions = {(each.span, each.value) for each in fields}
    for message in messages:
        words = _WORD.finditer(body(message), endpos=READ_CHARS)
        distinct = (word for word in words if word[0] in found and len(word[0]) >= _DISTINCT_CHARS)
        mentions.update((Span(message.seq, *word.span()), word[0]) for word in distinct)
    results = {message.seq for message in messages if message.role == "tool"}
    for span, text in sorted(mentions):
        found[text].spans.append(span)
        found[text].used |= span.seq not in results
    places: Counter[tuple[bool, str]] = Counter()
    ranks = {}
    for known in sorted(found.values(), key=lambda known: known.spans[-1], reverse=True):
        places[kind := (known.used, known.label)] += 1
        ranks[known.text] = places[kind] * (1 if known.used else 2)
    return [found[text] for text in sorted(ranks, key=ranks.__getitem__)[:MAX_IDENTIFIERS]]


def _ids_among(fields: Sequence[_Field]) -> list[_Field]:
    """Besides the plain cases, a code in capitals is an id if its key holds like codes with digits."""
    values = {each.value for each in fields if _is_id(each)}
    shapes = {(each.key, len(each.value)) for each in fields if each.value.isupper() and _is_code(each.value)}
    return [
        each
        for each in fields
        if _is_id(each)
        or (each.value in values and len(each.value) >= _DISTINCT_CHARS)
        or (each.value.isupper() and (each.key, len(each.value)) in shapes)
    ]


def _is_id(each: _Field) -> bool:
    value, noun = each.value, _noun(each.key)
    if noun in _ID_WORDS:
        return True
    if noun in _REFERENCE_WORDS and (value.isdigit() or value.isupper()):
        return len(value) >= _DISTINCT_CHARS - 1
    if value.isdigit():
        return len(value) >= _LONG_NUMBER_DIGITS and noun not in _MEASURE_WORDS
    return _is_code(value)


def _is_code(value: str) -> bool:
    return bool(_CODE.fullmatch(value)) and not _NOT_A_CODE.fullmatch(value)


def _noun(key: str) -> str:
    """Returns the key's last word in the singular, which says what kind of thing its value is."""
    word: str = "".join(_KEY_WORDS.findall(key)[-1:]).lower()
    return word.removesuffix("s") if len(word) > 2 else word


def _fields(message: Message) -> Iterator[_Field]:
    """Yields the fields of a result, or of a message's calls, whose values are single tokens."""
    if not (message.role == "tool" or message.tool_calls):
        return
    text, is_call = body(message)[:READ_CHARS], message.role != "tool"
    if is_call or _JSON_OPENING.match(text):
        located = _json_fields(text, len(message.text) if is_call else 0)
    else:
        located = _plain_fields(text)
    for key, start, end in located:
        if _TOKEN.fullmatch(text, start, end) and end < READ_CHARS:
            yield _Field(key, text[start:end], Span(message.seq, start, end))


def _json_fields(text: str, start: int) -> Iterator[tuple[str, int, int]]:
    """Scans instead of parsing, since the text may be cut off and each value's place is needed."""
    key = ""
    for token in _JSON_TOKEN.finditer(text, start):
        if not token["colon"]:
            yield key, *token.span("number" if token["number"] else "string")
        elif _is_code(token["string"]):  # An object may be keyed by ids.
            yield "", *token.span("string")
        else:
            key = token["string"] if _KEY.fullmatch(token["string"]) else ""


def _plain_fields(text: str) -> Iterator[tuple[str, int, int]]:
    """Yields a result that is one code, or the `key: value` pairs whose key names an id."""
    if _is_code(value := text.strip()):
        yield "", text.index(value), text.index(value) + len(value)
    for match in _PLAIN_FIELD.finditer(text):
        if _noun(match["key"]) in _ID_WORDS | _REFERENCE_WORDS and any(map(str.isdigit, match["value"])):
            yield match["key"], *match.span("value")
