"""How well the schema's slots are filled.

    python bench/slot_accuracy.py public
    python bench/slot_accuracy.py written bench/cases/slots.txt

`public` plays Schema-Guided Dialogue, and the part of CrossWOZ that is not trained on. The schemas are what
an operator would write for those services. Recall is given over the slots in the schema, and over all
labelled slots, which include open names such as films, cities and dishes.

`written` plays a dialogue for each line, under bench/cases/slots.toml, on Tuesday 2027-03-09. Its messages
alternate, with " | " between them. After "=>" stand the slots that it settles, resolved where they can be.
"""

import json
import time
import tomllib
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from statistics import median
from typing import Annotated

import typer

from longtalk_server.domain.events import Draft, Part
from longtalk_server.domain.readings import Reading
from longtalk_server.memory.facts.filling import SlotFiller, SlotState
from longtalk_server.memory.facts.slots import SlotSpec
from longtalk_server.offline.training.slots.dialogues import CROSSWOZ_SCHEMA, CROSSWOZ_TRAINED
from longtalk_server.runtime.ontology import load_concepts
from longtalk_server.settings.sections import TrackerSettings
from longtalk_server.text.quantities import NUMBER_WORDS
from longtalk_server.text.terms import squeeze
from longtalk_server.tracker.tracker import Tracker

NOW = datetime(2027, 3, 9, 9, tzinfo=UTC)
app = typer.Typer()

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
    for dialogue in list(dialogues.values())[CROSSWOZ_TRAINED:]:
        acts = (act for message in dialogue["messages"][::2] for act in message["dialog_act"])
        state = {slot: {value} for intent, _, slot, value in acts if intent == "Inform"}
        yield [message["content"] for message in dialogue["messages"]], CROSSWOZ_SCHEMA, state


def normal(value: str) -> str:
    return DIGITS.get(squeeze(value), squeeze(value)).removeprefix("the")


@cache
def models():
    return load_concepts(), Tracker.load(TrackerSettings()).reader


def played(texts, schema, step_ms):
    """Returns the slots that hold a value at the end."""
    concepts, reader = models()
    filler, state, before = SlotFiller(tuple(schema), concepts), SlotState(), None
    for seq, text in enumerate(texts):
        draft = Draft(role=("user", "assistant")[seq % 2], parts=(Part("text", text),), time=NOW)
        message = draft.placed(seq, None, NOW)
        reading = Reading(seq, None) if seq % 2 else reader.read([(before, message)])[0]
        began = time.perf_counter()
        state, before = filler.step(state, message, reading)[0], message
        step_ms.append(1000 * (time.perf_counter() - began))
    return [fact for fact in state.facts if fact.value]


def show_times(step_ms):
    slow = sorted(step_ms)[len(step_ms) * 99 // 100]
    print(f"  a message takes {median(step_ms):.1f} ms, and one in a hundred {slow:.1f} ms")


def report(name: str, dialogues: Iterator[tuple[list[str], Sequence[SlotSpec], State]]) -> None:
    counts, step_ms = Counter[str](), []
    for texts, schema, state in dialogues:
        found = played(texts, schema, step_ms)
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
    show_times(step_ms)


@app.command()
def public(data: Annotated[Path, typer.Option(envvar="LONGTALK_TEST_DATA", exists=True)]):
    for file in sorted(data.glob("slots/sgd/dialogues_*.json")):
        report(f"SGD {file.stem}", sgd(file.parent, file.name))
    report("CrossWOZ", crosswoz(data / "slots/crosswoz/val.json.zip"))


@app.command()
def written(file: Path):
    settings = tomllib.loads((Path(__file__).parent / "cases/slots.toml").read_text("utf-8"))
    schema, outcomes, step_ms = [SlotSpec(**each) for each in settings["memory"]["slots"]], Counter(), []
    for line in file.read_text("utf-8").splitlines():
        dialogue, _, ending = line.partition(" =>")
        wanted = {each.strip() for each in ending.split(";") if each.strip()}
        facts = played(dialogue.split(" | "), schema, step_ms)
        found = {f"{fact.attribute}={fact.resolved or fact.value}" for fact in facts}
        outcome = "right" if found == wanted else "wrong" if found - wanted else "incomplete"
        outcomes[outcome] += 1
        if outcome != "right":
            print(f"{outcome}: {line}\n  found {sorted(found)}")
    print(dict(outcomes))
    show_times(step_ms)


if __name__ == "__main__":
    app()
