"""Restores a user from their export, as one history in the order in which it first happened.

The server heeds an imported request to forget against what it holds by then, so no session may run ahead of
the others. Each exported hide follows the events that it names. It then takes the place of whatever its
request came to here, or keeps the server from resolving that request at all, whichever of the two was first.
Until it comes, a stand-in that is stored with each event keeps its text hidden.
"""

import re
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import accumulate
from math import inf

from longtalk._calls import Call
from longtalk.client import Client
from longtalk.errors import ErasedError, NotFoundError, UnavailableError
from longtalk.transfer.hides import HideUpload, arriving, derived_id, renamed, seconds
from longtalk.transfer.upload import Tally, Upload, read_session
from longtalk.transfer.user_folder import CORRECTS, FORGETS, NOTES, Logged, UserFolder
from longtalk.v1 import longtalk_pb2 as pb

_READING_S, _POLL_S = 900.0, 0.1
_SENTENCE = re.compile(r".*?(?:[.!?](?=\s)|[。！？]|$)", re.MULTILINE)


class UserImport:
    def __init__(
        self, folder: UserFolder, client: Client, user_id: str, report: Callable[[str], None]
    ) -> None:
        """`report` gets a sentence for the user about each thing that is left out."""
        self.tally = Tally()
        self._folder, self._client, self._user, self._report = folder, client, client.user(user_id), report
        self._uploads: dict[str, Upload] = {}
        self._hides = HideUpload(client, {"user_id": user_id})
        self._hidden = arriving(folder.hides)
        self._sources = {each.event.id: each for each in folder.log}
        self._note_ids: dict[str, str] = {}
        """The user's id for each note of the export."""
        self._held_notes: dict[str | tuple[datetime, str], str] = {}
        """The ids of the notes that the user had before, by themselves and by their times and texts."""

    def run(self) -> Iterator[int]:
        """Yields the number of messages that each step dealt with."""
        self._open_sessions()
        self._read_notes()
        log, due, start = self._folder.log, self._hides_by_place(), 0
        for end in range(1, len(log) + 1):
            if end in due or end == len(log) or log[end].session_id != log[start].session_id:
                yield from self._play(log[start:end])
                self._restore(due.pop(end, ()))
                start = end
        self._restore(due.pop(0, ()))
        for upload in self._uploads.values():
            upload.finish()

    def _open_sessions(self) -> None:
        """A private session is so before its first message. One that is private here stays so."""
        events = defaultdict[str, list[pb.Event]](list)
        for each in self._folder.log:
            events[each.session_id].append(each.event)
        present = {each.session_id for each in self._client.sessions(user_id=self._user.id)}
        for listed in self._folder.sessions:
            session = self._client.session(listed.session_id, user_id=self._user.id)
            try:
                if listed.private or session.id not in present:
                    session.set_private(listed.private)
            except ErasedError:
                self._report(f"Skipped the session {session.id!r}, which was erased.")
            else:
                stored, hidden = read_session(session), self._hidden.get(session.id, {})
                self._uploads[session.id] = Upload(
                    events[session.id].__iter__, session, stored, self.tally, hidden
                )
        if self._folder.sessions and not self._uploads:
            raise ErasedError(
                f"These sessions of {self._user.id!r} were erased, and their ids cannot be used again. "
                "Name another user. Nothing was stored."
            )

    def _read_notes(self) -> None:
        with suppress(NotFoundError):  # The user is new.
            for event in self._user.notes():
                self._held_notes |= {event.id: event.id, _note_key(event): event.id}

    def _hides_by_place(self) -> dict[int, list[pb.Hide]]:
        """Groups the hides by how much of the log must be stored first.

        That takes in every message that is older than the hide. Stored after it, one with the words of a
        hidden message would pass for its copy, and be hidden too.
        """
        log = self._folder.log
        ends = {(each.session_id, each.event.id): end for end, each in enumerate(log, 1)}
        times = (
            seconds("time", e.event.message.time) if e.event.message.time else inf for e in reversed(log)
        )
        oldest_to_come = list(accumulate(times, min))[::-1]
        due = defaultdict[int, list[pb.Hide]](list)
        for hide in self._folder.hides:
            named = [(span.session_id, span.event_id) for span in hide.spans]
            named.append((hide.request_session_id, hide.request_message_id))
            older = bisect_right(oldest_to_come, seconds("create_time", hide.create_time))
            due[max(older, *(ends.get(place, 0) for place in named))].append(hide)
        return dict(due)

    def _play(self, stretch: Sequence[Logged]) -> Iterator[int]:
        events = [each.event for each in stretch]
        if stretch[0].session_id == NOTES:
            for note in events:
                if FORGETS in note.message.metadata:
                    self._forget(note)
                else:
                    self._remember(note)
        elif upload := self._uploads.get(stretch[0].session_id):
            yield from upload.play(events)
        else:
            self.tally.erased += (count := sum(event.HasField("message") for event in events))
            yield count

    def _restore(self, hides: Sequence[pb.Hide]) -> None:
        for hide in hides:
            new = renamed(hide, self._stored_id)
            new.item_id = self._item_id(hide.item_id)
            self._hides.send(new)

    def _remember(self, note: pb.Event) -> None:
        """Its request id keeps a note that was since erased here from being stored again."""
        note_id = self._held_notes.get(note.id) or self._held_notes.get(_note_key(note))
        if note_id is None:
            request = pb.RememberRequest(
                user_id=self._user.id,
                request_id=f"import-{derived_id(note.id)}",
                text=note.message.content,
                item_id=self._item_id(note.message.metadata.get(CORRECTS, "")),
                time=note.message.time,
                timezone=note.message.timezone,
                hidden=self._hidden.get(NOTES, {}).get(note.id),
            )
            note_id = str(self._client._call(Call("Remember", request)).note_id)
        self._note_ids[note.id] = note_id

    def _forget(self, call: pb.Event) -> None:
        """The first release kept only the item's id. Its echoes are found if the profile has the item."""
        event_id, _, offset = call.message.metadata[FORGETS].partition(":")
        source = self._sources.get(event_id)
        if not (source and self._stored_id(source.session_id, event_id) and source.event.HasField("message")):
            return  # It was erased.
        item_id, name = self._item_id(call.message.metadata[FORGETS]), derived_id(call.id)
        self._await_profile()
        try:
            self._user.forget(item_id, request_id=f"import-{name}")
        except NotFoundError:  # Its session is private by now, or this reader makes no item of the sentence.
            message, start = source.event.message, int(offset)
            text = message.content or "\n".join(part.text for part in message.parts if part.HasField("text"))
            end = found.end() if (found := _SENTENCE.match(text, start)) else start
            hide = pb.Hide(id=name, kind="forget", create_time=call.message.time)
            hide.item_id = call.message.metadata[FORGETS]
            hide.spans.add(session_id=source.session_id, event_id=event_id, start=start, end=max(start, end))
            self._restore([hide])

    def _await_profile(self) -> None:
        deadline = time.monotonic() + _READING_S
        request = pb.GetProfileRequest(user_id=self._user.id, page_size=1)
        while self._client._call(Call("GetProfile", request)).pending_sessions:
            if time.monotonic() > deadline:
                raise UnavailableError(
                    "The server is still reading the messages, so the forgotten items are not yet hidden. "
                    "Run the same command again."
                )
            time.sleep(_POLL_S)

    def _stored_id(self, session_id: str, event_id: str) -> str:
        if session_id == NOTES:
            return self._note_ids.get(event_id, "")
        return self._uploads[session_id].stored_id(event_id) if session_id in self._uploads else ""

    def _item_id(self, exported: str) -> str:
        """An item whose message is gone keeps its id, which names nothing here, just as it did there."""
        event_id, _, offset = exported.partition(":")
        source = self._sources.get(event_id) if event_id else None
        stored_id = self._stored_id(source.session_id, event_id) if source else ""
        return f"{stored_id}:{offset}" if stored_id else exported


def _note_key(note: pb.Event) -> tuple[datetime, str]:
    return datetime.fromisoformat(note.message.time or note.receive_time), note.message.content
