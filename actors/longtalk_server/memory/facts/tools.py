"""Takes slots' values from a tool's call and its result, if the call succeeded."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from longtalk_server.domain.chat import ToolCall
from longtalk_server.memory.facts.forms import fitting
from longtalk_server.memory.facts.slots import SlotSpec

MAX_VALUE_CHARS = 2_000
_DEPTH = 4
_FAILED = re.compile(
    r"err|fail|reject|denied|declined|invalid|not.?found|unavailable|失败|错误|^[45]\d\d$", re.I
)
LOOKUP = re.compile(
    r"(?:^|[_.-])(?:get|search|list|find|query|check|fetch|look_?up|read|quote|estimate|calculate)(?![a-z])|查|搜"
)


def values_from(call: ToolCall, result: str, schema: Sequence[SlotSpec]) -> Iterator[tuple[SlotSpec, str]]:
    """Yields each slot that the call settles, with its value. The result outranks the arguments.

    A lookup's arguments only ask, and its result may be about anything, so there a field's name must match.
    """
    returned, given = _parsed(result), _parsed(call.arguments)
    if returned is None or has_failed(returned):
        return
    outputs, inputs, is_lookup = _fields(returned), _fields(given), LOOKUP.search(call.name)
    for spec in schema:
        paths = {
            each.removeprefix(f"{call.name}.") for each in spec.tools if each.startswith(f"{call.name}.")
        }
        names = {_plain(spec.name), _plain(spec.entity + spec.name)}
        choices = [[value for path, value in fields.items() if path in paths] for fields in (outputs, inputs)]
        for fields in (outputs,) if is_lookup else (outputs, inputs):
            choices.append(
                [value for path, value in fields.items() if _plain(path.rpartition(".")[2]) in names]
            )
        if not (is_lookup or spec.tools) and spec.form in ("listed", "pattern"):
            choices.append([value for value in outputs.values() if fitting(value, spec) == value])
        values = next(filter(None, choices), [])
        if len(set(values)) == 1 and (value := fitting(values[0], spec)):
            yield spec, value


def _parsed(text: str) -> Any:
    try:
        return json.loads(text, parse_float=str, parse_int=str)
    except (ValueError, RecursionError):
        return None


def has_failed(result: object) -> bool:
    if not isinstance(result, dict):
        return result is not True
    said = {_plain(name): value for name, value in result.items()}
    return (
        any(
            said.get(name) not in (None, False, "", "0", [], {})
            for name in ("error", "errors", "iserror", "errcode")
        )
        or any(said.get(name) in (False, "false") for name in ("ok", "success", "succeeded"))
        or any(
            _FAILED.search(str(said.get(name, ""))[:40])
            for name in ("status", "result", "code", "statuscode")
            if isinstance(said.get(name), str)
        )
    )


def _fields(record: object, prefix: str = "") -> dict[str, str]:
    """Returns the plain values under their dotted paths. A list's items are choices, and settle nothing."""
    fields = dict[str, str]()
    for name, value in record.items() if isinstance(record, dict) and prefix.count(".") < _DEPTH else ():
        fields |= _fields(value, f"{prefix}{name}.")
        if isinstance(value, dict) and all(isinstance(part, str | None) for part in value.values()):
            value = ", ".join(filter(None, value.values()))  # An address often comes in parts.
        if isinstance(value, str) and 0 < len(value.strip()) <= MAX_VALUE_CHARS:
            fields[prefix + name] = value.strip()
    return fields


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
