"""Reads the model-written frames, and fills them in. data/slots/README.md gives the format."""

import random
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from longtalk_server.memory.facts.slots import SlotSpec
from longtalk_server.memory.facts.stances import Stance
from longtalk_server.offline.training.ranking.written import read_lines

Frames = Mapping[str, list[str]]
"""The frames of each act."""

_TYPES = {"choice": "text", "code": "text", "address": "text"}
_OTHER_NAMES = 0.25
_HAN_IN_NAMES = (
    "东南西北中上下大小长新文化人民和平建设光明兴华安宁福泰康乐山江河湖海州阳春天金银龙凤花园林桥城都"
    "武汉成庆沙昌合肥太原青岛无锡苏杭温台厦门珠佛深圳广贵云滨高朝望科技学院万达世纪翠竹莲芙蓉桂梅红星"
)


class StanceLabel(NamedTuple):
    slot: str
    stance: Stance
    start: int
    end: int
    is_whole: bool
    """Whether it is the stance of whole sentences, and not of a value."""


@dataclass(frozen=True, slots=True)
class Worded:
    """Text with the stances that it takes. Whatever has no label is a mere mention."""

    text: str = ""
    labels: tuple[StanceLabel, ...] = ()

    def __add__(self, other: "Worded | str") -> "Worded":
        other, by = Worded(other) if isinstance(other, str) else other, len(self.text)
        moved = (each._replace(start=each.start + by, end=each.end + by) for each in other.labels)
        return Worded(self.text + other.text, (*self.labels, *moved))

    def taking(self, slot: str, stance: Stance, *, is_whole: bool = False) -> "Worded":
        return Worded(self.text, (*self.labels, StanceLabel(slot, stance, 0, len(self.text), is_whole)))


@dataclass(frozen=True, slots=True)
class SlotSubject:
    """One thing that a business may ask for, such as a day of delivery."""

    kind: str
    names: list[str]
    cues: list[str]
    own: Frames
    of_kind: Frames

    def spec(self, rng: random.Random) -> SlotSpec:
        """Operators list few of the words that their users say, and name their slots in any way."""
        name, cues = rng.choice(self.names), rng.sample(self.cues, rng.randint(0, len(self.cues)))
        if rng.random() < _OTHER_NAMES:
            name, cues = f"field{rng.randrange(10**6)}", [name.replace("_", " "), *cues]
        form: dict[str, object] = {"values": self.own["value"]} if self.kind == "choice" else {}
        if self.kind == "code":
            form = {"pattern": r"ORD-\d+"}
        if self.kind == "number" and rng.random() < _OTHER_NAMES:
            form = {"pattern": rf"(?i)(\d+|{'|'.join(self.of_kind['value'])}) ?(?:{'|'.join(self.cues)})"}
        cues = [] if form and not name.startswith("field") and rng.random() < 0.7 else cues
        return SlotSpec.model_validate(
            {"name": name, "type": _TYPES.get(self.kind, self.kind), "cues": cues} | form
        )

    def value(self, rng: random.Random) -> str:
        written = rng.choice(self.own.get("value") or self.of_kind["value"])
        named = re.sub("~", lambda _: _made_up(rng, is_chinese=not self.names[0].isascii()), written)
        return re.sub("#", lambda _: str(rng.randint(1, 8)), named)


def _made_up(rng: random.Random, *, is_chinese: bool) -> str:
    """Returns a name that cannot be learnt by heart."""
    if is_chinese:
        return "".join(rng.choices(_HAN_IN_NAMES, k=rng.choice((2, 2, 2, 3))))
    return "".join(
        rng.choice("bcdfghlmnprstw") + rng.choice("aeiou") for _ in range(rng.randint(2, 3))
    ).title()


@dataclass(slots=True)
class Phrasebook:
    """The frames of one language."""

    general: Frames = field(default_factory=dict)
    subjects: list[SlotSubject] = field(default_factory=list)

    @classmethod
    def read(cls, file: Path) -> "Phrasebook":
        book, kinds = cls(), dict[str, Frames]()
        for heading, frames in _sections(file):
            kind, _, named = heading.partition(": ")
            names, _, cues = named.partition(" / ")
            if named:
                book.subjects.append(
                    SlotSubject(kind, names.split(", "), cues.split(", "), frames, kinds.get(kind, {}))
                )
            else:
                kinds[kind] = frames
        book.general = kinds["any"]
        return book


def _sections(file: Path) -> Iterator[tuple[str, Frames]]:
    for section in "\n".join(read_lines(file)).split("== ")[1:]:
        heading, *lines = section.strip().splitlines()
        yield heading, {act: rest.split(" | ") for act, _, rest in (line.partition(" ") for line in lines)}
