"""Reads a file of JSON or JSON Lines into records that know their place."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longtalk.errors import InvalidRequestError

_BLANK = re.compile(r"[\s\ufeff]*")  # Files that were joined end to end keep their byte order marks.


@dataclass(frozen=True, slots=True)
class Record:
    place: str
    value: Any

    def each(self, values: list[Any], noun: str) -> Iterator["Record"]:
        return (Record(f"{self.place}, {noun} {number}", value) for number, value in enumerate(values, 1))


def read_records(file: Path) -> list[Record]:
    """Every JSON value in the file, and every item of one that is an array."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InvalidRequestError(f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise InvalidRequestError(f"{file} is not UTF-8, at byte {error.start}. Save it as UTF-8.") from None
    records: list[Record] = []
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while (following := _skip_blank(text, end)) < len(text):
        line += text.count("\n", start, following)
        try:
            value, end = decoder.raw_decode(text, start := following)
        except json.JSONDecodeError as error:
            begun = f", in the record that begins on line {line}" if error.lineno != line else ""
            raise InvalidRequestError(
                f"{file} is not valid JSON at line {error.lineno}, column {error.colno}{begun}: "
                f"{error.msg.removesuffix(' at')}. Nothing was stored."
            ) from None
        except RecursionError:
            raise InvalidRequestError(f"{file}, line {line}: the JSON is nested too deeply.") from None
        record = Record(f"line {line}", value)
        records += record.each(value, "item") if isinstance(value, list) else [record]
    return records


def _skip_blank(text: str, position: int) -> int:
    blank = _BLANK.match(text, position)
    return blank.end() if blank else position
