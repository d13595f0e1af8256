"""Replays support dialogues, and asks how often an id that the next tool call needs is in the prompt.

    python bench/tool_ids.py $LONGTALK_TEST_DATA/exports/gpt-4o-airline.json

An id is a word of a call's arguments that mixes letters and digits, or is six capitals, and that an earlier
message gave. The baseline keeps the system prompt and as many of the newest messages as fit.
"""

import json
import re
from collections import Counter
from pathlib import Path

import typer

from longtalk_server.domain.events import as_chat
from longtalk_server.gateway.rpc.inbound import openai_draft
from longtalk_server.llm.template import ChatTemplate
from longtalk_server.offline.replay import Player
from longtalk_server.runtime.startup import load_config
from longtalk_server.settings import Settings
from longtalk_server.tracker.tracker import Tracker

ID = re.compile(r"\b(?:(?=\w*\d)(?=\w*[A-Za-z])\w{5,}|[A-Z]{6})\b")


def text_of(messages):
    return "\n".join(m.content + " ".join(call.arguments for call in m.tool_calls) for m in messages)


def sliding_window(template, history, budget):
    system, *rest = history
    room, kept = budget - template.count_frame(()) - template.count_message(system), []
    for message in reversed(rest):
        if (room := room - template.count_message(message)) < 0:
            break
        kept.append(message)
    return kept


def orphans(prompt):
    """Results without their call, and calls without their result."""
    owed = count = 0
    for message in prompt:
        if message.role == "tool":
            count, owed = count + (not owed), max(owed - 1, 0)
        else:
            count, owed = count + owed, len(message.tool_calls)
    return count + owed


def main(file: Path, budget: int = 3072):
    settings, tally = Settings(budget=budget), Counter()
    template, tracker = ChatTemplate.load(settings.model), Tracker.load(settings.tracker)
    config = load_config(settings, template)
    for dialogue in json.loads(file.read_bytes()):
        player, history = Player(config, tracker), []
        for message in dialogue["traj"]:
            draft = openai_draft(message, "traj", may_be_empty=True)
            for prompt in player.play([draft]):
                tally["prompts"] += 1
                tally["over budget"] += len(template.encode(prompt.messages)) > budget
                tally["orphans"] += orphans(prompt.messages)
                said, shown = text_of(history[1:]), text_of(prompt.messages)
                window = text_of(sliding_window(template, history, budget))
                for word in set(ID.findall(" ".join(call.arguments for call in draft.tool_calls))):
                    if word in said:
                        tally.update(ids=1, longtalk=word in shown, window=word in window)
            history.append(as_chat(draft))
    print(f"{tally['prompts']} prompts: {tally['over budget']} over budget, {tally['orphans']} orphans")
    print(f"{tally['ids']} ids: in Longtalk's prompt {tally['longtalk'] / tally['ids']:.3f}")
    print(f"in a sliding window {tally['window'] / tally['ids']:.3f}")


if __name__ == "__main__":
    typer.run(main)
