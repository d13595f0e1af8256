"""All of a user's data as a folder. Like a session's export, the layout only ever gains keys and files."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from longtalk.client import Client
from longtalk.errors import InvalidRequestError, NotFoundError
from longtalk.transfer.export import export_line
from longtalk.transfer.hides import Place, hidden_spans
from longtalk.v1 import longtalk_pb2 as pb

_NAME_CHARS = 40


def export_user(client: Client, user_id: str, folder: Path) -> int:
    """Fills a new or empty folder, and returns the number of sessions.

    `user.json` is written last, so a folder without it holds an export that was cut off.
    """
    user = client.user(user_id)
    profile = user.profile(include_values=True)  # First, so that an unknown user leaves no folder behind.
    hides = user.hides()  # Before the logs, so that no hide names an event that is newer than they are.
    logs = _Logs(hidden_spans(hides))
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise InvalidRequestError(f"{folder} is not empty. Name a new folder.")
        (folder / "sessions").mkdir()
        sessions = []
        for number, session in enumerate(client.sessions(user_id=user_id), 1):
            file = f"sessions/{_file_name(number, session.session_id)}"
            events = client.session(session.session_id, user_id=user_id).events()
            try:
                count = logs.write(folder / file, session.session_id, events)
            except NotFoundError:  # It was erased after it was listed.
                (folder / file).unlink()
            else:
                sessions.append(_as_dict(session) | {"file": file, "event_count": count})
        counts = {
            "note_event_count": logs.write(folder / "notes.jsonl", "", user.notes()),
            "hide_count": _write_lines(folder / "hides.jsonl", map(logs.hide_line, hides)),
        }
        _write_json(folder / "profile.json", _as_dict(profile))
        _write_json(folder / "user.json", {"user_id": user_id, "sessions": sessions, **counts})
    except OSError as error:
        raise InvalidRequestError(f"{folder} cannot be written: {error.strerror}.") from None
    return len(sessions)


@dataclass(frozen=True, slots=True)
class _Logs:
    hidden: Mapping[Place, list[dict[str, Any]]]
    written: set[Place] = field(default_factory=set)

    def write(self, file: Path, session_id: str, events: Iterable[pb.Event]) -> int:
        places = list[Place]()

        def line(event: pb.Event) -> str:
            if not event.HasField("erased"):
                places.append((session_id, event.id))
            return export_line(event, self.hidden.get((session_id, event.id), ()))

        count = _write_lines(file, map(line, events))
        self.written.update(places)
        return count

    def hide_line(self, hide: pb.Hide) -> str:
        """Leaves out the spans of what was erased during the export."""
        fields = _as_dict(hide)
        fields["spans"] = [s for s in fields["spans"] if (s["session_id"], s["event_id"]) in self.written]
        return json.dumps(fields, ensure_ascii=False)


def _file_name(number: int, session_id: str) -> str:
    """An id is any text. The number keeps names distinct where case is ignored, and unlike any device's."""
    words = re.sub(r"[^A-Za-z0-9_]+", "-", session_id)[:_NAME_CHARS]
    return f"{number:04}-{words.lstrip('-')}".rstrip("-") + ".jsonl"


def _write_lines(file: Path, lines: Iterable[str]) -> int:
    count = 0
    with file.open("wb") as out:
        for line in lines:
            out.write(f"{line}\n".encode())
            count += 1
    return count


def _write_json(file: Path, value: object) -> None:
    file.write_bytes(f"{json.dumps(value, ensure_ascii=False, indent=2)}\n".encode())


def _as_dict(message: Message) -> dict[str, Any]:
    return MessageToDict(message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)
