"""Measures the built-in engine alone, each figure beside a baseline from the same run.

    python bench/engine_speed.py rates [--gguf FILE] | batch | resume | perplexity

The text is the first conversation of LoCoMo, read from $LONGTALK_TEST_DATA/eval/locomo.jsonl.
"""

import asyncio
import json
import math
import os
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import torch
import typer
from transformers import AutoModelForCausalLM

from longtalk_server.contracts.decode import Context, Done, Generation, Sampling
from longtalk_server.decode.cores import ThreadBudget
from longtalk_server.decode.local import LocalDecoder
from longtalk_server.decode.model.attention import Segment
from longtalk_server.decode.model.language_model import Model
from longtalk_server.domain.chat import ChatMessage
from longtalk_server.llm.hub import fetch_weights
from longtalk_server.llm.template import ChatTemplate
from longtalk_server.settings.sections import DecodeSettings

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
ESSAY = ChatMessage("user", "Write a long, detailed essay on the history of mathematics.")
PRECISIONS = ["auto"] if torch.cuda.is_available() else ["float16", "int8"]
app = typer.Typer(add_completion=False, help=__doc__)


def history(model: str, tokens: int) -> tuple[ChatMessage, ...]:
    """The opening of a real conversation, about that long."""
    if not (data := os.environ.get("LONGTALK_TEST_DATA")):
        print("Skipped: LONGTALK_TEST_DATA is not set.")
        raise typer.Exit
    with (Path(data) / "eval/locomo.jsonl").open() as lines:
        conversation = json.loads(next(lines))["messages"]
    template, messages = ChatTemplate.load(model), []
    for message in conversation:
        messages.append(ChatMessage(message["role"], message["content"]))
        if len(template.encode(messages)) >= tokens:
            break
    return tuple(messages)


async def reply(decoder: LocalDecoder, session: str, messages: tuple[ChatMessage, ...], tokens: int) -> Done:
    generation = Generation(session, Context("bench", session, messages), Sampling(tokens))
    outputs = [output async for output in decoder.generate(generation)]
    return outputs[-1]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


@app.command()
def rates(
    model: str = MODEL, context: int = 1000, tokens: int = 32, rounds: int = 3, gguf: Path | None = None
) -> None:
    """Prefill and decoding, against transformers' `generate` and, given the same weights, llama.cpp."""
    messages = (*history(model, context), ESSAY)
    ids = ChatTemplate.load(model).encode(messages)
    engines = {f"Longtalk, {name}": partial(_own_rates, model, name, messages) for name in PRECISIONS}
    engines["transformers"] = partial(_transformers_rates, model, ids)
    for flash in (False, True) if gguf else ():
        name = f"llama.cpp, flash attention {'on' if flash else 'off'}"
        engines[name] = partial(_llama_rates, gguf, ids, flash)
    results = {name: [] for name in engines}
    for _ in range(rounds):  # Taking turns spreads the machine's noise evenly.
        for name, measure in engines.items():
            ThreadBudget(0)  # The peers get every core too.
            results[name].append(measure(tokens))
    print(f"{len(ids)} prompt tokens, {torch.get_num_threads()} threads")
    for name, measured in results.items():
        prefill_s, token_s = map(median, zip(*measured, strict=True))
        print(
            f"{name:32} prefill {len(ids) / prefill_s:5.0f} tokens/s   decode {1000 * token_s:5.1f} ms/token"
        )


def _own_rates(
    model: str, precision: str, messages: tuple[ChatMessage, ...], tokens: int
) -> tuple[float, float]:
    decoder = LocalDecoder.load(model, DecodeSettings(precision=precision))
    done = asyncio.run(reply(decoder, "s", messages, tokens))
    decoder.close()
    return done.prefill_ms / 1000, done.decode_ms / 1000 / (done.completion_tokens - 1)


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


def _llama_rates(gguf: Path, ids: list[int], flash: bool, tokens: int) -> tuple[float, float]:
    from llama_cpp import Llama  # `pip install llama-cpp-python` compiles it for this machine.

    threads = dict.fromkeys(["n_threads", "n_threads_batch"], torch.get_num_threads())
    llama = Llama(str(gguf), n_ctx=len(ids) + tokens, flash_attn=flash, verbose=False, **threads)
    llama.eval(ids[:1])  # Reads the weights in.
    llama.reset()
    prefill_s = seconds(partial(llama.eval, ids))
    return prefill_s, sum(seconds(partial(llama.eval, [token])) for token in ids[-tokens:]) / tokens


@app.command()
def batch(model: str = MODEL, context: int = 1000, tokens: int = 32, streams: int = 8) -> None:
    """Tokens a second of many streams together, against one. Each stream has its own KV."""
    # As one system prompt, the history is prefilled once and copied.
    messages = (
        ChatMessage("system", "\n".join(message.content for message in history(model, context))),
        ESSAY,
    )
    decoder = LocalDecoder.load(model, DecodeSettings())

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
def resume(model: str = MODEL, context: int = 2000) -> None:
    """First-token time of a new turn with the history's KV on disk, against cold."""
    messages, settings = history(model, context), DecodeSettings()
    loaded = Model(fetch_weights(model), settings), ChatTemplate.load(model), settings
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
def perplexity(model: str = MODEL, context: int = 1000) -> None:
    """Perplexity at lower precisions, against float32."""
    ids = ChatTemplate.load(model).encode(history(model, context))
    for name in ["float32", *PRECISIONS]:
        loaded = Model(fetch_weights(model), DecodeSettings(precision=name))
        logits = loaded.forward([Segment(loaded.layout.allocate(len(ids)), 0, ids, len(ids))]).cpu()
        loss = torch.nn.functional.cross_entropy(logits[:-1], torch.tensor(ids[1:]))
        print(f"{name:8} {math.exp(loss):.4f} over {len(ids)} tokens")


if __name__ == "__main__":
    app()
