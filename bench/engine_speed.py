"""Measures the built-in engine alone, each figure beside a baseline from the same run.

    python bench/engine_speed.py rates [--llama-bench PROGRAM --gguf FILE]
    python bench/engine_speed.py batch | drafts | resume | perplexity

The text is the first conversation of LoCoMo, read from $LONGTALK_TEST_DATA/eval/locomo.jsonl.
"""

import asyncio
import json
import math
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
import typer
from transformers import AutoConfig, AutoModelForCausalLM

from longtalk_server.contracts.decode import Context, Done, Generation, Sampling
from longtalk_server.decode.cores import ThreadBudget
from longtalk_server.decode.kv.pages import PageStore
from longtalk_server.decode.local import LocalDecoder
from longtalk_server.decode.model.batch import Segment
from longtalk_server.decode.model.calibration import load_model
from longtalk_server.decode.model.language_model import Model
from longtalk_server.domain.chat import ChatMessage
from longtalk_server.llm.hub import fetch_weights
from longtalk_server.llm.template import ChatTemplate
from longtalk_server.settings.sections import DecodeSettings

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
ESSAY = ChatMessage("user", "Write a long, detailed essay on the history of mathematics.")
PRECISIONS = ["auto"] if torch.cuda.is_available() else ["float16", "int8"]
WEIGHT_BYTES = {"int8": 1, "llama.cpp": 34 / 32, "transformers": 4, "Longtalk": 2}
"""On a CPU, and with llama.cpp in Q8_0."""
app = typer.Typer(add_completion=False, help=__doc__)


def history(model: str, tokens: int, number: int = 0) -> tuple[ChatMessage, ...]:
    """The opening of a real conversation, about that long."""
    if not (data := os.environ.get("LONGTALK_TEST_DATA")):
        print("Skipped: LONGTALK_TEST_DATA is not set.")
        raise typer.Exit
    with (Path(data) / "eval/locomo.jsonl").open() as lines:
        conversation = json.loads(list(lines)[number])["messages"]
    template, messages = ChatTemplate.load(model), []
    for message in conversation:
        messages.append(ChatMessage(message["role"], message["content"]))
        if len(template.encode(messages)) >= tokens:
            break
    return tuple(messages)


async def reply(decoder: LocalDecoder, session: str, messages: tuple[ChatMessage, ...], tokens: int) -> Done:
    """Each session is a tenant of its own, so that none shares KV with another."""
    generation = Generation(session, Context(session, session, messages), Sampling(tokens))
    outputs = [output async for output in decoder.generate(generation)]
    return outputs[-1]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@app.command()
def rates(
    model: str = MODEL,
    context: int = 1000,
    tokens: int = 32,
    rounds: int = 3,
    llama_bench: Path | None = None,
    gguf: Path | None = None,
    references: bool = True,
) -> None:
    """Prefill and decoding without drafts, against llama.cpp and, as references, float16 and transformers."""
    messages, threads = (*history(model, context), ESSAY), ThreadBudget(0).threads()
    ids = ChatTemplate.load(model).encode(messages)
    names = PRECISIONS if references else PRECISIONS[-1:]
    engines = {f"Longtalk, {name}": partial(_own_rates, model, name, messages) for name in names}
    if references:
        engines["transformers"] = partial(_transformers_rates, model, ids)
    for flash in (0, 1) if llama_bench and gguf else ():
        command = [llama_bench, "-m", gguf, "-t", threads, "-fa", flash, "-r", 1, "-o", "json"]
        engines[f"llama.cpp, flash attention {flash}"] = partial(_llama_rates, command, len(ids))
    results, bandwidths = {name: [] for name in engines}, []
    for _ in range(rounds):  # Taking turns spreads the machine's noise evenly.
        bandwidths.append(_bandwidth(threads))
        for name, measure in engines.items():
            torch.set_num_threads(threads)
            results[name].append(measure(tokens))
    weights, kv_numbers = _step_size(model, len(ids))
    print(f"{len(ids)} prompt tokens, {threads} threads, memory read at {max(bandwidths) / 1e9:.1f} GB/s")
    for name, measured in results.items():
        prefill_s, token_s = map(median, zip(*measured, strict=True))
        weight_bytes = next(size for word, size in WEIGHT_BYTES.items() if word in name)
        share = (weights * weight_bytes + 2 * kv_numbers) / token_s / max(bandwidths)
        print(
            f"{name:32} prefill {len(ids) / prefill_s:5.0f} tokens/s   decode {1000 * token_s:5.1f} ms/token"
            f", {share:.0%} of the bandwidth"
        )


def _own_rates(
    model: str, precision: str, messages: tuple[ChatMessage, ...], tokens: int
) -> tuple[float, float]:
    decoder = LocalDecoder.load(model, DecodeSettings(precision=precision, draft_tokens=0))
    done = asyncio.run(reply(decoder, "s", messages, tokens))
    decoder.close()
    return done.prefill_ms / 1000, done.decode_ms / 1000 / (done.completion_tokens - 1)


def _bandwidth(threads: int) -> float:
    """Returns the bytes a second at which the threads together read a gigabyte."""
    parts = np.array_split(np.ones(1 << 27, np.int64), threads)
    with ThreadPoolExecutor(threads) as pool:
        return (1 << 30) / min(seconds(lambda: list(pool.map(np.max, parts))) for _ in range(5))


def _step_size(model: str, tokens: int) -> tuple[int, int]:
    """Returns how many weights, and how many numbers of KV, a step of decoding reads."""
    config = AutoConfig.from_pretrained(fetch_weights(model))
    with torch.device("meta"):
        layers = AutoModelForCausalLM.from_config(config).modules()
    weights = sum(layer.weight.numel() for layer in layers if isinstance(layer, torch.nn.Linear))
    return weights, tokens * 2 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim


def _transformers_rates(model: str, ids: list[int], tokens: int) -> tuple[float, float]:
    device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
    network = AutoModelForCausalLM.from_pretrained(fetch_weights(model), dtype=dtype).to(device)
    times = []

    class Clock:
        def put(self, _: torch.Tensor) -> None:
            times.append(time.perf_counter())

        def end(self) -> None:
            pass

    prompt = torch.tensor([ids], device=device)
    network.generate(prompt, do_sample=False, min_new_tokens=tokens, max_new_tokens=tokens, streamer=Clock())
    return times[1] - times[0], (times[-1] - times[1]) / (tokens - 1)


def _llama_rates(command: list[object], context: int, tokens: int) -> tuple[float, float]:
    def run(*flags: object) -> float:
        output = subprocess.check_output(list(map(str, [*command, *flags])), stderr=subprocess.DEVNULL)
        return json.loads(output)[0]["avg_ns"] / 1e9

    return run("-p", context, "-n", 0, "--no-warmup"), run("-p", 0, "-n", tokens, "-d", context) / tokens


@app.command()
def batch(model: str = MODEL, context: int = 1000, tokens: int = 32, streams: int = 8) -> None:
    """Tokens a second of many streams together, against one. Each stream has its own KV."""
    messages = (*history(model, context), ESSAY)
    decoder = LocalDecoder.load(model, DecodeSettings(draft_tokens=0))

    async def rate(count: int, tokens: int) -> float:
        started = time.perf_counter()
        dones = await asyncio.gather(*(reply(decoder, str(n), messages, tokens) for n in range(count)))
        return sum(done.completion_tokens for done in dones) / (time.perf_counter() - started)

    prompt_tokens = asyncio.run(reply(decoder, "0", messages, tokens)).prompt_tokens
    asyncio.run(rate(streams, tokens))
    rounds = [[asyncio.run(rate(count, tokens)) for count in (1, streams)] for _ in range(5)]
    one, many = map(median, zip(*rounds, strict=True))
    print(f"{prompt_tokens} prompt tokens: {one:.1f} tokens/s alone, {many:.1f} in {streams} streams")
    print(f"{many / one:.2f} times")


@app.command()
def drafts(model: str = MODEL, context: int = 500, tokens: int = 64) -> None:
    """Decoding with drafts from the prompt against without, for replies that copy and replies that do not."""
    said, settings = history(model, context), DecodeSettings()
    loaded = load_model(fetch_weights(model), template := ChatTemplate.load(model), settings)
    decoders = [
        LocalDecoder(loaded, template, DecodeSettings(draft_tokens=n)) for n in (0, settings.draft_tokens)
    ]
    quoted = "\n".join(message.content for message in said[2:8])
    for name, text in [
        ("an essay", ESSAY.content),
        ("advice", "What should I do next weekend?"),
        ("a summary", f"{quoted}\n\nSummarise what was said."),
        ("a correction", f"Correct the spelling, and change nothing else:\n\n{quoted}"),
    ]:
        messages = (*said, ChatMessage("user", text))
        rounds = [
            [asyncio.run(reply(each, "s", messages, tokens)).decode_ms for each in decoders] for _ in range(5)
        ]
        plain_ms, drafted_ms = map(median, zip(*rounds, strict=True))
        print(f"{name:14} {plain_ms / drafted_ms:.2f} times as fast")


@app.command()
def resume(model: str = MODEL, context: int = 2000) -> None:
    """First-token time of a new turn with the history's KV on disk, against cold."""
    messages, settings = history(model, context), DecodeSettings()
    template = ChatTemplate.load(model)
    loaded = load_model(fetch_weights(model), template, settings), template, settings
    with tempfile.TemporaryDirectory() as folder:
        times_ms = []
        for question in ["Who are you?", "What did we say first?", "Where do you live?", "What comes next?"]:
            decoder = LocalDecoder(*loaded, Path(folder))
            for file in Path(folder).iterdir():
                _leave_page_cache(file)
            done = asyncio.run(reply(decoder, "s", (*messages, ChatMessage("user", question)), 1))
            times_ms.append(done.queue_ms + done.prefill_ms)
            decoder.close()
    cold_ms, disk_ms = times_ms[0], median(times_ms[1:])
    print(f"{done.prompt_tokens} prompt tokens: cold {cold_ms:.0f} ms, from disk {disk_ms:.0f} ms")
    print(f"{cold_ms / disk_ms:.1f} times lower")


def _leave_page_cache(file: Path) -> None:
    with file.open("rb") as opened:
        os.fsync(opened.fileno())
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@app.command()
def perplexity(model: str = MODEL, context: int = 1000, conversations: int = 4) -> None:
    """Perplexity at lower precisions, against float32, over the openings of several conversations."""
    texts = [ChatTemplate.load(model).encode(history(model, context, at)) for at in range(conversations)]
    for name in ["float32", *PRECISIONS]:
        loaded, loss = Model(fetch_weights(model), DecodeSettings(precision=name)), 0.0
        loaded.use_threads(ThreadBudget(0).threads())
        for ids in texts:
            store = PageStore(loaded.layout, loaded.layout.pages_for(len(ids)))
            logits = loaded.forward(store, [Segment(range(store.pages), 0, ids, len(ids))]).cpu()
            loss += float(torch.nn.functional.cross_entropy(logits[:-1], torch.tensor(ids[1:])))
        print(f"{name:8} {math.exp(loss / len(texts)):.4f} over {sum(map(len, texts))} tokens")


if __name__ == "__main__":
    app()
