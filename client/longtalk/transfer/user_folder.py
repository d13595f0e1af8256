"""Reads the folder that `export_user` wrote, and refuses one that is damaged in any way.

Other imports skip what they cannot use. Here, a skipped line could be the one that keeps a text hidden.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NoReturn

from google.protobuf.json_format import ParseError
from pydantic import BaseModel, ConfigDict, ValidationError

from longtalk.errors import InvalidRequestError
from longtalk.messages import first_problem, to_message
from longtalk.transfer.builder import IDENTIFIER, MAX_NOTE_CHARS, Builder
from longtalk.transfer.export import as_first_written
from longtalk.transfer.hides import Place, read_hide, seconds
from longtalk.transfer.readers.plain import read_lines
from longtalk.transfer.records import Record, read_records
from longtalk.transfer.sources import READ_ERRORS, Source, unreadable
from longtalk.v1 import longtalk_pb2 as pb

NOTES = ""
"""Stands for the notes where a session's id is asked for."""
CORRECTS, FORGETS = "corrects", "forgets"
"""The keys in a note's metadata that name an item. Only the first release wrote the second."""
_ITEM_ID = re.compile(r"[\w-]{1,200}:\d{1,9}", re.ASCII)


class Listed(BaseModel):
    """A session in `user.json`. The first release counted only its messages."""

    model_config = ConfigDict(strict=True)

    session_id: str
    file: str
    private: bool
    message_count: int
    event_count: int = 0


class _Index(BaseModel):
    model_config = ConfigDict(strict=True)

    sessions: list[Listed]
    note_event_count: int = 0
    hide_count: int | None = None


@dataclass(frozen=True, slots=True)
class Logged:
    session_id: str
    event: pb.Event
    received_s: float


@dataclass(frozen=True, slots=True)
class UserFolder:
    sessions: list[Listed]
    log: list[Logged]
    """The events of all the sessions and the notes, in the order in which the server got them."""
    hides: list[pb.Hide]


def read_user_folder(folder: Path) -> UserFolder:
    """Raises InvalidRequestError with the name of the first damaged file, and the cause."""
    if not folder.is_dir():
        _refuse(folder, "there is no such folder")
    if not (folder / "user.json").exists():
        _refuse(
            folder,
            "it has no user.json, so its export was cut off, or it is not from `longtalk export --user`. "
            "For any other input, name a session with --session ID",
        )
    index = _index(folder)
    _single(_source(folder, "profile.json"))
    log = [each for listed in index.sessions for each in _session(_source(folder, listed.file), listed)]
    log += _notes(_source(folder, "notes.jsonl"), index.note_event_count)
    log.sort(key=lambda each: each.received_s)
    if index.hide_count is None and not (folder / "hides.jsonl").exists():
        return UserFolder(index.sessions, log, [])
    hides = _hides(_source(folder, "hides.jsonl"), index, log)
    return UserFolder(index.sessions, log, list(hides))


def _index(folder: Path) -> _Index:
    source = _source(folder, "user.json")
    fields = _single(source)
    with _reading(source.name):
        index, seen = _Index.model_validate(fields), {NOTES}
        for listed in index.sessions:
            if listed.session_id in seen or not IDENTIFIER.fullmatch(listed.session_id):
                raise InvalidRequestError(
                    f"the session id {listed.session_id[:80]!r} is bad, or listed twice"
                )
            seen.add(listed.session_id)
    return index


def _source(folder: Path, name: str) -> Source:
    path = folder / name
    try:
        if "\0" in name or not path.resolve().is_relative_to(folder.resolve()):
            _refuse(folder / "user.json", f"the file {name!r} lies outside the folder")
        if not path.is_file():
            _refuse(path, "the file is missing")
        return Source(str(path), PurePosixPath(name), path.stat().st_size, lambda: path.open("rb"))
    except (*READ_ERRORS, RuntimeError, ValueError) as error:
        raise unreadable(str(path), error) from None


def _single(source: Source) -> dict[str, Any]:
    records = list(read_records(source))
    if len(records) != 1 or not isinstance(records[0].value, dict):
        _refuse(source.name, "it does not hold one JSON object")
    return records[0].fields


def _records(source: Source, least: int) -> Iterator[Record]:
    """Yields the lines, each of which has an id of its own."""
    seen = set[str]()
    for record in read_records(source):
        own_id = record.fields.get("id")
        if not (isinstance(own_id, str) and own_id and own_id.isprintable()) or own_id in seen:
            _refuse(f"{source.name}, {record.place}", "it has no id of its own")
        seen.add(own_id)
        yield record
    _require_count(source, len(seen), least, "lines")


def _lines(source: Source, least: int) -> Iterator[tuple[Record, float]]:
    """Yields a log's lines with the times of their arrival, which never go back, whatever the clocks did."""
    received_s = 0.0
    for record in _records(source, least):
        with _reading(f"{source.name}, {record.place}"):
            received_s = max(received_s, seconds("receive_time", record.fields["receive_time"]))
        yield record, received_s


def _session(source: Source, listed: Listed) -> Iterator[Logged]:
    problems, messages = list[str](), 0
    out = Builder({}, problems.append)
    for record, received_s in _lines(source, listed.event_count):
        fields = record.fields
        messages += "role" in fields
        if _is_blank(fields):
            with out.reading(record.place):
                out.link(fields["id"], fields["parent_id"] or "")
        elif "role" in fields and "parent_id" not in fields:
            out.skip(record.place, "'parent_id' is missing")
        else:
            yield from (Logged(listed.session_id, event, received_s) for event in read_lines([record], out))
        if problems:
            raise InvalidRequestError(f"{source.name}, {problems[0]}. Nothing was stored.")
    _require_count(source, messages, listed.message_count, "messages")


def _is_blank(fields: dict[str, Any]) -> bool:
    """A client's history over HTTP may hold an empty message, which no call stores again."""
    content = fields.get("content")
    parts = [{"text": content}] if isinstance(content, str) else content
    if fields.get("role") not in ("user", "system") or fields.get("status") == "erased":
        return False
    return isinstance(parts, list) and all(
        isinstance(part, dict) and not str(part.get("text", part)).strip() for part in parts
    )


def _notes(source: Source, least: int) -> Iterator[Logged]:
    for record, received_s in _lines(source, least):
        fields = record.fields
        if "erased" in fields or fields.get("status") == "erased":
            continue
        with _reading(f"{source.name}, {record.place}"):
            note = to_message(as_first_written(fields))
            if FORGETS not in note.metadata and not 0 < len(note.content.strip()) <= MAX_NOTE_CHARS:
                raise InvalidRequestError(f"the note is empty, or over {MAX_NOTE_CHARS:,} characters")
            for item_id in (note.metadata[key] for key in (CORRECTS, FORGETS) if key in note.metadata):
                _require_item_id(item_id)
        yield Logged(NOTES, pb.Event(id=fields["id"], message=note), received_s)


def _hides(source: Source, index: _Index, log: list[Logged]) -> Iterator[pb.Hide]:
    kinds: dict[Place, str | None] = {(e.session_id, e.event.id): e.event.WhichOneof("event") for e in log}
    sessions = {each.session_id for each in index.sessions}
    for record in _records(source, index.hide_count or 0):
        with _reading(f"{source.name}, {record.place}"):
            hide = read_hide(record.value)
            for span in hide.spans:
                if kinds.get((span.session_id, span.event_id)) not in ("message", "pinned", "slot_set"):
                    raise _unknown(span.session_id, span.event_id)
            # A session that is not listed was erased, and its requests with it.
            asked = hide.request_session_id, hide.request_message_id
            if hide.request_session_id in sessions and kinds.get(asked) != "message":
                raise _unknown(*asked)
            if hide.item_id:
                _require_item_id(hide.item_id)
        yield hide


def _unknown(session_id: str, event_id: str) -> InvalidRequestError:
    holder = f"the session {session_id[:80]!r}" if session_id else "the notes"
    return InvalidRequestError(f"the hide names the event {event_id[:80]!r}, which is not in {holder}")


def _require_item_id(item_id: str) -> None:
    if not _ITEM_ID.fullmatch(item_id):
        raise InvalidRequestError(f"{item_id[:80]!r} is not the id of an item")


def _require_count(source: Source, count: int, least: int, noun: str) -> None:
    """A session may have grown between its listing and its export, so only fewer is wrong."""
    if count < least:
        _refuse(source.name, f"it is cut off, with {count:,} of the {least:,} {noun} that user.json counts")


@contextmanager
def _reading(place: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        _refuse(place, first_problem(error))
    except KeyError as error:
        _refuse(place, f"{error} is missing")
    except (InvalidRequestError, ParseError) as error:
        _refuse(place, str(error).rstrip("."))
    except (TypeError, ValueError):
        _refuse(place, "a field has the wrong type")


def _refuse(place: Path | str, cause: str) -> NoReturn:
    raise InvalidRequestError(f"{place}: {cause}. Nothing was stored.") from None
