"""The screener's accuracy, through the reader, on a file of labelled sentences.

python bench/screener_quality.py data/reader/screening/test.txt
"""

import argparse
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from longtalk_server.domain.readings import FORGETTING, Statement
from longtalk_server.offline.training.dialogue import Labelled
from longtalk_server.settings.sections import TrackerSettings
from longtalk_server.text.cues import may_ask_to_hide
from longtalk_server.tracker.reader import Reader
from longtalk_server.tracker.tracker import Tracker

MARKS = re.compile(r"<<|>>|\(\(|\)\)")
MARKED = re.compile(r"(?:<<|\(\()(.*?)(?:>>|\)\))")

Check = tuple[str, bool, str, object]
"""What is measured, whether the reader was right, the sentence, and the reader's answer."""


def read(reader: Reader, text: str) -> tuple[Statement, ...]:
    return reader.read([(None, Labelled("user", text).message(0))])[0].statements


def check_intent(reader: Reader, label: str, text: str) -> Iterator[Check]:
    said = read(reader, text)
    found = [(each.intent, each.act) for each in said]
    if label == "waived":  # It may stand as a doubtful request, which hides nothing.
        yield label, not any(intent for intent, _ in found), text, found
        return
    if label in ("none", "foreign"):
        refused = ("forget", "end") if label == "foreign" else ("forget",)
        yield label, not any(intent or act in refused for intent, act in found), text, found
        return
    yield label, {intent for intent, _ in found} - {""} == {label}, text, found
    if label in FORGETTING:
        yield "cue", may_ask_to_hide(text), text, False


def check_parts(reader: Reader, marked: str) -> Check:
    said = read(reader, MARKS.sub("", marked))
    rest = [each for each in said if each.intent != "forget"]
    parted = [each.text.strip(",") for each in rest] == [each.strip(",") for each in MARKED.findall(marked)]
    right = parted and len(said) == len(rest) + 1 and ("<<" not in marked or rest[0].lasts)
    return "parted", right, marked, [(each.text, each.intent, each.act) for each in said]


def check_named(reader: Reader, lines: list[str]) -> Iterator[Check]:
    request = ""
    for line in lines:
        if line[0] not in "+-":
            request = line
            continue
        sentence = MARKS.sub("", line[2:])
        found = [sentence[start:end] for start, end in reader.named(request, [sentence])[0]]
        expected = (MARKED.findall(line) or [sentence]) if line[0] == "+" else []
        yield "named" if expected else "not named", found == expected, f"{request} {line}", found


def checks(reader: Reader, file: Path) -> Iterator[Check]:
    for section in file.read_text(encoding="utf-8").strip().split("\n\n"):
        header, *lines = section.splitlines()
        if (label := header.strip("[]")) == "named":
            yield from check_named(reader, lines)
        elif label == "parted":
            yield from (check_parts(reader, line) for line in lines)
        elif label == "about":
            for person, text in (line.split(" ", 1) for line in lines):
                about = read(reader, text)[0].about
                yield label, about == person.strip("-"), text, about
        else:
            yield from (check for line in lines for check in check_intent(reader, label, line))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", type=Path)
    results = defaultdict(list)
    for name, right, text, answer in checks(Tracker.load(TrackerSettings()).reader, parser.parse_args().file):
        results[name, "" if name == "foreign" else "en" if text.isascii() else "zh"].append(right)
        if not right:
            print(f"wrong, {name}: {text} -> {answer}")
    for (name, language), rights in results.items():
        print(f"{name} {language}: {sum(rights)} of {len(rights)}")
