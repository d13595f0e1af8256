"""A whole import. A first pass checks the input and names the sessions, and a second stores it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count, groupby, islice
from string import digits

from longtalk._calls import Scope
from longtalk._user_calls import holder_of, whole_hides
from longtalk.client import Client
from longtalk.errors import ErasedError, InvalidRequestError
from longtalk.transfer.builder import IDENTIFIER, Builder
from longtalk.transfer.formats import Transcript, no_message, transcripts
from longtalk.transfer.hides import HideUpload, arriving, derived_id, renamed
from longtalk.transfer.matching import match
from longtalk.transfer.outline import Key, Outline
from longtalk.transfer.sources import Export, Source, past_limit
from longtalk.transfer.upload import Tally, Upload, read_session
from longtalk.v1 import longtalk_pb2 as pb

MAX_PACKED_WASTE = 100_000
"""The most unusable records in an archive. A tiny one can hold millions, which would take minutes to read."""
_MOST_REPORTS = 1_000


@dataclass(slots=True)
class _Problems:
    """What the first pass has skipped."""

    report: Callable[[str], None]
    names_files: bool
    first: str = ""
    count: int = 0
    _waste: int = 0

    def add(self, source: Source, cause: str) -> None:
        cause = f"{source.name}, {cause}" if self.names_files else cause
        self.first = self.first or cause
        self.count += 1
        if self.count <= _MOST_REPORTS:
            self.report(f"Skipped {cause}")
        self.count_waste(source)

    def count_waste(self, source: Source) -> None:
        self._waste += source.is_packed
        if self._waste > MAX_PACKED_WASTE:
            raise InvalidRequestError(
                f"{source.name} has over {MAX_PACKED_WASTE:,} records that cannot be used. "
                "If you trust the archive, unpack it and import the folder. Nothing was stored."
            )


@dataclass(slots=True)
class _Entry:
    """What the first pass keeps of a conversation."""

    source: Source
    name: str
    is_lines: bool
    events: int = 0
    messages: int = 0
    session_id: str = ""
    stem: str = ""
    """If it is named by its place in the file, what stands before the number."""
    hides: list[pb.Hide] = field(default_factory=list)


@dataclass(slots=True)
class Import:
    name: str
    exports: Sequence[Export]
    session_id: str
    report: Callable[[str], None]
    """Gets a sentence for the user about each thing that is left out."""
    tally: Tally = field(default_factory=Tally)
    _entries: list[_Entry] = field(default_factory=list)

    @property
    def message_count(self) -> int:
        return sum(entry.messages for entry in self._entries)

    @property
    def session_ids(self) -> list[str]:
        return list(dict.fromkeys(entry.session_id for entry in self._entries if entry.events))

    def check(self) -> Iterator[int]:
        """Reads everything, and raises if any of it is broken. Yields 1 for each message."""
        problems = _Problems(self.report, names_files=sum(len(each.sources) for each in self.exports) > 1)
        for export in self.exports:
            unpacked = 0
            for transcript in transcripts([export]):
                source = transcript.source
                self._entries.append(entry := _Entry(source, transcript.name, transcript.is_lines))
                out = Builder(export.uploads, partial(problems.add, source))
                for event in transcript.events_into(out):
                    entry.events += 1
                    # Many messages can refer to one image, so the archive's own sizes do not bound this.
                    if export.limit_bytes and (unpacked := unpacked + event.ByteSize()) > export.limit_bytes:
                        raise past_limit(source.name, export.limit_bytes)
                    if event.HasField("message"):
                        entry.messages += 1
                        yield 1
                entry.hides = whole_hides(out.hides)
                if not entry.events:
                    problems.count_waste(source)
        if problems.count > _MOST_REPORTS:
            self.report(f"Skipped {problems.count - _MOST_REPORTS:,} more.")
        if not any(entry.events for entry in self._entries):
            raise no_message(self.name, problems.first)
        _name_sessions([entry for entry in self._entries if entry.events], self.session_id)

    def store(self, client: Client, user_id: str, *, private: bool) -> Iterator[int]:
        """Stores what `check` has read. Yields the number of messages that each step dealt with."""
        is_spread = self.session_ids != [self.session_id]
        # A conversation that once was a file's only one is in the session ID itself, and stays there.
        former = read_session(client.session(self.session_id, user_id=user_id)) if is_spread else Outline()
        self._follow_moves(client, user_id)
        for entry, events in self._conversations():
            stored = read_session(client.session(entry.session_id, user_id=user_id))
            if former.nodes and not stored.length and _grew_from(Outline(events()), former):
                entry.session_id, stored, former = self.session_id, former, Outline()
            session = client.session(entry.session_id, user_id=user_id)
            try:
                if private:
                    session.set_private()
                hides = [_as_copy(hide, session.id) for hide in entry.hides]
                upload = Upload(events, session, stored, self.tally, arriving(hides).get(session.id, {}))
                yield from upload.run()
                _hide_again(hides, upload, client, {"session_id": session.id, "user_id": user_id})
            except ErasedError:
                if not is_spread:
                    raise
                self.tally.erased += entry.messages
                self.report(f"Skipped the session {session.id!r}, which was erased.")
                yield entry.messages
            else:
                if left := upload.left_behind():
                    self.report(f"{left:,} messages of {session.id!r} are now on another branch.")

    def _conversations(self) -> Iterator[tuple[_Entry, Callable[[], Iterator[pb.Event]]]]:
        for entry, transcript in zip(self._entries, transcripts(self.exports), strict=False):
            if (entry.source, entry.name) != (transcript.source, transcript.name):
                raise InvalidRequestError(f"{entry.source.name} changed during the import. Run it again.")
            if entry.events:
                yield entry, _checked_events(transcript, entry.events)

    def _follow_moves(self, client: Client, user_id: str) -> None:
        """A conversation that is named by its place keeps its session if it has moved within its file."""
        stems = {entry.stem for entry in self._entries if entry.stem}
        listed = (each.session_id for each in (client.sessions(user_id=user_id) if stems else ()))
        held = {
            name: read_session(client.session(name, user_id=user_id))
            for name in listed
            if _stem(name) in stems
        }
        if not held:
            return
        by_opening, claimed, others = defaultdict[tuple[str, object], list[str]](list), set[str](), []
        for name, stored in held.items():
            by_opening[_stem(name), _opening(stored)].append(name)
        for entry, events in (each for each in self._conversations() if each[0].stem):
            file = Outline(events())
            alike = entry.session_id, *by_opening[entry.stem, _opening(file)], *by_opening[entry.stem, None]
            free = (name for name in alike if name in held and name not in claimed)
            if home := next((name for name in free if _grew_from(file, held[name])), ""):
                entry.session_id = home
                claimed.add(home)
            else:
                others.append(entry)
        used, numbers = {*held, *(entry.session_id for entry in self._entries)}, count(len(self._entries) + 1)
        for entry in (each for each in others if each.session_id in claimed):
            entry.session_id = next(name for n in numbers if (name := f"{entry.stem}{n}") not in used)


def _as_copy(hide: pb.Hide, session_id: str) -> pb.Hide:
    """It gets a new id, or it would take the original's place."""
    copy = renamed(hide, lambda _, own_id: own_id)
    copy.id = derived_id(hide.id, session_id)
    for span in copy.spans:
        span.session_id = session_id
    return copy


def _hide_again(hides: Sequence[pb.Hide], upload: Upload, client: Client, scope: Scope) -> None:
    """An original event keeps the hides it has."""

    def copy_id(_: str, own_id: str) -> str:
        return "" if upload.stored_id(own_id) == own_id else upload.stored_id(own_id)

    sender = HideUpload(client, holder_of(scope))
    for hide in (renamed(each, copy_id) for each in hides):
        if hide.spans:
            sender.send(hide)


def _checked_events(transcript: Transcript, count: int) -> Callable[[], Iterator[pb.Event]]:
    """Returns a reader of only the events that were checked, since an app may still be writing the file."""
    return lambda: islice(transcript.events(), count)


def _grew_from(file: Outline, stored: Outline) -> bool:
    """Whether the file extends the session. A whole branch or request must match, not just the opening."""
    twins = match(file, stored).placed.values()
    spoken = [twin for twin in twins if not twin.erased and twin.role != "system"]
    return bool(spoken) and (len(twins) == len(file.nodes) or any(twin.ends_request for twin in twins))


def _stem(session_id: str) -> str:
    return session_id.rstrip(digits)


def _opening(outline: Outline) -> tuple[Key, ...] | None:
    """Returns what the first exchange says, or None if that is unfinished or some of it was erased."""
    first = list(islice((node for node in outline.nodes.values() if node.role != "system"), 2))
    return tuple(node.key for node in first) if sum(not node.erased for node in first) == 2 else None


def _name_sessions(entries: list[_Entry], session_id: str) -> None:
    if len(entries) == 1 and not entries[0].source.is_part:
        entries[0].session_id = session_id
        return
    files = [list(group) for _, group in groupby(entries, lambda entry: entry.source)]
    stems = Counter(group[0].source.path.stem for group in files)
    for position, group in enumerate(files, 1):
        source = group[0].source
        stem = source.path.stem if stems[source.path.stem] == 1 else f"{source.path.stem}~{position}"
        prefix = stem if len(files) > 1 else ""
        names = Counter(entry.name for entry in group)
        for number, entry in enumerate(sorted(group, key=lambda entry: not entry.is_lines), 1):
            choices = [
                entry.name if names[entry.name] == 1 else "",
                prefix if entry.is_lines else "",
                f"{prefix}#{number}",
                f"~{position}#{number}",
            ]
            usable = (
                each for name in choices if name and IDENTIFIER.fullmatch(each := f"{session_id}/{name}")
            )
            if not (found := next(usable, "")):
                raise InvalidRequestError("The session's id is too long, or holds a control character.")
            entry.session_id = found
            entry.stem = "" if found in (f"{session_id}/{name}" for name in choices[:2]) else _stem(found)
