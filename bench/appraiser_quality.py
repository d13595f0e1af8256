"""Measures the appraiser on sentences that it was not fitted to.

python bench/appraiser_quality.py data/reader/appraisal/test.txt

The lists `rule` and `other` go through the whole reader, which must find a rule in the first alone.
"""

import sys
from datetime import UTC, datetime
from pathlib import Path

from longtalk_server.domain.events import Draft, Part
from longtalk_server.settings.sections import TrackerSettings
from longtalk_server.tracker.appraiser import Appraiser
from longtalk_server.tracker.reader import Reader
from longtalk_server.tracker.tracker import Tracker


def is_right(label: str, text: str, reader: Reader, appraiser: Appraiser) -> bool:
    message = Draft(role="user", parts=(Part("text", text),)).placed(0, None, datetime.now(UTC))
    is_rule = any(each.surely("rule") for each in reader.read([(None, message)])[0].statements)
    found = appraiser.appraise(text, reader.vector(text))
    return {
        "rule": is_rule,
        "other": not is_rule,
        "tells": found.tells >= 0.5 and not found.term,
        "idle": found.tells < 0.5,
        "leans": found.leans >= 0.5,
        "commits": found.commits >= 0.5,
        "replies": found.commits < 0.5,
    }.get(label, found.term == label)


def main() -> None:
    reader, appraiser = Tracker.load(TrackerSettings()).reader, Appraiser()
    for section in Path(sys.argv[1]).read_text(encoding="utf-8").strip().split("\n\n"):
        heading, *sentences = section.splitlines()
        missed = [text for text in sentences if not is_right(heading.strip("[]"), text, reader, appraiser)]
        print(f"{heading} {len(sentences) - len(missed)} of {len(sentences)}", *missed, sep="\n  missed: ")


if __name__ == "__main__":
    main()
