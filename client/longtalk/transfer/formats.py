"""Finds the conversations in an export. Each record's keys say which reader it needs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from longtalk.errors import InvalidRequestError
from longtalk.transfer.builder import Builder, Fields
from longtalk.transfer.readers import chatgpt, claude, claude_code, gemini, open_webui, plain, sillytavern
from longtalk.transfer.records import Record, read_records
from longtalk.transfer.sources import Export, Source, open_exports
from longtalk.v1 import longtalk_pb2 as pb

_MOST_UNKNOWN_RECORDS = 10_000
"""A file of an archive or a folder that opens with so many records of no known shape is passed over."""

_Reader = Callable[[Record, Builder], Iterator[pb.Event]]
_LineReader = Callable[[Iterable[Record], Builder], Iterator[pb.Event]]

_READERS: list[tuple[Callable[[Fields], bool], _Reader]] = [
    (chatgpt.is_conversation, chatgpt.read_conversation),
    (claude.is_conversation, claude.read_conversation),
    (open_webui.is_conversation, open_webui.read_conversation),
    (plain.is_conversation, plain.read_conversation),
]
_LINE_READERS: list[tuple[Callable[[Fields], bool], _LineReader]] = [
    (plain.is_line, plain.read_lines),
    (claude_code.is_line, claude_code.read_lines),
    (sillytavern.is_line, sillytavern.read_lines),
]


@dataclass(frozen=True, slots=True)
class Transcript:
    """One conversation of an export, whose events are read anew each time that they are asked for."""

    export: Export
    source: Source
    name: str
    read: Callable[[Builder], Iterator[pb.Event]]
    is_lines: bool = False
    """Whether the transcript is made of the file's single messages, and not of one conversation record."""

    def events(self) -> Iterator[pb.Event]:
        return self.events_into(Builder(self.export.uploads, lambda cause: None))

    def events_into(self, out: Builder) -> Iterator[pb.Event]:
        """Yields nothing of a conversation that is all blank, such as one that was opened and never used."""
        events, opening = self.read(out), []
        for event in events:
            opening.append(event)
            if not _is_blank(event):
                yield from opening
                yield from events
                return
        if opening:
            out.skip(f"the conversation {self.name[:80]!r}" if self.name else "a conversation", "it is blank")


@dataclass(frozen=True, slots=True)
class Conversation:
    """A conversation that has been read into memory."""

    name: str
    events: list[pb.Event]
    skipped: list[str]
    head: str


def transcripts(exports: Iterable[Export]) -> Iterator[Transcript]:
    for export in exports:
        for source in export.sources:
            yield from _transcripts(export, source)


def read_conversations(path: Path) -> list[Conversation]:
    """Reads a whole export into memory, for a caller that needs all of it at once."""
    found = []
    with ExitStack() as stack:
        for transcript in transcripts(open_exports(path, stack)):
            skipped: list[str] = []
            events = list(transcript.events_into(out := Builder(transcript.export.uploads, skipped.append)))
            found.append(Conversation(transcript.name, events, skipped, out.head))
    if not any(each.events for each in found):
        raise no_message(str(path), next((cause for each in found for cause in each.skipped), ""))
    return found


def no_message(name: str, first_problem: str) -> InvalidRequestError:
    problem = f" The first problem is at {first_problem}." if first_problem else ""
    return InvalidRequestError(f"{name} holds no message.{problem}")


def _transcripts(export: Export, source: Source) -> Iterator[Transcript]:
    def of_lines(read: _LineReader) -> Transcript:
        return Transcript(export, source, "", lambda out: read(_lines(source), out), is_lines=True)

    has_conversations, has_line_reader, unknown = False, False, 0
    for record in read_records(source):
        fields = record.fields
        if reader := _reader(fields):
            name = fields.get("conversation_id") or fields.get("id", "")
            if reader is claude.read_conversation:
                name = fields.get("uuid") or name
            has_conversations = True
            yield Transcript(export, source, str(name), partial(reader, record))
        elif has_line_reader:
            continue
        elif read_lines := next((read for is_line, read in _LINE_READERS if is_line(fields)), None):
            has_line_reader = True
            yield of_lines(read_lines)
        elif gemini.is_line(fields):
            has_line_reader = True
            for name, activities in gemini.chats(_lines(source)).items():
                yield Transcript(export, source, name, partial(gemini.read_chat, activities))
        elif (unknown := unknown + 1) > _MOST_UNKNOWN_RECORDS and export.is_collection:
            if not has_conversations:
                return
            has_line_reader = True
            yield of_lines(plain.read_lines)
    if unknown and not has_line_reader and (has_conversations or not export.is_collection):
        yield of_lines(plain.read_lines)  # It reports what is wrong with each of these records.


def _is_blank(event: pb.Event) -> bool:
    if not event.HasField("message"):
        return event.HasField("head_moved")
    message = event.message
    texts = message.content, message.reasoning, *(part.text or part.image_url for part in message.parts)
    return not (
        any(map(str.strip, texts)) or message.tool_calls or message.status == pb.MESSAGE_STATUS_ERASED
    )


def _lines(source: Source) -> Iterator[Record]:
    return (record for record in read_records(source) if not _reader(record.fields))


def _reader(fields: Fields) -> _Reader | None:
    return next((read for is_conversation, read in _READERS if is_conversation(fields)), None)
