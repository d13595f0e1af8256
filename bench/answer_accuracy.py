"""How often a real model answers with the right value: with memory, a sliding window, or the full history.

    python bench/answer_accuracy.py research.jsonl --sample 12

One question from each English dialogue, decoded greedily. An answer is right if it holds the expected number.
Every reply is begun with the same words: left to itself, a small model repeats the dialogue's stock replies.
"""

import argparse
import re
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from longtalk_server.memory import Policy
from longtalk_server.memory.chat import ChatMessage
from longtalk_server.template import ChatTemplate
from longtalk_server.tracker.settings import TrackerSettings
from longtalk_server.tracker.tracker import Tracker
from recall_score import MODEL, play, read_cases

OPENING = "The value you gave was"
NUMBER = re.compile(r"\d+(?:\.\d+)?")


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
    parser.add_argument("--sample", type=int, default=12)
    parser.add_argument(
        "--skip", type=int, default=0, help="dialogues to pass over, to run a sample in parts"
    )
    parser.add_argument("--budget", type=int, default=1024)
    parser.add_argument("--model", default=MODEL)
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    template, tracker = ChatTemplate.load(arguments.model), Tracker.load(TrackerSettings())
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).to(device)

    opening = template.tokenizer.encode(OPENING, add_special_tokens=False).ids

    def answer(messages: list[ChatMessage]) -> str:
        ids = torch.tensor([template.encode(messages) + opening], device=device)
        output = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=12, do_sample=False)
        return template.tokenizer.decode(output[0, ids.shape[1] :].tolist())

    english = [case for case in read_cases(arguments.cases) if case["questions"][0]["kind"].startswith("en")]
    right = dict.fromkeys(("memory", "sliding window", "full history"), 0)
    played = play(
        english[arguments.skip :][: arguments.sample], template, tracker, arguments.budget, Policy()
    )
    for done, (case, _, prompts) in enumerate(played, 1):
        question = case["questions"][which := (arguments.skip + done) % len(prompts)]
        history = [ChatMessage(message["role"], message["content"]) for message in case["messages"]]
        history.append(ChatMessage("user", question["text"]))
        contexts = (list(prompts[which].messages), newest(history, template, arguments.budget), history)
        expected = NUMBER.findall(question["expect"][0])[0]
        for name, messages in zip(right, contexts, strict=True):
            right[name] += expected in NUMBER.findall(answer(messages))
        print(f"right of {done}: {right}", flush=True)


if __name__ == "__main__":
    main()
