"""Lists every hide and every scene that memory finds in public conversations, for a person to judge.

    python bench/hides.py $DATA/eval/locomo.jsonl $DATA/exports/gpt-4o-airline.json $DATA/agents/pi-*.jsonl

A file is in `longtalk replay`'s format, tau-bench's or pi's. Both speakers of a LoCoMo chat count as users.
"""

import argparse
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from longtalk_server.domain.events import Draft, Part, body
from longtalk_server.memory.journal.hiding.heeding import ListLogs
from longtalk_server.settings import load_settings
from longtalk_server.tracker.tracker import Tracker
from samples import read_cases


def conversations(path: Path) -> Iterator[list[dict]]:
    if path.suffix == ".json":
        yield from (each["traj"] for each in json.loads(path.read_bytes()))
    elif "messages" in (lines := read_cases(path))[0]:
        for each in lines:
            yield [
                message | {"role": "user"} if message.get("name") else message for message in each["messages"]
            ]
    else:
        yield [each["message"] for each in lines if each["type"] == "message"]


def draft(message: dict) -> Draft:
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
    role = message["role"] if message["role"] in ("user", "assistant", "system") else "tool"
    return Draft(role=role, parts=(Part("text", text),), name=message.get("name") or "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", type=Path, nargs="+")
    reader, now = Tracker.load(load_settings().tracker).reader, datetime.now(UTC)
    for path in parser.parse_args().files:
        told, hides = 0, 0
        for messages in conversations(path):
            log = (logs := ListLogs()).messages[""]
            log += (
                draft(m).placed(seq, seq - 1 if seq else None, now, str(seq))
                for seq, m in enumerate(messages)
            )
            pairs = [(log[each.seq - 1] if each.seq else None, each) for each in log if each.role == "user"]
            logs.heed("", zip((each for _, each in pairs), reader.read(pairs), strict=True), reader.named)
            for hide in logs.hides:
                print(f"{hide.kind}: {log[int(hide.request)].text[:200]!r}")
                print(*(f"    {body(log[s.seq])[s.start : s.end][:200]!r}" for _, s in hide.places), sep="\n")
            for reading in logs.readings[""].values():
                opened = [said for said in reading.statements if said.realm == "fiction"]
                if opened:
                    print(f"scene: {opened[0].text[:200]!r}")
                    break
            told, hides = told + len(pairs), hides + len({hide.id for hide in logs.hides})
        print(f"{path.name}: {hides} hides in {told:,} messages of users", flush=True)


if __name__ == "__main__":
    main()
