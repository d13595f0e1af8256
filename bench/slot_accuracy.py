"""Precision and recall of schema slots, on Schema-Guided Dialogue and CrossWOZ.

    python bench/slot_accuracy.py $LONGTALK_TEST_DATA/slots

The schemas below are what an operator would write for these services. After each dialogue, memory's
current slots are compared with the labelled state. Recall is given over the slots in the schema, and
over all labelled slots, which include open names (films, cities, dishes) that no rule here can find.
"""

import argparse
import json
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from longtalk_server.domain.events import Draft, Part
from longtalk_server.memory.facts.filling import SlotFiller
from longtalk_server.memory.facts.ledger import Ledger
from longtalk_server.memory.facts.slots import SlotSpec
from longtalk_server.runtime.ontology import load_concepts
from longtalk_server.settings.sections import TrackerSettings
from longtalk_server.text.quantities import NUMBER_WORDS
from longtalk_server.text.terms import squeeze
from longtalk_server.tracker.tracker import Tracker

State = dict[str, set[str]]
"""For each slot, the spellings of its value."""

DIGITS = {word: str(number) for number, word in enumerate(NUMBER_WORDS.split("|")[:13])}
COUNT = rf"(?i)\b(\d|{'|'.join(DIGITS)})"
CUES = {
    "departure_date": (
        "leave",
        "leaving",
        "depart",
        "departing",
        "start",
        "fly",
        "travel",
        "traveling",
        "go",
    ),
    "return_date": ("return", "returning", "back", "until"),
    "date": ("on", "for", "day", "when", "weather"),
    "time": ("at", "for", "around"),
}
PATTERNS = {
    "passengers": rf"{COUNT} (?:passengers?|people|persons?|tickets?|seats?)",
    "number_checked_bags": rf"{COUNT} (?:checked )?bags?",
    "number_of_seats": rf"{COUNT} (?:people|persons?|seats?|guests?)",
    "number_of_riders": rf"{COUNT} (?:people|persons?|seats?|riders?)",
}
CROSSWOZ = (
    SlotSpec(name="人均消费", pattern=r"\d+-\d+元|\d+元以[上下]", cues=("人均", "消费")),
    SlotSpec(name="价格", pattern=r"\d+-\d+元|\d+元以[上下]", cues=("价位", "房价")),
    SlotSpec(name="门票", pattern=r"\d+-\d+元|\d+元以[上下]|免费", cues=("票价", "景点")),
    SlotSpec(name="评分", pattern=r"[\d.]+分以上|(?<![\d.])5分"),
    SlotSpec(name="游玩时间", pattern=r"[\d.]+(?:小时|天)(?:\s?-\s?[\d.]+(?:小时|天))?"),
    SlotSpec(name="酒店类型", values=("经济型", "舒适型", "高档型", "豪华型")),
)


def sgd_slot(slot: dict) -> SlotSpec | None:
    name, values = slot["name"], slot["possible_values"]
    if name in PATTERNS:
        return SlotSpec(name=name, pattern=PATTERNS[name])
    if name in CUES:
        return SlotSpec(name=name, type="time" if name == "time" else "date", cues=CUES[name])
    words = [value for value in values if not value.isdigit() and value not in ("True", "False", "None")]
    return SlotSpec(name=name, values=tuple(words)) if words else None


def sgd(folder: Path, file: str) -> Iterator[tuple[list[str], Sequence[SlotSpec], State]]:
    services = {
        service["service_name"]: service for service in json.loads((folder / "schema.json").read_bytes())
    }
    for dialogue in json.loads((folder / file).read_bytes()):
        state: State = {}
        for frame in (frame for turn in dialogue["turns"] for frame in turn["frames"] if "state" in frame):
            state |= {name: set(v) for name, v in frame["state"]["slot_values"].items() if v != ["dontcare"]}
        intents = [intent for name in dialogue["services"] for intent in services[name]["intents"]]
        given = {
            slot for intent in intents for slot in (*intent["required_slots"], *intent["optional_slots"])
        }
        slots = (
            slot for name in dialogue["services"] for slot in services[name]["slots"] if slot["name"] in given
        )
        yield (
            [turn["utterance"] for turn in dialogue["turns"]],
            list(filter(None, map(sgd_slot, slots))),
            state,
        )


def crosswoz(path: Path) -> Iterator[tuple[list[str], Sequence[SlotSpec], State]]:
    """The state is the last value that the user gave for each slot, in any domain."""
    with zipfile.ZipFile(path) as archive:
        dialogues = json.loads(archive.read(archive.namelist()[0]))
    for dialogue in dialogues.values():
        acts = (act for message in dialogue["messages"][::2] for act in message["dialog_act"])
        state = {slot: {value} for intent, _, slot, value in acts if intent == "Inform"}
        yield [message["content"] for message in dialogue["messages"]], CROSSWOZ, state


def normal(value: str) -> str:
    return DIGITS.get(squeeze(value), squeeze(value)).removeprefix("the")


def report(name: str, dialogues: Iterator[tuple[list[str], Sequence[SlotSpec], State]]) -> None:
    concepts, counts, now = load_concepts(), Counter[str](), datetime(2024, 1, 1, tzinfo=UTC)
    reader = Tracker.load(TrackerSettings()).reader
    for texts, schema, state in dialogues:
        filler, ledger, before = SlotFiller(tuple(schema), concepts), Ledger(), None
        for seq, text in enumerate(texts):
            message = Draft(role=("user", "assistant")[seq % 2], parts=(Part("text", text),)).placed(
                seq, None, now
            )
            if message.role == "user":
                for fact in filler.fill(
                    message, reader.read([(before, message)])[0], filler.elicitation(before)
                ):
                    ledger.add(fact)
            before = message
        found = [fact for fact in ledger.current() if fact.kind == "slot"]
        counts.update(
            dialogues=1,
            found=len(found),
            right=sum(normal(fact.value) in map(normal, state.get(fact.attribute, ())) for fact in found),
            in_schema=len(state.keys() & {spec.name for spec in schema}),
            labelled=len(state),
        )
    right = counts["right"]
    print(
        f"{name}, {counts['dialogues']} dialogues: precision {right / counts['found']:.3f} of "
        f"{counts['found']}, "
        f"recall {right / counts['in_schema']:.3f} in the schema, {right / counts['labelled']:.3f} of all"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    for file in sorted(folder.glob("sgd/dialogues_*.json")):
        report(f"SGD {file.stem}", sgd(file.parent, file.name))
    report("CrossWOZ", crosswoz(folder / "crosswoz" / "val.json.zip"))
