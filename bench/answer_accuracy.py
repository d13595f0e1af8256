"""How often a real model gives the right value: with memory, a sliding window, or the full history.

    python bench/answer_accuracy.py research.jsonl --dialogues 3

The dialogues are English, from research_dialogues.py. Each reply is begun for the model ("The read
length of cohort K2 is"), since a small model otherwise repeats the dialogue's stock replies. It is
decoded greedily, and is right if its first number is the expected one.
"""

import argparse
import json
import re
from itertools import takewhile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, DynamicCache

from engine_speed import MODEL
from longtalk_server.domain.chat import ChatMessage
from longtalk_server.llm.template import ChatTemplate
from longtalk_server.memory.policy import Policy
from longtalk_server.offline.replay import ReplayCase, play
from longtalk_server.runtime.startup import load_config
from longtalk_server.settings import load_settings
from longtalk_server.settings.sections import TrackerSettings
from longtalk_server.tracker.tracker import Tracker
from samples import read_cases

NUMBER = re.compile(r"(?<![A-Za-z\d])\d+(?:\.\d+)?")
QUESTION_TOKENS = 32


class Answerer:
    """Keeps the KV of the last prompt, most of which the next question shares."""

    def __init__(self, name: str) -> None:
        self.template = ChatTemplate.load(name)
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self.cache, self.ids = DynamicCache(), []

    def answer(self, messages: list[ChatMessage], opening: str) -> str:
        tokenizer = self.template.tokenizer
        ids = self.template.encode(messages) + tokenizer.encode(opening, add_special_tokens=False).ids
        if shared := sum(takewhile(bool, map(int.__eq__, self.ids, ids[:-1]))):
            self.cache.crop(shared - self.cache.get_seq_length())
        else:
            self.cache = DynamicCache()
        self.ids, prompt = ids, torch.tensor([ids])
        output = self.model.generate(
            prompt, attention_mask=torch.ones_like(prompt), past_key_values=self.cache, max_new_tokens=9
        )
        return tokenizer.decode(output[0, len(ids) :].tolist())


def newest(messages: list[ChatMessage], template: ChatTemplate, budget: int) -> list[ChatMessage]:
    """The sliding window: whole turns, from the end."""
    while template.count_frame(()) + sum(map(template.count_message, messages)) > budget:
        messages = messages[2:]
    return messages


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", type=Path)
    parser.add_argument("--dialogues", type=int, default=3)
    parser.add_argument(
        "--skip", type=int, default=0, help="dialogues to pass over, to run a sample in parts"
    )
    parser.add_argument("--budget", type=int, default=1024)
    parser.add_argument("--model", default=MODEL)
    arguments = parser.parse_args()
    answerer, tracker, budget = Answerer(arguments.model), Tracker.load(TrackerSettings()), arguments.budget
    english = [case for case in read_cases(arguments.cases) if case["questions"][0]["kind"].startswith("en")]
    sample = english[arguments.skip :][: arguments.dialogues]
    right, asked = dict.fromkeys(("memory", "sliding window", "full history"), 0), 0
    config = load_config(load_settings(budget=budget, memory=Policy()), answerer.template)
    for case in sample:
        played = ReplayCase.parse(json.dumps(case))
        prompts = map(play(played, config, tracker).ask, played.questions)
        history = [ChatMessage(message["role"], message["content"]) for message in case["messages"]]
        window = newest(history, answerer.template, budget - QUESTION_TOKENS)
        questions = [ChatMessage("user", question["text"]) for question in case["questions"]]
        contexts = (
            [list(prompt.messages) for prompt in prompts],
            [[*window, question] for question in questions],
            [[*history, question] for question in questions],
        )
        asked += len(questions)
        for name, context in zip(right, contexts, strict=True):
            for question, messages in zip(case["questions"], context, strict=True):
                reply = answerer.answer(messages, question["opening"])
                right[name] += NUMBER.findall(reply)[:1] == NUMBER.findall(question["expect"][0])[:1]
            print(f"{name}: {right[name]} of {asked} right", flush=True)


if __name__ == "__main__":
    main()
