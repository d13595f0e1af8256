"""Makes dialogues in which every value has a known stance: from the frames, and from CrossWOZ."""

import json
import random
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from longtalk_server.memory.facts.slots import SlotSpec
from longtalk_server.memory.facts.stances import Stance
from longtalk_server.offline.training.slots.frames import Phrasebook, SlotSubject, StanceLabel, Worded

CROSSWOZ_TRAINED = 150
"""So many of CrossWOZ's validation dialogues are trained on. The others are left to measure with."""
CROSSWOZ_SCHEMA = (
    SlotSpec(name="人均消费", pattern=r"\d+-\d+元|\d+元以[上下]", cues=("人均", "消费")),
    SlotSpec(name="价格", pattern=r"\d+-\d+元|\d+元以[上下]", cues=("价位", "房价")),
    SlotSpec(name="门票", pattern=r"\d+-\d+元|\d+元以[上下]|免费", cues=("票价", "景点")),
    SlotSpec(name="评分", pattern=r"[\d.]+分以上|(?<![\d.])5分"),
    SlotSpec(name="游玩时间", pattern=r"[\d.]+(?:小时|天)(?:\s?-\s?[\d.]+(?:小时|天))?"),
    SlotSpec(name="酒店类型", values=("经济型", "舒适型", "高档型", "豪华型")),
)
EXCHANGES = 4
_SUMMINGS_UP: dict[str, Stance] = {"recap": "offers", "booked": "sets", "found": "mentions"}
_PLAINEST = 3
"""An act's first frames are what people say most, so they are drawn more often."""


@dataclass(frozen=True, slots=True)
class SlotDialogue:
    schema: tuple[SlotSpec, ...]
    messages: list[Worded]
    """They alternate, and the first is the user's."""


def crosswoz(file: Path) -> Iterator[SlotDialogue]:
    with zipfile.ZipFile(file) as archive:
        dialogues = json.loads(archive.read(archive.namelist()[0]))
    for dialogue in dialogues.values():
        messages = []
        for said in dialogue["messages"]:
            text, acts = said["content"], said["dialog_act"] if said["role"] == "usr" else ()
            given = ((slot, text.find(value), value) for act, _, slot, value in acts if act == "Inform")
            labels = (
                StanceLabel(slot, "sets", at, at + len(value), False) for slot, at, value in given if at >= 0
            )
            messages.append(Worded(text, tuple(labels)))
        yield SlotDialogue(CROSSWOZ_SCHEMA, messages)


class Playwright:
    """Writes one dialogue between a customer and a business, about a few subjects."""

    def __init__(self, book: Phrasebook, rng: random.Random) -> None:
        self._book, self._rng, self._is_chinese = book, rng, not book.general["reply"][0].isascii()
        first = rng.choice(book.subjects)
        if rng.random() < 0.25:  # Free text takes the most examples.
            first = next(each for each in book.subjects if each.kind == "address")
        alike = [each for each in book.subjects if each.kind == first.kind]
        picked = [
            first,
            rng.choice(alike if rng.random() < 0.4 else book.subjects),
            *rng.sample(book.subjects, 2),
        ]
        self._slots = {id(each): (each, each.spec(rng)) for each in picked[: rng.randint(1, 4)]}.values()
        self._held: dict[str, str] = {}

    def write(self) -> SlotDialogue:
        rng, messages = self._rng, [self._unprompted()]
        exchanges = (
            self._asking,
            self._offering,
            self._recapping,
            self._changing,
            self._listing,
            self._digressing,
            self._chatting,
        )
        while len(messages) < 2 * EXCHANGES:
            messages += rng.choices(exchanges, (5, 2, 4, 4, 2, 3, 9))[0]()
        schema = tuple(spec for _, spec in self._slots)
        return SlotDialogue(
            schema, [self._typed(each) if at % 2 == 0 else each for at, each in enumerate(messages)]
        )

    def _asking(self) -> list[Worded]:
        slot, name = self._pick()
        asked = self._say("ask", slot).taking(name, "asks", is_whole=True)
        opening = self._any("reply") + " " if self._rng.random() < 0.2 else Worded()
        acts = "answer", "set", "dodge", "mention", "refuse", "chat"
        (act,) = self._rng.choices(acts, (11, 2, 4, 2, 1, 1))
        answer = self._say(act, slot, is_topic=True)
        if self._rng.random() < 0.15 and act == "answer":
            answer += self._joiner() + self._unprompted(but=name)
        return [opening + asked, answer]

    def _offering(self) -> list[Worded]:
        slot, name = self._pick()
        held, offer = dict(self._held), self._say("offer", slot, "offers")
        return [offer, self._response([name], held, slot)]

    def _recapping(self) -> list[Worded]:
        act = self._rng.choice([*["recap"] * 4, "booked", "found"])
        held, stance = dict(self._held), _SUMMINGS_UP[act]
        recap = self._of_parts(act, stance)
        if stance != "offers" or not recap.labels:
            return [recap, self._any("chat")]
        return [recap, self._response([each.slot for each in recap.labels], held, self._pick()[0])]

    def _response(
        self, offered: list[str], held: dict[str, str], slot: tuple[SlotSubject, SlotSpec]
    ) -> Worded:
        """Accepts what was offered, declines it, or asks for something else."""
        if self._rng.random() < 0.5:
            accepted = self._any("accept")
            for name in offered:
                accepted = accepted.taking(name, "sets", is_whole=True)
            return accepted
        refused, self._held = self._held, held
        if self._rng.random() < 0.5:
            return self._any("decline")
        self._held = refused
        return self._say("change" if [slot[1].name] == offered else "update", slot, is_topic=True)

    def _changing(self) -> list[Worded]:
        """The user gives a value, and goes back on it at once."""
        slot, _ = self._pick()
        given = self._say("set", slot)
        echo = (
            self._say("echo", slot, value=self._held.get(slot[1].name, ""))
            if self._rng.random() < 0.5
            else self._any("reply")
        )
        acts = ("change", "update", "refuse", "clear", "mention", "idle", "chat", "shift")
        act = self._rng.choices(acts, (5, 3, 2, 1, 3, 1, 2, 2 * (slot[0].kind == "date")))[0]
        return [self._any("reply"), given, echo, self._say(act, slot, is_topic=True)]

    def _listing(self) -> list[Worded]:
        rng = self._rng
        if not (choices := [slot for slot in self._slots if slot[1].values]):
            return []
        slot = rng.choice(choices)
        listed = rng.sample(slot[1].values, rng.randint(2, 3))
        comma, price = ("，", "{}元") if self._is_chinese else (", ", "${}.")
        layouts = (
            comma.join(listed),
            " ".join(f"{at}. {each}" for at, each in enumerate(listed, 1)),
            " ".join(
                f"{at}. {each}{comma}{price.format(rng.randrange(9999))}" for at, each in enumerate(listed, 1)
            ),
        )
        named = rng.choice([*self._book.general["ordinal"], *listed * 2])
        answer = self._say("pick" if rng.random() < 0.6 else "ponder", slot, value=named)
        return [Worded(self._any("list").text.replace("{l}", rng.choice(layouts))), answer]

    def _digressing(self) -> list[Worded]:
        """The assistant asks for something that the schema lacks, and the user gives it."""
        slot = self._stranger()
        if not slot or self._rng.random() < 0.4:
            return [self._any("inquiry"), self._any(self._rng.choice(("aside", "chat", "dodge")))]
        return [self._say("ask", slot), self._say("answer", slot, is_topic=True)]

    def _stranger(self) -> tuple[SlotSubject, SlotSpec] | None:
        """Returns a slot that is not in the schema, and that cannot be taken for one that is."""
        other = self._rng.choice(self._book.subjects)
        is_near = (
            each is other or each.kind == other.kind not in ("number", "text") for each, _ in self._slots
        )
        return None if any(is_near) else (other, SlotSpec(name=other.names[0]))

    def _chatting(self) -> list[Worded]:
        act = self._rng.choices(("reply", "inform", "confirm"), (3, 5, 2))[0]
        return [self._say(act, self._pick()[0]), self._unprompted()]

    def _unprompted(self, but: str = "") -> Worded:
        rng, (slot, name) = self._rng, self._pick()
        acts = ("set", "update", "mention", "idle", "refuse", "clear", "chat", "want", "wonder")
        act = rng.choices(acts, (10, 4, 13, 2, 3.5, 1, 1, 6, 1))[0]
        if name == but:
            return self._any("chat")
        if act in ("want", "wonder") and not but:
            return self._of_parts(act, "sets" if act == "want" else "mentions")
        said = self._say(act if act not in ("want", "wonder") else "set", slot)
        if not but and rng.random() < 0.25:
            said += self._joiner() + self._unprompted(but=name)
        return said

    def _of_parts(self, act: str, stance: Stance) -> Worded:
        """One sentence gives several values, of which the schema may lack some."""
        rng, parts = self._rng, Worded()
        slots = [*self._slots, *filter(None, [self._stranger()])]
        for slot in rng.sample(slots, rng.randint(1, len(slots))):
            if "part" in {**slot[0].own, **slot[0].of_kind}:
                joint = rng.choice(("", "，") if self._is_chinese else (" ", " ", ", ", " and "))
                parts += Worded(joint if parts.text else "") + self._say("part", slot, stance)
        before, _, after = self._any(act).text.partition("{p}")
        return (
            Worded(before) + parts + after
            if parts.text
            else self._any("chat" if act in ("want", "wonder") else "reply")
        )

    def _say(
        self,
        act: str,
        slot: tuple[SlotSubject, SlotSpec],
        stance: Stance = "sets",
        *,
        value: str = "",
        is_topic: bool = False,
    ) -> Worded:
        """A frame that does not name its subject is used only where just one slot can be meant."""
        rng, (subject, spec) = self._rng, slot
        rivals = (each for each, _ in self._slots if each is not subject and each.kind == subject.kind)
        is_plainest = all("second" in each.own for each in rivals)
        is_clear = is_topic or act in ("mention", "inform", "idle") or is_plainest
        general = [
            each
            for each in self._book.general.get(act, ())
            if is_topic or "{n}" in each or "{v}" not in each or act in ("echo", "pick")
        ]
        pools = subject.own.get(act), subject.of_kind.get(act) if is_clear or act == "part" else None, general
        filled = [each for each in pools if each]
        frames = rng.choices(filled, [len(each) ** 0.5 for each in filled])[0]
        is_plain = stance == "sets" and act in ("set", "answer") and rng.random() < 0.3
        frame = rng.choice(frames[:_PLAINEST] if is_plain else frames)
        held, said = self._held.get(spec.name), Worded()
        for piece in re.split(r"(\{\w\})", frame):
            other = value if act == "ponder" else subject.value(rng)
            if piece == "{v}":
                given = rng.choice(subject.of_kind["shifted"]) if act == "shift" else value or other
                said += self._article(subject, said) + Worded(given).taking(spec.name, stance)
                self._held |= {spec.name: given} if stance != "mentions" and act != "shift" else {}
            elif piece == "{r}":
                refused = Worded(held if held and rng.random() < 0.8 else other).taking(spec.name, "clears")
                said += self._article(subject, said) + refused
            elif piece == "{x}":
                said += self._article(subject, said) + other
            else:
                own = spec.cues[0] if spec.name.startswith("field") else spec.name
                noun = own if rng.random() < 0.6 else rng.choice(subject.names)
                said += {"{n}": noun.replace("_", " "), "{c}": rng.choice(subject.cues)}.get(piece, piece)
        return said.taking(spec.name, "clears", is_whole=True) if act == "clear" else said

    def _article(self, subject: SlotSubject, said: Worded) -> Worded:
        fits = subject.kind == "choice" and not (self._is_chinese or said.text.endswith("the "))
        return Worded("the " if fits and self._rng.random() < 0.4 else "")

    def _typed(self, said: Worded) -> Worded:
        """People add openings and endings, and leave out capitals and punctuation."""
        rng, space = self._rng, " " * (not self._is_chinese)
        if rng.random() < 0.12:
            said = self._any("aside") + self._joiner() + said
        elif rng.random() < 0.12 and said.text[-1] not in "?？":
            said += self._joiner() + self._any("aside")
        text = said.text[:1].upper() + said.text[1:] if rng.random() < 0.6 else said.text
        text = text.lower() if rng.random() < 0.1 and "ORD-" not in text else text
        text = text.replace("，", " ") if rng.random() < 0.1 else text
        said = Worded(text.rstrip("?？") if rng.random() < 0.3 else text, said.labels)
        if rng.random() < 0.2:
            said = self._any("opener") + space + said
        stop = "" if said.text[-1] in "?？.。!" else rng.choice("，。" if self._is_chinese else ".")
        ending = rng.choices(("", stop, stop + space + self._any("closer").text), (4, 4, 2))[0]
        return said + (ending.rstrip("，") if ending == stop else ending)

    def _joiner(self) -> Worded:
        joiner = self._any("joiner").text
        return Worded(joiner if self._is_chinese else f"{' ' * joiner[0].isalpha()}{joiner} ")

    def _any(self, act: str) -> Worded:
        return Worded(self._rng.choice(self._book.general[act]))

    def _pick(self) -> tuple[tuple[SlotSubject, SlotSpec], str]:
        slot = self._rng.choice(list(self._slots))
        return slot, slot[1].name
