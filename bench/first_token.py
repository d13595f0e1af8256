"""First-token time through gRPC as the history grows, beside the same model without Longtalk.

    PYTHONPATH=tests python bench/first_token.py [--gguf FILE] [--chart FILE]

Sessions start from longer and longer histories that all end at the same point of a real conversation, from
$LONGTALK_TEST_DATA/eval/locomo.jsonl. They take turns to be sent what its user said next, and the model
answers. Settings are the defaults.
"""

import asyncio
import json
import os
import tempfile
import time
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np
import typer

from first_token_peers import REPLY_TOKENS, full_history, same_prompts, sliding_llama
from launch import Server, jobs_waiting, wait_until
from longtalk import Finished, TextDelta
from longtalk_server.decode.local import LocalDecoder
from longtalk_server.domain.chat import ChatMessage
from longtalk_server.llm.template import ChatTemplate
from longtalk_server.settings import Settings

LONG_TOKENS = 6000
UNSEEN_MESSAGES = 200
ESSAY = "Write a long, detailed essay on the history of mathematics."


@dataclass(frozen=True)
class Turn:
    history: int
    """How many messages the session started from."""
    number: int
    ms: float
    finished: Finished
    prompt: tuple[ChatMessage, ...]
    recalled: bool
    swapped: bool


class Talker:
    def __init__(self, client, history):
        self.history, self.session = len(history), client.session(str(len(history)))
        self.session.append(history)
        self._turns = []

    def say(self, text, think_s=0, prepare=False):
        time.sleep(think_s)
        if prepare:
            self.session.prepare(text)
        began, first = time.perf_counter(), None
        for event in self.session.chat(text, max_tokens=REPLY_TOKENS):
            first = first or (isinstance(event, TextDelta) and time.perf_counter())
        ms, why = 1000 * ((first or time.perf_counter()) - began), self.session.explain()
        prompt = tuple(ChatMessage(message.role, message.content, message.name) for message in why.prompt)
        swapped = any(turn.finished.snapshot_version != event.snapshot_version for turn in self._turns[-1:])
        recalled = any(candidate.recalled for candidate in why.candidates)
        self._turns.append(Turn(self.history, len(self._turns), ms, event, prompt, recalled, swapped))
        return self._turns[-1]


def token_gaps(server, client, history):
    """Milliseconds between a reply's tokens: alone, and while another session's turns are compacted."""
    alone, beside = [], []
    for number in range(6):
        for times in alone, beside:
            wait_until(lambda: not jobs_waiting(server.url))
            first = None
            for event in client.session(f"essay {number} {times is alone}").chat(ESSAY, max_tokens=64):
                if isinstance(event, TextDelta) and not first:
                    first = time.perf_counter()
                    if times is beside:  # As much as a compaction ever lets gather.
                        client.session(f"compacted {number}").append(history[number * 64 :][:64])
            times.append(event.timings.decode_ms / (event.completion_tokens - 1))
    return alone, beside


def served(model, histories, texts, turns, think_s):
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder), "--model", model)
        try:
            server.start()
            with server.client() as client:
                talkers = [Talker(client, history) for history in histories]
                wait_until(lambda: not jobs_waiting(server.url), 600)
                gaps = token_gaps(server, client, histories[-1])
                for talker in talkers:  # As after an earlier turn.
                    talker.session.prepare()
                thinking = [talker.say(text, think_s) for text in texts[:turns] for talker in talkers]
                time.sleep(think_s * len(talkers))
                hasty = [talkers[-1].say(text) for text in texts[turns : 2 * turns]]
                prepared = [talkers[-2].say(text, prepare=True) for text in texts[turns:][: turns // 2]]
                return thinking, hasty, prepared, gaps
        finally:
            server.close()


def show(name, times):
    if times:
        p50, p95 = np.percentile(times, [50, 95])
        print(f"{name:52} p50 {p50:7.0f} ms  p95 {p95:7.0f} ms  n {len(times)}", flush=True)


def draw(file, turns, baselines):
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(8, 4), layout="constrained")
    for recalled, name in (False, "Longtalk, a turn without recall"), (True, "Longtalk, a turn with recall"):
        points = [(t.history // 2 + t.number, t.ms / 1000) for t in turns if t.recalled == recalled]
        axes.scatter(*np.reshape(points, (-1, 2)).T, s=10, alpha=0.6, label=name)
    starts = sorted({turn.history for turn in turns})
    medians = [np.median([turn.ms / 1000 for turn in turns if turn.history == start]) for start in starts]
    middles = [(start + turns[-1].number) / 2 for start in starts]
    axes.plot(middles, medians, color="black", label="Longtalk, median")
    for (name, (messages, times)), marker in zip(baselines.items(), "^sD", strict=False):
        axes.scatter(messages / 2, np.median(times) / 1000, marker=marker, zorder=3, label=name)
    axes.set(xlabel="Turn number", ylabel="First token, seconds", xscale="log", yscale="log")
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside lower center", ncols=2, fontsize="small")
    figure.savefig(file, dpi=130)


def conversation():
    """3,000 messages, and what the user says after them, which they do not hold."""
    if not (data := os.environ.get("LONGTALK_TEST_DATA")):
        raise SystemExit("Skipped: LONGTALK_TEST_DATA is not set.")
    lines = (Path(data) / "eval/locomo.jsonl").read_bytes().splitlines()
    messages = [message for line in lines for message in json.loads(line)["messages"]]
    past, future = messages[:-UNSEEN_MESSAGES], messages[-UNSEEN_MESSAGES:]
    return (past * 2)[-3000:], [message["content"] for message in future if message["role"] == "user"]


def main(
    model: str = Settings().model,
    turns: int = 24,
    think_s: float = 2,
    gguf: Path | None = None,
    chart: Path | None = None,
):
    (past, texts), template = conversation(), ChatTemplate.load(model)
    chat = tuple(ChatMessage(message["role"], message["content"], message["name"]) for message in past)
    sizes = accumulate(map(template.count_message, reversed(chat)))
    long = next(count for count, tokens in enumerate(sizes) if tokens > LONG_TOKENS)
    starts = [100, long, 1000, 3000]

    thinking, hasty, prepared, gaps = served(model, [past[-n:] for n in starts], texts, turns, think_s)
    plain = [t for t in thinking if not t.recalled]
    for name, wanted in {
        **{f"After {n} messages": [t for t in thinking if t.history == n] for n in starts},
        **{f"  {n} messages, without recall": [t for t in plain if t.history == n] for n in starts},
        "  without recall": plain,
        "  with recall": [t for t in thinking if t.recalled],
        "  the turn after a swap": [t for t in thinking if t.swapped],
        "  other turns": [t for t in thinking if not t.swapped],
        "  the turn after a swap, without recall": [t for t in plain if t.swapped],
        "  other turns without recall": [t for t in plain if not t.swapped],
        "Back to back": hasty,
        "After Prepare": prepared,
    }.items():
        show(name, [turn.ms for turn in wanted])
    cached = np.median([t.finished.cached_tokens / t.finished.prompt_tokens for t in thinking])
    print(f"Median turn: {cached:.2f} of the prompt cached")
    overhead = np.median([t.ms / t.finished.timings.prefill_ms for t in thinking])
    print(f"Median turn: {overhead:.2f} times the server's own prefill")
    alone, beside = map(np.median, gaps)
    print(f"Between tokens: {alone:.1f} ms alone, {beside:.1f} beside a compaction")

    decoder, own = LocalDecoder.load(model, Settings().decode), [t for t in thinking if t.history == long]
    bare = asyncio.run(same_prompts(decoder, [turn.prompt for turn in own]))
    ratio = np.median([turn.ms / ms for turn, ms in zip(own, bare, strict=True)])
    print(f"The whole stack takes {ratio:.2f} times the bare engine's time on the same prompts")
    cold, *warm = asyncio.run(full_history(decoder, chat[-long:], texts[:turns]))
    decoder.close()
    baselines = {"Re-encoding 6,000 tokens": [cold], "The same, with a warm prefix cache": warm}
    if gguf:
        slid = sliding_llama(gguf, template, Settings().budget, chat[-long:], texts[:4])
        baselines["llama.cpp, sliding window"] = slid
    for name, times in baselines.items():
        show(name, times)
    if chart:
        draw(chart, thinking, {name: (long, times) for name, times in baselines.items()})


if __name__ == "__main__":
    typer.run(main)
