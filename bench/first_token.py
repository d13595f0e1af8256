"""First-token time through gRPC as the history grows, beside the same model without Longtalk.

    PYTHONPATH=tests python bench/first_token.py [--gguf FILE] [--chart FILE]

The history is LoCoMo's conversations end to end, from $LONGTALK_TEST_DATA/eval/locomo.jsonl. Three sessions
start from 100 messages, 6,000 tokens and 3,000 messages of it, and take turns to be sent the same real
messages, which the model answers. Settings are the defaults.
"""

import asyncio
import json
import os
import tempfile
import time
from dataclasses import dataclass
from itertools import accumulate, cycle, islice
from pathlib import Path

import numpy as np
import typer

from launch import Server, jobs_waiting, wait_until
from longtalk import Finished, TextDelta
from longtalk_server.decode.api import Context, Generation, Sampling, Text
from longtalk_server.decode.local import LocalDecoder
from longtalk_server.memory.chat import ChatMessage
from longtalk_server.settings import Settings
from longtalk_server.template import ChatTemplate

LONG_TOKENS = 6000
REPLY_TOKENS = 16


@dataclass(frozen=True)
class Turn:
    history: int
    """How many messages the session started from."""
    pace: str
    number: int
    ms: float
    finished: Finished
    recalled: bool
    swapped: bool


def served(model, histories, texts, paces):
    turns, versions = [], {}
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder), "--model", model)
        try:
            server.start()
            with server.client() as client:
                sessions = {len(history): client.session(str(len(history))) for history in histories}
                for history in histories:
                    sessions[len(history)].append(history)
                wait_until(lambda: not jobs_waiting(server.url), 600)
                for session in sessions.values():  # As after an earlier turn.
                    session.prepare()
                for number, (text, (pace, think_s)) in enumerate(zip(texts, paces, strict=False)):
                    for history, session in sessions.items():
                        time.sleep(think_s)
                        if pace == "prepared":
                            session.prepare(text)
                        began, first = time.perf_counter(), None
                        for event in session.chat(text, max_tokens=REPLY_TOKENS):
                            first = first or (isinstance(event, TextDelta) and time.perf_counter())
                        ms = 1000 * ((first or time.perf_counter()) - began)
                        recalled = any(candidate.recalled for candidate in session.explain().candidates)
                        swapped = event.snapshot_version != versions.get(history, event.snapshot_version)
                        versions[history] = event.snapshot_version
                        turns.append(Turn(history, pace, number, ms, event, recalled, swapped))
        finally:
            server.close()
    return turns


async def full_history(model, history, texts):
    """The engine alone. The first turn encodes all of the history, and the others find it cached."""
    decoder, times = LocalDecoder.load(model, Settings().decode), []
    for text in texts:
        history, reply = (*history, ChatMessage("user", text)), ""
        began = time.perf_counter()
        async for output in decoder.generate(
            Generation("", Context("", "", history), Sampling(REPLY_TOKENS))
        ):
            if isinstance(output, Text):
                times += [] if reply else [1000 * (time.perf_counter() - began)]
                reply += output.text
        history = (*history, ChatMessage("assistant", reply))
    decoder.close()
    return times


def sliding_llama(gguf, template, history, texts):
    """llama.cpp with its prompt cache, on the newest messages that fit the budget."""
    from llama_cpp import Llama  # `pip install llama-cpp-python` compiles it for this machine.

    budget, threads, times = Settings().budget, os.cpu_count(), []
    llama = Llama(str(gguf), n_ctx=budget + 64, n_threads=threads, n_threads_batch=threads, verbose=False)
    for text in texts:
        history = (*history, ChatMessage("user", text))
        while len(ids := template.encode(history)) > budget:
            history = history[1:]
        began, tokens = time.perf_counter(), llama.generate(ids, temp=0)
        reply = [next(tokens)]
        times.append(1000 * (time.perf_counter() - began))
        reply += islice(tokens, REPLY_TOKENS - 1)
        history = (*history, ChatMessage("assistant", llama.detokenize(reply).decode(errors="ignore")))
    return times[1:]


def show(name, times):
    if times:
        p50, p95 = np.percentile(times, [50, 95])
        print(f"{name:52} p50 {p50:7.0f} ms  p95 {p95:7.0f} ms  n {len(times)}")


def draw(file, turns, baselines):
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(8, 3.4), layout="constrained")
    places = [turn.history + 2 * turn.number for turn in turns]
    axes.scatter(places, [turn.ms for turn in turns], s=12, label="Longtalk, each turn")
    for (name, (messages, times)), marker in zip(baselines.items(), "^sD", strict=False):
        axes.scatter(messages, np.median(times), marker=marker, label=name)
    axes.set(xlabel="Messages so far", ylabel="First token, ms", xscale="log", yscale="log")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(file, dpi=130)


def main(
    model: str = Settings().model,
    turns: int = 20,
    think_s: float = 2,
    gguf: Path | None = None,
    chart: Path | None = None,
):
    if not (data := os.environ.get("LONGTALK_TEST_DATA")):
        raise SystemExit("Skipped: LONGTALK_TEST_DATA is not set.")
    lines = (Path(data) / "eval/locomo.jsonl").read_bytes().splitlines()
    messages = list(islice(cycle(m for line in lines for m in json.loads(line)["messages"]), 3000))
    chat, template = (
        [ChatMessage(m["role"], m["content"], m["name"]) for m in messages],
        ChatTemplate.load(model),
    )
    long = next(
        n for n, tokens in enumerate(accumulate(map(template.count_message, chat))) if tokens > LONG_TOKENS
    )
    texts = [message.content for message in chat[long:] if message.role == "user"]
    paces = (
        [("thinking", think_s)] * turns
        + [("back to back", 0)] * (turns // 4)
        + [("prepared", 0)] * (turns // 4)
    )

    results = served(model, [messages[:100], messages[:long], messages], texts, paces)
    thinking = [turn for turn in results if turn.pace == "thinking"]
    for history in 100, long, 3000:
        show(
            f"After {history} messages, {think_s:g} s to think",
            [t.ms for t in thinking if t.history == history],
        )
    for name, wanted in {
        "  without recall": [t for t in thinking if not t.recalled],
        "  with recall": [t for t in thinking if t.recalled],
        "  the turn after a swap": [t for t in thinking if t.swapped],
        "Back to back": [t for t in results if t.pace == "back to back"],
        "After Prepare": [t for t in results if t.pace == "prepared"],
    }.items():
        show(name, [turn.ms for turn in wanted])
    cached = np.median([t.finished.cached_tokens / t.finished.prompt_tokens for t in thinking])
    overhead = np.median([t.ms / t.finished.timings.prefill_ms for t in thinking])
    print(f"Median turn: {cached:.2f} of the prompt cached; {overhead:.2f} times the engine's own prefill")

    cold, *warm = asyncio.run(full_history(model, tuple(chat[:long]), texts[: turns // 2]))
    baselines = {
        "Re-encoding 6,000 tokens": (long, [cold]),
        "The same with a warm prefix cache": (long, warm),
    }
    if gguf:
        baselines["llama.cpp, sliding window"] = (
            long,
            sliding_llama(gguf, template, tuple(chat[:long]), texts[:4]),
        )
    for name, (_, times) in baselines.items():
        show(name, times)
    if chart:
        draw(chart, thinking, baselines)


if __name__ == "__main__":
    typer.run(main)
