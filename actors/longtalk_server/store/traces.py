"""Reads a stored trace, of this release or of one that recorded each passage's grounds only as text."""

import re
from dataclasses import replace

from longtalk_server.memory.prompt.snapshot import ALONG, Considered, LeftOut, Trace
from longtalk_server.store.database import unpack


def unpack_trace(blob: bytes) -> Trace:
    trace = unpack(blob, Trace)
    recalled, candidates = (tuple(map(_with_grounds, each)) for each in (trace.recalled, trace.candidates))
    return replace(trace, recalled=recalled, candidates=candidates)


def _with_grounds(record: Considered) -> Considered:
    """The text was a cause and "; " if there was one, then "keywords 0.81, meaning 0.40"."""
    if record.cause or record.matches:
        return record
    if record.reason == ALONG:
        return replace(record, matches=((ALONG, 0),))
    cause = next((each for each in LeftOut if record.reason.startswith(f"{each};")), None)
    matches = tuple((name, float(added)) for name, added in re.findall(r"(\w+) (\d+\.\d+)", record.reason))
    return replace(record, cause=cause, matches=matches)
