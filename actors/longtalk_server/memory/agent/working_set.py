"""Finds the newest text of whatever an agent keeps coming back to.

A *subject* is a file, address or id that a call names. Its *heat* counts the visits to it, and fades.
A *copy* is the text of a subject that one call returned or wrote, with the later edits applied. It is
worth its subject's heat, as far as no later copy repeats it. A file can also change in ways that no call
spells out, so a copy lists the later calls that may have changed it, and goes if a later read contradicts it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf

from longtalk_server.domain.events import Message, as_chat
from longtalk_server.memory.agent.calls import Edit, ToolUse, is_text
from longtalk_server.memory.agent.pairing import pair

HALF_LIFE_STEPS = 120
AWAY_STEPS = 8
"""A call counts in full if its subject was left for this long, so that a run of edits is about one visit."""
HOT_VISITS = 2.2
"""A subject is in use if it has this heat, or has not been left yet."""
IN_USE = 3
"""How many times a subject counts if it is in use."""
MENTION = 0.15
"""What a name inside a command counts, against one that is an argument's whole value."""
HEAT_POWER, SIZE_POWER = 0.8, 0.45
"""A long text is likelier to hold what is needed, so its worth falls more slowly than its size grows."""
LATELY_STEPS = 50
"""A subject that was just used counts double, and the extra halves in so many steps."""
_PIECE_CHARS = 1_200
"""A copy of this size counts half, since it costs a call and a note, and is seldom all that is needed."""
_LEAST_FRESH_SHARE = 0.05
_NUMBERED_SHARE = 0.6
_TELLING_CHARS = 20
"""A shorter line, such as a closing brace, may stand anywhere in a file."""

_LINE_NUMBER = re.compile(r"^ *\d+(?:[:|] ?|[\t→])", re.MULTILINE)

Named = Mapping[str, float]


@dataclass(eq=False)
class Copy:
    at: int
    """Its step."""
    place: int | None
    """The place in that step of the result that gave it, or None if the call wrote it."""
    subjects: Named
    text: str
    source: ToolUse
    path: str = ""
    """The file that the call wrote, as it named it."""
    is_edit: bool = False
    """It is only the text that an edit put in."""
    edits: int = 0
    """How many later edits have been applied to it."""
    doubts: list[ToolUse] = field(default_factory=list)
    """The later calls that named its subject, and were understood neither as a read nor as an edit."""

    @cached_property
    def lines(self) -> frozenset[str]:
        return frozenset(self._rows)

    def is_within(self, other: "Copy") -> bool:
        """Whether the other shows all its lines, but for one that the tool may have added."""
        return len(self.lines - other.lines) <= (self.place is not None and len(self.lines) > 2)

    def apply(self, edit: Edit, use: ToolUse) -> None:
        """An edit that should fit but does not casts doubt. Line numbers would be wrong, so they go."""
        is_whole_file = self.place is None and not self.is_edit
        text = _unnumbered(self.text) if edit.old.partition("\n")[0] in self.text else ""
        if text.count(edit.old) == 1:
            self.text, self.edits = text.replace(edit.old, edit.new), self.edits + 1
            for cached in "lines", "_rows", "_anchors":
                vars(self).pop(cached, None)
        elif (
            is_whole_file or edit.old in text or any(_is_telling(s) and s in self.text for s in edit.removed)
        ):
            self.doubt(use)

    def doubt(self, use: ToolUse) -> None:
        if not self.doubts or self.doubts[-1] is not use:
            self.doubts.append(use)

    def survives(self, read: "Copy") -> bool:
        """Sets this against a later read. One that contradicts it replaces it, or if short casts doubt."""
        if (self.source.call.name, self.source.arguments) == (read.source.call.name, read.source.arguments):
            return self.place is None or self.text == read.text
        if list(read.subjects.values()) != [1] or not (anchors := self._anchors.keys() & read._anchors):
            return True
        ours, theirs = self._stretch(anchors), read._stretch(anchors)
        # Stretches that mostly differ are not the same part of the file, or one is a search's hits.
        if ours == theirs or 2 * len(ours & theirs) <= max(len(ours), len(theirs)):
            return True
        self.doubt(read.source)
        return 2 * len(ours) <= len(self.lines)

    @cached_property
    def _rows(self) -> list[str]:
        return [line.strip() for line in _unnumbered(self.text).splitlines()]

    @cached_property
    def _anchors(self) -> dict[str, int]:
        """The places of the lines by which another copy can be laid beside this one."""
        counts = Counter(self._rows)
        return {row: at for at, row in enumerate(self._rows) if _is_telling(row) and counts[row] == 1}

    def _stretch(self, anchors: Iterable[str]) -> set[str]:
        places = [self._anchors[each] for each in anchors]
        return set(self._rows[min(places) : max(places) + 1])


class Subjects:
    """What the steps have dealt with."""

    def __init__(self, steps: Sequence[Sequence[Message]]) -> None:
        self._heat, self._held = defaultdict[str, float](float), defaultdict[str, list[Copy]](list)
        self._idle_steps = dict[str, int]()
        uses = [(at, *each) for at, step in enumerate(steps) for each in _uses(step)]
        for (at, place, use), named in zip(uses, _weights([use for _, _, use in uses]), strict=True):
            _take_in(self._held, at, place, use, named)
            for subject, weight in named.items():
                age = len(steps) - at
                away = min((self._idle_steps.get(subject, inf) - age) / AWAY_STEPS, 1)
                self._heat[subject] += weight * away * 0.5 ** (age / HALF_LIFE_STEPS)
                self._idle_steps[subject] = age

    @property
    def chars_in_use(self) -> int:
        """The size of all that is known of the subjects that are in use."""
        hot = (copies for subject, copies in self._held.items() if self._is_in_use(subject))
        return sum(_chars(set[str]().union(*(each.lines for each in copies))) for copies in hot)

    def working_set(self) -> list[Copy]:
        """Returns the copies, with the best use of room first."""
        densities = defaultdict[Copy, float](float)
        for subject, copies in self._held.items():
            later, lately = set[str](), 0.5 ** (self._idle_steps[subject] / LATELY_STEPS)
            for copy in reversed(copies):
                fresh, weight = _chars(copy.lines - later), copy.subjects[subject]
                if (share := fresh / max(_chars(copy.lines), 1)) >= _LEAST_FRESH_SHARE:
                    worth = weight * self._heat[subject] ** HEAT_POWER * (1 + lately) * share
                    worth *= fresh / (fresh + _PIECE_CHARS) * (IN_USE if self._is_in_use(subject) else 1)
                    densities[copy] = max(
                        densities[copy], worth / (len(copy.text) + _PIECE_CHARS) ** SIZE_POWER
                    )
                if weight == 1 and not copy.is_edit:  # A search that shows some lines is no newer copy.
                    later |= copy.lines
        return sorted(densities, key=densities.__getitem__, reverse=True)

    def _is_in_use(self, subject: str) -> bool:
        return self._heat[subject] >= HOT_VISITS or self._idle_steps[subject] <= AWAY_STEPS


def _take_in(held: dict[str, list[Copy]], at: int, place: int | None, use: ToolUse, named: Named) -> None:
    """Applies the call to the copies, and adds its own."""
    copies, is_direct = list[Copy](), list(named.values()) == [1]
    if use.edits and use.has_succeeded:
        for edit in use.edits:
            subject = next(each for each in named if each.endswith(_plain(edit.path)))
            for copy in held[subject] if edit.old else ():
                copy.apply(edit, use)
            copies.append(Copy(at, None, {subject: 1}, edit.new, use, edit.path, is_edit=True))
    elif is_direct and len(use.texts) == 1 and not use.edits and use.has_succeeded:
        held[next(iter(named))].clear()
        copies.append(Copy(at, None, named, use.texts[0], use, use.files[0]))
    else:
        is_read = not use.edits and is_text(use.result or "")
        if use.result and not use.edits:
            copies.append(Copy(at, place, named, use.result, use))
        for subject in named if is_read else ():
            held[subject] = [each for each in held[subject] if each.survives(copies[0])]
        if not (use.has_failed if use.edits else is_read and is_direct and not use.texts):
            _cast_doubt(held, use)
    for copy in copies:
        for subject in copy.subjects:
            held[subject].append(copy)


def _cast_doubt(held: Mapping[str, list[Copy]], use: ToolUse) -> None:
    """A script may name a file anywhere, and from any folder."""
    for subject, copies in held.items():
        for copy in copies if (subject.rpartition("/")[2] or subject) in use.call.arguments else ():
            copy.doubt(use)


def _uses(step: Sequence[Message]) -> list[tuple[int | None, ToolUse]]:
    """Returns each call with the place of its result."""
    if not step[0].tool_calls:
        return []
    asked, *_ = messages = pair([as_chat(each) for each in step]).messages
    places = {each.tool_call_id: at for at, each in reversed(list(enumerate(messages))) if at}
    found = ((places.get(call.id), call) for call in asked.tool_calls)
    return [(at, ToolUse(call, messages[at].content if at else None)) for at, call in found]


def _weights(uses: Sequence[ToolUse]) -> list[Named]:
    """Returns each call's subjects with their weights. A file goes by the longest of its paths."""
    files = [(list(map(_plain, each.files)), list(map(_plain, each.mentioned))) for each in uses]
    by_name, longest = defaultdict[str, set[str]](set), {}
    for path in {path for whole, inside in files for path in (*whole, *inside)}:
        by_name[path.rpartition("/")[2]].add(path)
    for paths in by_name.values():
        for path in paths:
            longer = sorted((each for each in paths if each.endswith(path)), key=len)
            longest[path] = longer[-1] if all(map(longer[-1].endswith, longer)) else path
    counts, subjects = Counter(place for each in uses for place in each.places), list[Named]()
    for use, (whole, inside) in zip(uses, files, strict=True):
        # A value that most calls have, such as a working folder, says nothing of what they deal with.
        places = (each for each in use.places if counts[each] <= max(len(uses) // 3, 3))
        subjects.append(
            {longest[path]: 1 for path in whole}
            or {longest[path]: MENTION for path in inside}
            or dict.fromkeys(places, MENTION)
        )
    return subjects


def _plain(path: str) -> str:
    """A slash before each makes one path the end of another only where a folder's name ends."""
    return "/" + path.lstrip("./")


def _unnumbered(text: str) -> str:
    bare, numbers = _LINE_NUMBER.subn("", text)
    return bare if numbers > _NUMBERED_SHARE * text.count("\n") else text


def _is_telling(line: str) -> bool:
    return len(line) >= _TELLING_CHARS


def _chars(lines: Iterable[str]) -> int:
    return sum(map(len, lines))
