"""Measures the appraiser on sentences that it was not fitted to.

python bench/appraiser_quality.py data/reader/appraisal/test.txt
"""

import sys
from pathlib import Path

from longtalk_server.settings.sections import TrackerSettings
from longtalk_server.tracker.appraiser import Appraisal, Appraiser
from longtalk_server.tracker.tracker import Tracker


def is_right(label: str, found: Appraisal) -> bool:
    return {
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
        found = {text: appraiser.appraise(text, reader.vector(text)) for text in sentences}
        missed = [text for text in sentences if not is_right(heading.strip("[]"), found[text])]
        print(f"{heading} {len(sentences) - len(missed)} of {len(sentences)}", *missed, sep="\n  missed: ")


if __name__ == "__main__":
    main()
