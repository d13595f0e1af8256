"""Measures how background work shares the model with live replies.

    python bench/engine_gaps.py policies | forecast

The text is the first conversation of LoCoMo, read from $LONGTALK_TEST_DATA/eval/locomo.jsonl.
"""

import asyncio
import math
import random
from statistics import fmean
from typing import get_args

import typer

from engine_speed import ESSAY, MODEL, history, reply
from longtalk_server.contracts.decode import Context, Generation, Sampling
from longtalk_server.decode.forecast import Forecaster, ReplyFeatures
from longtalk_server.decode.local import LocalDecoder
from longtalk_server.decode.model.calibration import load_model
from longtalk_server.domain.chat import ChatMessage
from longtalk_server.llm.hub import fetch_weights
from longtalk_server.llm.template import ChatTemplate
from longtalk_server.settings.sections import BackgroundPolicy, DecodeSettings

app = typer.Typer(add_completion=False, help=__doc__)


@app.command()
def policies(model: str = MODEL, context: int = 500, tokens: int = 48, rounds: int = 3) -> None:
    """Time between a reply's tokens while another session's snapshot is warmed, and how far that gets."""
    live, snapshot = (*history(model, context), ESSAY), history(model, 4000)[::-1]
    template = ChatTemplate.load(model)
    loaded = load_model(fetch_weights(model), template, DecodeSettings()), template
    decoders = {
        name: LocalDecoder(*loaded, DecodeSettings(background_policy=name))
        for name in get_args(BackgroundPolicy)
    }

    async def measure(decoder: LocalDecoder, tokens: int) -> tuple[float, float, float]:
        alone = await reply(decoder, "live", live, tokens)
        warming = asyncio.create_task(decoder.warm(Context("bench", "other", snapshot)))
        beside = await reply(decoder, "live", live, tokens)
        warmed = sum(len(e.tokens) for e in decoder.engine.pool.entries if e.owner.session == "other")
        await decoder.drop("other")
        await warming
        return alone.decode_ms / (tokens - 1), beside.decode_ms / (tokens - 1), warmed / tokens

    for name, decoder in decoders.items():
        # Unthrottled replies are so slow that a few tokens tell enough.
        results = [
            asyncio.run(measure(decoder, tokens // 6 if name == "unthrottled" else tokens))
            for _ in range(rounds)
        ]
        alone_ms, beside_ms, warmed = map(fmean, zip(*results, strict=True))
        print(
            f"{name:12} {alone_ms:.1f} ms alone, {beside_ms:.1f} beside ({beside_ms / alone_ms:.2f} times);",
            end=" ",
        )
        print(f"{warmed:.2f} tokens warmed for each of the reply")
        decoder.close()


@app.command()
def forecast(
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct", replies: int = 100, tokens: int = 256
) -> None:
    """The forecast's error on sampled replies, each judged before it is learned from."""
    prompts = [message.content for message in history(model, 6000) if message.role == "user"][:replies]
    decoder, traces = LocalDecoder.load(model, DecodeSettings(max_queue=replies)), []
    decoder.engine.forecaster.learn = traces.append

    async def ask(seed: int, prompt: str) -> None:
        context = Context("bench", str(seed), (ChatMessage("user", prompt),))
        async for _ in decoder.generate(
            Generation("g", context, Sampling(tokens, temperature=0.7, seed=seed))
        ):
            pass

    async def ask_all() -> None:
        await asyncio.gather(*(ask(seed, prompt) for seed, prompt in enumerate(prompts)))

    asyncio.run(ask_all())
    random.Random(0).shuffle(traces)  # They came in by length.
    print(f"{len(traces)} replies of {fmean(len(trace.rows) for trace in traces):.0f} tokens on average")
    for name, signs in {"a constant": 1, "progress": 2, "progress and entropy": 4, "all signs": 5}.items():
        print(f"From {name}: off by a factor of {_typical_error(traces, signs, tokens):.2f}")


def _typical_error(traces: list[ReplyFeatures], signs: int, max_tokens: int) -> float:
    """The geometric mean over all tokens, with all but the first few signs hidden."""
    forecaster, errors = Forecaster(), []
    for trace in traces:
        seen = ReplyFeatures()
        seen.rows = [row[:signs] + (0,) * (len(row) - signs) for row in trace.rows]
        for done, row in enumerate(seen.rows[:-1], start=1):
            guess = max(forecaster.tokens_left(row, max_tokens - done), 1)
            errors.append(abs(math.log(guess / (len(seen.rows) - done))))
        forecaster.learn(seen)
    return math.exp(fmean(errors))


if __name__ == "__main__":
    app()
