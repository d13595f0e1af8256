"""What a generative model adds to the reader, what the source check rejects, and what it costs.

    python bench/model_path.py data/reader/validation http://127.0.0.1:8080/v1 --episodes 24

The labelled episodes are played in fours, as short conversations, with the model as the summariser.
"""

import argparse
import asyncio
import random
from collections import Counter
from pathlib import Path

from longtalk_server.domain.events import Draft, Part
from longtalk_server.domain.readings import LASTING
from longtalk_server.llm.template import ChatTemplate
from longtalk_server.llm.upstream.decoder import UpstreamDecoder
from longtalk_server.memory.journal.writing import CompactionError
from longtalk_server.offline.replay import Player
from longtalk_server.offline.training.episodes import read_episodes
from longtalk_server.runtime.startup import load_config
from longtalk_server.settings import load_settings
from longtalk_server.settings.sections import RemoteSettings
from longtalk_server.summariser.model import ModelWriter
from longtalk_server.tracker.tracker import Tracker
from samples import MODEL


def drafts(lines: list) -> list[Draft]:
    messages = []
    for sentence in (line.sentence for line in lines):
        if sentence.opens_message:
            messages.append(["user" if sentence.by_user else "assistant", sentence.text])
        else:
            messages[-1][1] += ("\n" if sentence.opens_line else " ") + sentence.text
    return [Draft(role=role, parts=(Part("text", text),)) for role, text in messages]


def measure(groups: list[list], ask) -> Counter:
    settings, template, counts = load_settings(), ChatTemplate.load(MODEL), Counter()
    config, tracker = load_config(settings, template), Tracker.load(settings.tracker)

    def writer(prompt, max_tokens):
        answer = ask(prompt, max_tokens)
        counts.update(calls=1, read=len(template.encode(prompt, ())), written=template.count(answer))
        return answer

    for lines in groups:
        player = Player(config, tracker)
        player.summarises = False
        player.play(drafts(lines))
        before, player.writer = {s for r in player.readings.values() for s in r.statements}, writer
        try:
            done = player.compact()
        except CompactionError:
            counts["failed"] += 1
            continue
        lasting = [line.sentence.text for line in lines if line.act in LASTING or line.act == "end"]
        for said in (s for r in done.amended for s in r.statements if s not in before):
            is_right = any(said.text in text for text in lasting)
            counts["notes added, right" if is_right else "notes added, wrong"] += 1
            print(f"  {'+' if is_right else '!'} {said.act}: {said.text}")
        for line in done.digest.summary:
            counts["summary lines"] += 1
            print(f"  = {line.text}", flush=True)
        counts.update(rejected=done.rejected, messages=len(player.log))
    return counts


async def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("upstream")
    parser.add_argument("--model", default="default")
    parser.add_argument("--episodes", type=int, default=24)
    arguments = parser.parse_args()
    english = [each for each in read_episodes(arguments.folder) if each[0].sentence.text.isascii()]
    chosen = random.Random(0).sample(english, arguments.episodes)
    groups = [[line for each in chosen[at : at + 4] for line in each] for at in range(0, len(chosen), 4)]
    decoder = UpstreamDecoder(arguments.upstream, arguments.model, RemoteSettings(timeout_s=600))
    counts = await asyncio.to_thread(measure, groups, ModelWriter(decoder).blocking("default", "bench"))
    print(", ".join(f"{name} {count}" for name, count in counts.items()))


if __name__ == "__main__":
    asyncio.run(main())
