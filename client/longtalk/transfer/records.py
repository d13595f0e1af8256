"""Streams a file of JSON or JSON Lines as records that know their place, holding one at a time."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import IO, Any, NoReturn

from longtalk.errors import InvalidRequestError
from longtalk.transfer.sources import READ_ERRORS, Source, unreadable

MAX_DEPTH = 200
MAX_PACKED_RECORD_CHARS = 32 << 20
MAX_PACKED_RECORD_VALUES = 4_000_000
"""A small archive can hold a huge record, and each value costs about 100 bytes once it is parsed."""

_CHUNK_CHARS = 1 << 18
_TOKEN_CHARS = 16
"""A number, a literal or an escape that ends this close to the end of the buffer may have been cut."""
_BLANK = re.compile(r"[\s\ufeff]*")  # Files that were joined end to end keep their byte order marks.
_DECODER = json.JSONDecoder()


@dataclass(frozen=True, slots=True)
class Record:
    place: str
    value: Any

    @property
    def fields(self) -> dict[str, Any]:
        return self.value if isinstance(self.value, dict) else {}

    def each(self, values: list[Any], noun: str) -> Iterator["Record"]:
        return (Record(f"{self.place}, {noun} {number}", value) for number, value in enumerate(values, 1))


def read_records(source: Source) -> Iterator[Record]:
    """Yields every JSON value in the file, and every item of one that is an array."""
    try:
        with source.open() as binary:
            scanner = _Scanner(source, binary)
            while first := scanner.peek():
                place = f"line {scanner.line}"
                if first == "[":
                    yield from map(Record, (f"{place}, item {n}" for n in count(1)), scanner.items())
                else:
                    yield Record(place, scanner.value())
    except READ_ERRORS as error:
        raise unreadable(source.name, error) from None


class _Scanner:
    """Moves a window over the text, and widens it until a whole value fits."""

    def __init__(self, source: Source, binary: IO[bytes]) -> None:
        self._source, self._binary = source, binary
        self._stream = io.TextIOWrapper(binary, encoding="utf-8-sig")
        self._text, self._at, self._has_ended = "", 0, False
        self.line, self._column = 1, 1

    def peek(self) -> str:
        """Skips blanks and returns the next character, or "" at the end."""
        while True:
            blank = _BLANK.match(self._text, self._at)
            self._advance(blank.end() if blank else self._at)
            if self._at < len(self._text) or self._has_ended:
                return self._text[self._at : self._at + 1]
            self._widen()

    def items(self) -> Iterator[Any]:
        self._advance(self._at + 1)
        if self.peek() != "]":
            yield self.value()
            while self.peek() == ",":
                self._advance(self._at + 1)
                self.peek()
                yield self.value()
        if self.peek() != "]":
            self._refuse(self._at, "Expecting ',' or ']'")
        self._advance(self._at + 1)

    def value(self) -> Any:
        while True:
            near_end = len(self._text) - _TOKEN_CHARS
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if self._has_ended or (error.pos < near_end and not error.msg.startswith("Unterminated")):
                    self._refuse(error.pos, error.msg.removesuffix(" at"))
            except ValueError:
                self._refuse(self._at, "A number has too many digits")
            except RecursionError:
                self._refuse_depth()
            else:
                if end < near_end or self._has_ended:
                    break
            self._widen()
        if end - self._at > 2 * MAX_DEPTH and _is_too_deep(value):
            self._refuse_depth()
        self._advance(end)
        # A long record's text is not kept beside its value.
        if end > max(_CHUNK_CHARS, len(self._text) // 2):
            self._text, self._at = self._text[end:], 0
        return value

    def _advance(self, position: int) -> None:
        self.line, self._column = self._locate(position)
        self._at = position

    def _locate(self, position: int) -> tuple[int, int]:
        if breaks := self._text.count("\n", self._at, position):
            return self.line + breaks, position - self._text.rindex("\n", self._at, position)
        return self.line, self._column + position - self._at

    def _widen(self) -> None:
        self._text, self._at = self._text[self._at :], 0
        wanted = max(_CHUNK_CHARS, len(self._text))
        if self._source.is_packed:
            # Every value takes a character at least, so this much more cannot go far past either limit.
            values = sum(map(self._text.count, ",[{"))
            wanted = min(wanted, MAX_PACKED_RECORD_VALUES, MAX_PACKED_RECORD_CHARS + 1 - len(self._text))
            if wanted <= 0 or values > MAX_PACKED_RECORD_VALUES:
                raise InvalidRequestError(
                    f"{self._source.name}, line {self.line}: a record in an archive may have "
                    f"{MAX_PACKED_RECORD_CHARS:,} characters and {MAX_PACKED_RECORD_VALUES:,} values. "
                    "If you trust the archive, unpack it and import the folder. Nothing was stored."
                )
        try:
            more = self._stream.read(wanted)
        except UnicodeDecodeError as error:
            position = self._binary.tell() - len(error.object) + error.start
            raise InvalidRequestError(
                f"{self._source.name} is not UTF-8, at byte {position}. Save it as UTF-8."
            ) from None
        self._text += more
        self._has_ended = len(more) < wanted

    def _refuse(self, position: int, cause: str) -> NoReturn:
        line, column = self._locate(position)
        begun = f", in the record that begins on line {self.line}" if line != self.line else ""
        raise InvalidRequestError(
            f"{self._source.name} is not valid JSON at line {line}, column {column}{begun}: "
            f"{cause}. Nothing was stored."
        ) from None

    def _refuse_depth(self) -> NoReturn:
        raise InvalidRequestError(
            f"{self._source.name}, line {self.line}: the JSON is nested too deeply. "
            f"The limit is {MAX_DEPTH} levels. Nothing was stored."
        ) from None


def _is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not (nested := [each for each in level if isinstance(each, (dict, list))]):
            return False
        level = [inner for each in nested for inner in (each.values() if isinstance(each, dict) else each)]
    return True
