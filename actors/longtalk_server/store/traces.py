"""How a trace is stored. What it quotes of its own session is stored as references into the log.

The quoted passages are zlib's preset dictionary, so zlib itself finds them in the text. Erasing a message
deletes every later trace, so a trace never outlives what it refers to.
"""

import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

from msgspec import convert, msgpack, to_builtins
from sqlalchemy import Connection

from longtalk_server.domain.events import Message
from longtalk_server.memory.prompt.snapshot import ALONG, Considered, LeftOut, Trace
from longtalk_server.store.database import unpack
from longtalk_server.store.log import events_at

FORMAT = "3"
FORMATS = FORMAT, "1 zlib", "1"
"""Those that are read."""

_COMMON = (
    b"Monday,Tuesday,Wednesday,Thursday,Friday,Saturday,Sunday,[Today is  in UTC]\n"
    b"[Notes from earlier work on this]\nThe user said:\n\n  (assistant: [End of notes]\n"
    b"[Quoted from earlier]\n\nuser: \nassistant: [End of quotes]"
    b"\xd9\x21too little to do with the message\xbfsays the same as a better match\xacno room left"
    b"\xb9the turn needed no recall\xd9\x2btoo far below the best match for its length"
    b"\xb5already in the prompt\xb1goes with a match\xd9\x2ebelongs to an episode that the message touches"
    b"\xa8snapshot\xa6before\xa4text\xa8recalled\xaacandidates\xa8directed\xff\xa7widened\xc2\xa5focus"
    b"\xa7shifted\xa7regions\xa6tokens\xa6system\xa6window\xa7journal\xa4tail\xa6recall\xa4kept\xa6images\x90"
    b"\xabimages_from\xa0\xa6across\xc2\xa3day\xaaslots_from\x90\xa6rounds\x90\xafsends_reasoning\xc2"
    b"\xa5slots\xa7archive\xa4told\xa6answer\xa9neighbour\xa6phrase\xa8keywords\xa7meaning\xa7message"
    b"\xa8exchange"
)
"""What most traces hold. It is part of the format, and must not change."""

_RECORDS = "recalled", "candidates"
_OF_RECORD = [each.name for each in fields(Considered)]
"""A record is a row of values in this order, so a new field goes at the end, with a default."""
_STEPS = 256
"""A score that is a whole number of these parts of one, as most are, is stored as that number."""

_Quoted = list[tuple[int, int, int]]


def pack_trace(connection: Connection, key: str, trace: Trace) -> bytes:
    own = (each.span for each in trace.recalled if not each.session and each.span.start >= 0)
    quoted = [(span.seq, span.start, span.end) for span in own]
    packer = zlib.compressobj(zdict=_dictionary(quoted, _texts(connection, key, [quoted])))
    plain = to_builtins(trace, builtin_types=(bytes,))
    plain |= {name: [*map(_as_row, plain[name])] for name in _RECORDS}
    return msgpack.encode((quoted, packer.compress(msgpack.encode(plain)) + packer.flush()))


def unpack_traces(connection: Connection, key: str, rows: Sequence[Any]) -> dict[int, Trace]:
    """Takes rows of a reply's seq, a format and a body."""
    traces = {reply: _of_format_1(body) for reply, stamp, body in rows if stamp != FORMAT}
    packed = {
        reply: msgpack.decode(body, type=tuple[_Quoted, bytes])
        for reply, stamp, body in rows
        if stamp == FORMAT
    }
    texts = _texts(connection, key, [quoted for quoted, _ in packed.values()])
    for reply, (quoted, body) in packed.items():
        with suppress(zlib.error):  # An erasure came between the two reads, and has deleted this trace.
            plain = msgpack.decode(zlib.decompressobj(zdict=_dictionary(quoted, texts)).decompress(body))
            traces[reply] = convert(plain | {name: [*map(_of_row, plain[name])] for name in _RECORDS}, Trace)
    return traces


def _as_row(record: dict[str, Any]) -> list[Any]:
    record = _rescaled(record, lambda score: int(score * _STEPS) if score * _STEPS % 1 == 0 else score)
    record["span"] = [*record["span"].values()]
    return [record[name] for name in _OF_RECORD]


def _of_row(row: list[Any]) -> dict[str, Any]:
    record = dict(zip(_OF_RECORD, row, strict=False))
    record["span"] = dict(zip(("seq", "start", "end"), record["span"], strict=True))
    return _rescaled(record, lambda score: score / _STEPS if isinstance(score, int) else score)


def _rescaled(record: dict[str, Any], scale: Callable[[float], float]) -> dict[str, Any]:
    matches = [(name, scale(added)) for name, added in record["matches"]]
    return record | {"score": scale(record["score"]), "matches": matches}


def _texts(connection: Connection, key: str, quoted: Sequence[_Quoted]) -> dict[int, str]:
    found = events_at(connection, key, {seq for each in quoted for seq, _, _ in each})
    return {each.seq: each.text for each in found if isinstance(each, Message)}


def _dictionary(quoted: _Quoted, texts: Mapping[int, str]) -> bytes:
    return "".join(texts.get(seq, "")[start:end] for seq, start, end in quoted).encode() + _COMMON


def _of_format_1(blob: bytes) -> Trace:
    trace, plain = unpack(blob, Trace), unpack(blob, dict[str, Any])
    recalled = map(_with_grounds, trace.recalled, plain.get("recalled", ()))
    candidates = map(_with_grounds, trace.candidates, plain.get("candidates", ()))
    return replace(trace, recalled=tuple(recalled), candidates=tuple(candidates))


def _with_grounds(record: Considered, plain: Mapping[str, Any]) -> Considered:
    """They may be only text: a cause and "; " if there was one, then "keywords 0.81, meaning 0.40"."""
    if record.cause or record.matches:
        return record
    if (reason := plain["reason"]) == ALONG:
        return replace(record, matches=((ALONG, 0),))
    cause = next((each for each in LeftOut if reason.startswith(f"{each};")), None)
    matches = tuple((name, float(added)) for name, added in re.findall(r"(\w+) (\d+\.\d+)", reason))
    return replace(record, cause=cause, matches=matches)
