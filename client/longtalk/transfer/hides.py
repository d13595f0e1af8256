"""Hides on their way out of one server and into another, where every event has a new id."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any

from google.protobuf.json_format import Parse

from longtalk import _user_calls as user_calls
from longtalk._calls import Call, Scope
from longtalk.client import Client
from longtalk.errors import InvalidRequestError, NotFoundError
from longtalk.messages import checked_time
from longtalk.v1 import longtalk_pb2 as pb

SPANS_KEY = "hidden_spans"
"""The key under which a line of a session's export lists what is hidden of it."""
_REQUEST_SPANS = 2_000
_KINDS = "forget", "off_record"
_ID = re.compile(r"[0-9a-f]{32}")

Place = tuple[str, str]
"""A session's id, which is empty for the notes, and an event's."""
Arriving = Mapping[str, Sequence[pb.ArrivingSpan]]
"""What is hidden of each event of a session, by its id in the export."""
Naming = Callable[[str, str], str]
"""Given a place in the export, returns the id that its event has here, or "" if it has none."""


def hidden_spans(hides: Iterable[pb.Hide]) -> Mapping[Place, list[dict[str, Any]]]:
    """Returns what each event's line has under `SPANS_KEY`."""
    found = defaultdict[Place, list[dict[str, Any]]](list)
    for hide in hides:
        named = {"hide_id": hide.id, "kind": hide.kind, "create_time": hide.create_time}
        for span in () if hide.undo_time else hide.spans:
            found[span.session_id, span.event_id].append(named | {"start": span.start, "end": span.end})
    return found


def read_spans(event_id: str, spans: Iterable[Mapping[str, Any]]) -> list[pb.Hide]:
    """Reads what a line has under `SPANS_KEY`, as a piece of a hide for each span."""
    return [
        read_hide({**span, "id": span["hide_id"], "spans": [{**span, "event_id": event_id}]})
        for span in spans
    ]


def read_hide(fields: object) -> pb.Hide:
    """Raises InvalidRequestError or ParseError for a hide that the server would refuse."""
    hide = Parse(json.dumps(fields), pb.Hide(), ignore_unknown_fields=True)
    if not _ID.fullmatch(hide.id) or hide.kind not in _KINDS:
        raise InvalidRequestError(f"a hide needs an id of 32 hex digits, and the kind {' or '.join(_KINDS)}")
    seconds("create_time", hide.create_time)
    if hide.undo_time:
        seconds("undo_time", hide.undo_time)
    if not all(0 <= span.start <= span.end for span in hide.spans):
        raise InvalidRequestError("a hidden span starts before 0, or after its end")
    return hide


def seconds(field: str, time: str) -> float:
    try:
        return checked_time(datetime.fromisoformat(time)).timestamp()
    except ValueError:
        raise InvalidRequestError(f"{field} {time[:40]!r} is no time that a calendar holds") from None


def derived_id(*names: str) -> str:
    """Returns an id for a hide, which every run of one import gives it."""
    return hashlib.sha256("\0".join(names).encode()).hexdigest()[:32]


def arriving(hides: Iterable[pb.Hide]) -> Mapping[str, Arriving]:
    """Returns, for each session, what its events must be stored with, lest an import stop before the hide."""
    found = defaultdict[str, dict[str, list[pb.ArrivingSpan]]](dict)
    for hide in hides:
        for span in () if hide.undo_time else hide.spans:
            found[span.session_id].setdefault(span.event_id, []).append(
                pb.ArrivingSpan(stand_in_id=_stand_in(hide), kind=hide.kind, start=span.start, end=span.end)
            )
    return found


def renamed(hide: pb.Hide, stored_id: Naming) -> pb.Hide:
    """Returns the hide under the ids that hold here. It outlives a request or a source that is gone."""
    new = pb.Hide(id=hide.id, kind=hide.kind, create_time=hide.create_time, undo_time=hide.undo_time)
    if hide.request_message_id and (asked := stored_id(hide.request_session_id, hide.request_message_id)):
        new.request_session_id, new.request_message_id = hide.request_session_id, asked
    for span in hide.spans:
        if event_id := stored_id(span.session_id, span.event_id):
            new.spans.add(session_id=span.session_id, event_id=event_id, start=span.start, end=span.end)
    return new


class HideUpload:
    """Sends hides to a user, or to a session that names none."""

    def __init__(self, client: Client, holder: Scope) -> None:
        self._client, self._holder = client, holder

    def send(self, hide: pb.Hide) -> None:
        """Passes over a hide that is there already, since each call makes the server rebuild its prompts."""
        known = self._known.get((hide.kind, hide.request_message_id or hide.id, hide.create_time))
        if known and hide.undo_time and not known.undo_time:
            self._client._call(user_calls.unhide(self._holder, known.id))
        is_stood_in = _stand_in(hide) in self._ids
        if known and _places(hide) <= _places(known) and not is_stood_in:
            return
        for piece in _pieces(hide):
            self._client._call(Call("RestoreHides", pb.RestoreHidesRequest(**self._holder, hides=[piece])))

    @cached_property
    def _ids(self) -> set[str]:
        return {each.id for each in self._known.values()}

    @cached_property
    def _known(self) -> dict[tuple[str, str, str], pb.Hide]:
        """The server renames a hide after its request. One that it resolved by itself differs in its time."""
        with suppress(NotFoundError):
            hides = user_calls.whole_hides(self._client._list(user_calls.hide_pieces(self._holder)))
            return {(h.kind, name, h.create_time): h for h in hides for name in (h.id, h.request_message_id)}
        return {}


def _stand_in(hide: pb.Hide) -> str:
    return derived_id(hide.id, "stand-in")


def _places(hide: pb.Hide) -> set[tuple[str, str, int, int]]:
    return {(span.session_id, span.event_id, span.start, span.end) for span in hide.spans}


def _pieces(hide: pb.Hide) -> Iterator[pb.Hide]:
    fields: dict[str, Any] = {field.name: value for field, value in hide.ListFields()}
    for start in range(0, len(hide.spans) or 1, _REQUEST_SPANS):
        fields["spans"] = hide.spans[start : start + _REQUEST_SPANS]
        yield pb.Hide(**fields, stand_in_id=_stand_in(hide))
