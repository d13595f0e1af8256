"""Scores what reaches the prompt, on labelled conversations, with any tier taken out.

    python bench/recall_score.py research.jsonl --budget 2048 --ablate

A question has `evidence` (message indexes), `expect` (strings) or both, and may have an `answer`.

in prompt   With `expect`: every string is in the prompt, inside the sentence that gave it or a slot that
            cites that message. Otherwise: the share of evidence messages of which the prompt quotes
            the answer, or 80%, or 300 characters.
recall@10   The share of evidence messages among the first ten ranked.
fresh       Tokens of the question and its recall: what the model must prefill before it answers.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from statistics import mean

from longtalk_server.llm.template import ChatTemplate
from longtalk_server.memory.policy import Policy
from longtalk_server.memory.prompt.snapshot import Prompt
from longtalk_server.offline import replay
from longtalk_server.offline.replay import Player, ReplayCase, Split, read_split
from longtalk_server.runtime.startup import load_config
from longtalk_server.settings import load_settings
from longtalk_server.text.sentences import sentences
from longtalk_server.text.terms import squeeze
from longtalk_server.tracker.tracker import Tracker

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"  # Only for its tokenizer, which all of SmolLM2 share.
ABLATIONS = (["slots"], ["summary"], ["triples"], ["archive"], ["slots", "summary", "triples", "archive"])


def read_cases(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]


def play(
    cases: Sequence[dict],
    template: ChatTemplate,
    tracker: Tracker,
    budget: int,
    policy: Policy,
    split: Split | None = None,
) -> Iterator[tuple[dict, list[Prompt], list[Prompt]]]:
    """Each case, with the prompts of its own turns and of its questions. Labels never reach the player."""
    config = load_config(load_settings(budget=budget, memory=policy), template)
    for case in cases:
        conversation, player = ReplayCase.parse(json.dumps(case)), Player(config, tracker)
        if split:
            player, turns = replay.play(conversation, config, tracker, split), []
        else:
            turns = player.play(conversation.messages)
        yield case, turns, [player.ask(question) for question in conversation.questions]


def in_prompt(case: dict, question: dict, prompt: Prompt) -> float:
    text = squeeze("\n".join(message.content for message in prompt.messages))
    if "evidence" not in question:
        return float(all(squeeze(value) in text for value in question.get("expect", ())))
    sources = {index: case["messages"][index]["content"] for index in question["evidence"]}

    def quotes(wanted: str, source: str) -> bool:
        said = (squeeze(source[start:end]) for start, end in sentences(source))
        return any(wanted in sentence and sentence in text for sentence in said)

    def holds(source: str) -> bool:
        source, answer = squeeze(source), squeeze(str(question.get("answer", "")))
        pieces = {source[at : at + 16] for at in range(max(len(source) - 15, 1))}
        enough = min(0.8 * len(pieces), 300)
        return sum(piece in text for piece in pieces) >= enough or (
            len(answer) > 3 and quotes(answer, source)
        )

    if "expect" not in question:
        return mean(map(holds, sources.values()))
    slots = squeeze(prompt.snapshot.notes) if sources.keys() & set(prompt.snapshot.slot_sources) else ""
    expected = map(squeeze, question["expect"])
    return float(all(value in slots or any(quotes(value, s) for s in sources.values()) for value in expected))


def report(
    name: str, played: Iterator[tuple[dict, list[Prompt], list[Prompt]]], template: ChatTemplate
) -> None:
    by_kind, ranked, fresh, ordinary, swaps = defaultdict(list), [], [], [], 0
    for case, turns, prompts in played:
        ordinary += [turn.trace.tokens["recall"] for turn in turns if turn.snapshot.version]
        swaps += turns[-1].snapshot.version if turns else 0
        for question, prompt in zip(case["questions"], prompts, strict=True):
            by_kind[question.get("kind", "all")].append(in_prompt(case, question, prompt))
            if evidence := question.get("evidence"):
                ranked.append(mean(index in prompt.ranked[:10] for index in evidence))
            fresh.append(template.count(prompt.messages[-1].content))
    scores = [score for kind in by_kind.values() for score in kind]
    ranking = f", recall@10 {mean(ranked):.3f}" if ranked else ""
    print(f"{name}: in prompt {mean(scores):.3f} of {len(scores)}{ranking}, fresh {mean(fresh):.0f}")
    print("  " + ", ".join(f"{kind} {mean(values):.3f}" for kind, values in sorted(by_kind.items())))
    if ordinary:
        none = mean(tokens == 0 for tokens in ordinary)
        print(
            f"  own turns: {mean(ordinary):.0f} recalled, {none:.0%} none, "
            f"{len(ordinary) / swaps:.1f} a swap",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", type=Path)
    parser.add_argument("--budget", type=int, default=2048)
    parser.add_argument("--recall-tokens", type=int, default=Policy().recall_tokens)
    parser.add_argument("--limit", type=int, help="score only so many conversations")
    parser.add_argument("--ablate", action="store_true", help="also score without each tier, and without all")
    parser.add_argument("--sessions", type=read_split, help="as for `longtalk replay`")
    arguments = parser.parse_args()
    cases = read_cases(arguments.cases)[: arguments.limit]
    # Ablations replay the same text, which need not be encoded again.
    template, tracker = ChatTemplate.load(MODEL), Tracker.load(load_settings().tracker, cache)
    for without in ([], *(ABLATIONS if arguments.ablate else ())):
        played = play(
            cases,
            template,
            tracker,
            arguments.budget,
            Policy(recall_tokens=arguments.recall_tokens, without=frozenset(without)),
            arguments.sessions,
        )
        report(f"without {', '.join(without)}" if without else "all tiers", played, template)


if __name__ == "__main__":
    main()
