"""Reads from a call's arguments what it deals with, and what it changes. No tool is known by name."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from longtalk_server.domain.chat import ToolCall, parsed_arguments

_COMMAND_CHARS = 400
_VERDICT_CHARS = 300

_NAME = re.compile(r"\S{2,300}")
_FILE = re.compile(r"(?<![\w./@~-])[\w./@~-]{0,200}\w\.[A-Za-z]\w{0,7}(?![\w(/-]|\.\w)")
_PLACE_OR_ID = re.compile(r"/|\d\D|\D\d")
_OLD, _NEW = re.compile(r"old|search|before|original", re.I), re.compile(r"new|replace|after|updated", re.I)
_PATCHED_FILE = re.compile(r"(?:\*\*\* \w+ File: |\+\+\+ (?:b/)?)(\S+)")
_VERDICT = re.compile(
    r"\b(?:(?P<done>success\w*|applied|updated|saved|replaced|edited|ok|done)"
    r"|error|fail\w*|no|not|\w+n't|cannot|denied|rejected)\b|(?P<made>成功)|失败|错误|[未没不]",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Edit:
    path: str
    old: str
    new: str

    @property
    def removed(self) -> set[str]:
        return set(map(str.strip, self.old.splitlines())) - set(map(str.strip, self.new.splitlines()))


@dataclass(frozen=True)
class ToolUse:
    """One call with its result."""

    call: ToolCall
    result: str | None

    @cached_property
    def arguments(self) -> dict[str, str]:
        return arguments_of(self.call)

    @cached_property
    def names(self) -> list[str]:
        """The arguments that are one word."""
        edited = {text for each in self._replacements for text in each}
        return [each for each in self.arguments.values() if _NAME.fullmatch(each) and each not in edited]

    @cached_property
    def files(self) -> list[str]:
        """The files that are an argument's whole value, or that a patch changes."""
        named = (name for name in self.names if _FILE.fullmatch(name))
        return list(dict.fromkeys((*named, *(each.path for each in self._hunks))))

    @property
    def places(self) -> list[str]:
        """The folders, addresses and ids that are an argument's whole value."""
        return list(filter(_PLACE_OR_ID.search, self.names))

    @property
    def mentioned(self) -> list[str]:
        """The files that a command names."""
        return [file for each in self.arguments.values() for file in _FILE.findall(each[:_COMMAND_CHARS])]

    @cached_property
    def edits(self) -> list[Edit]:
        path = self.files[0] if len(self.files) == 1 else None
        return [Edit(path, *pair) for pair in self._replacements if path] or self._hunks

    @property
    def texts(self) -> list[str]:
        """The arguments that are content, such as a file to write."""
        return list(filter(is_text, self.arguments.values()))

    @property
    def has_succeeded(self) -> bool:
        """Whether the result says so, before any word of failure. One that says neither has not."""
        return bool(self._verdict and (self._verdict["done"] or self._verdict["made"]))

    @property
    def has_failed(self) -> bool:
        return bool(self._verdict) and not self.has_succeeded

    @cached_property
    def _verdict(self) -> re.Match[str] | None:
        return _VERDICT.search(_FILE.sub("", (self.result or "")[:_VERDICT_CHARS]))

    @cached_property
    def _replacements(self) -> list[tuple[str, str]]:
        siblings = defaultdict[str, dict[str, str]](dict)
        for path, value in self.arguments.items():
            parent, _, name = path.rpartition(".")
            siblings[parent][name] = value
        pairs = ((_first(_OLD, each), _first(_NEW, each)) for each in siblings.values())
        return [(old, new) for old, new in pairs if old and new is not None]

    @cached_property
    def _hunks(self) -> list[Edit]:
        return [edit for text in self.texts for edit in _hunks_in(text)]


def arguments_of(call: ToolCall) -> dict[str, str]:
    """Returns each value as text, under its path if it is nested."""
    parsed = None if call.custom else parsed_arguments(call.arguments)
    if not isinstance(parsed, dict):
        return {"input": call.arguments}
    found, waiting = {}, list(parsed.items())[::-1]
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, list) and not any(isinstance(each, list | dict) for each in value):
            value = " ".join(map(str, value))
        if isinstance(value, list | dict):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            waiting += [(f"{name}.{key}", item) for key, item in items][::-1]
        else:  # An escape may have stood for half of a surrogate pair, which UTF-8 cannot hold.
            found[name.encode(errors="replace").decode()] = str(value).encode(errors="replace").decode()
    return found


def is_text(value: str) -> bool:
    """Whether an argument is content, rather than a name or a command."""
    return "\n" in value or len(value) > _COMMAND_CHARS


def _first(kind: re.Pattern[str], arguments: Mapping[str, str]) -> str | None:
    named = (
        value for name, value in arguments.items() if kind.match(name) and value not in ("True", "False")
    )
    return next(named, None)


def _hunks_in(patch: str) -> Iterator[Edit]:
    """Reads a unified diff, or the form without line numbers that OpenAI's models write."""
    path, old, new = "", list[str](), list[str]()
    for line in (*patch.splitlines(), "@@"):
        named = _PATCHED_FILE.match(line)
        if named or line.startswith(("@@", "*** ", "--- ", "diff ")):
            if path and old != new:
                yield Edit(path, "\n".join(old), "\n".join(new))
            path, old, new = named[1] if named else path, [], []
        elif path:
            old += [] if line.startswith("+") else [line[1:]]
            new += [] if line.startswith("-") else [line[1:]]
