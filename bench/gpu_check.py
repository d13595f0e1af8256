"""Checks and times the CUDA path on a random model of 8 billion parameters, with neither Ray nor a download.

    python bench/gpu_check.py [--compile] [--tiny]

It needs 60 GB of GPU memory, and exits with 1 if a check fails. `--tiny` runs the same steps on a CPU.
"""

import asyncio
import json
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
import typer
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, LlamaConfig

from longtalk_server.contracts.decode import Context, Done, Generation, Sampling, Text
from longtalk_server.decode.kv.pages import PageStore
from longtalk_server.decode.local import LocalDecoder
from longtalk_server.decode.model.batch import Segment
from longtalk_server.decode.model.language_model import Model
from longtalk_server.domain.chat import ChatMessage
from longtalk_server.llm.template import ChatTemplate
from longtalk_server.settings.sections import DecodeSettings

EIGHT_B = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256}
TINY = {"hidden_size": 256, "intermediate_size": 128, "num_hidden_layers": 2, "vocab_size": 512}
STREAMS = (1, 16, 64)
TOLERANCE = 0.1
"""Rounding in bfloat16 may move logits by this share of their size. A wrong page moves them by about 1."""


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - started


def bandwidth(device: str, size: int) -> float:
    """Returns the bytes a second at which the device copies, counting what is read and what is written."""
    source = torch.ones(size, dtype=torch.uint8, device=device)
    target = torch.empty_like(source)
    return 2 * size / min(timed(lambda: target.copy_(source)) for _ in range(10))


def word_template(vocabulary: int) -> ChatTemplate:
    """Each token is a number, written out."""
    tokenizer = Tokenizer(models.WordLevel({str(token): token for token in range(vocabulary)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return ChatTemplate(
        "{% for m in messages %}{{ m.content }} {% endfor %}", json.loads(tokenizer.to_str()), {}
    )


def generate_times(network: torch.nn.Module, prompts: torch.Tensor, tokens: int) -> tuple[float, float]:
    """Returns the seconds that transformers takes for the first token, and for each further one."""

    def run(count: int) -> float:
        limits = {"min_new_tokens": count, "max_new_tokens": count}
        return timed(lambda: network.generate(prompts, do_sample=False, pad_token_id=0, **limits))

    first_s = min(run(1), run(1))
    return first_s, (run(tokens) - first_s) / (tokens - 1)


def differences(
    model: Model, store: PageStore, prompt: list[int], expected: torch.Tensor
) -> dict[str, float]:
    """Computes the prompt's last logits in several ways. Only the engine's own store has graphs."""

    def last(on: PageStore, pages: list[int], start: int, *others: Segment) -> torch.Tensor:
        return model.forward(on, [*others, Segment(pages, start, prompt[start:], 1)])[-1].clone()

    def apart(found: torch.Tensor, wanted: torch.Tensor) -> float:
        return float((found - wanted).norm() / wanted.norm())

    count, end = model.layout.pages_for(len(prompt)), len(prompt) - 1
    pages, spare = store.take(count)[::-1], store.take(2)
    cold, plain = last(store, pages, 0), PageStore(model.layout, count)
    plain.write(range(count), store.read(pages).cpu())
    found = {
        "cold against transformers": apart(cold, expected),
        "cached against cold": apart(last(store, pages, end // 2), cold),
        "a graph against eager": apart(
            last(store, pages, end), eager := last(plain, list(range(count)), end)
        ),
        "batched against alone": apart(
            last(store, pages, end, *(Segment([p], 0, [7], 1) for p in spare)), eager
        ),
    }
    store.give_back([*pages, *spare])
    return found


async def reply(decoder: LocalDecoder, session: str, prompt: list[int], tokens: int) -> tuple[str, Done]:
    context = Context(session, session, (ChatMessage("user", " ".join(map(str, prompt))),))
    outputs = [output async for output in decoder.generate(Generation("g", context, Sampling(tokens)))]
    return "".join(output.text for output in outputs if isinstance(output, Text)), outputs[-1]


async def token_seconds(decoder: LocalDecoder, prompts: list[list[int]], tokens: int) -> float:
    """Returns the time of a step in which every stream gets a token."""
    for count in 1, tokens:  # The first round prefills.
        started = time.perf_counter()
        await asyncio.gather(*(reply(decoder, f"s{at}", each, count) for at, each in enumerate(prompts)))
    return (time.perf_counter() - started) / tokens


def main(tiny: bool = False, compile_: bool = typer.Option(False, "--compile")) -> None:
    device, context, tokens = ("cpu", 70, 4) if tiny else ("cuda", 1024, 64)
    sizes, draws = TINY if tiny else EIGHT_B, random.Random(0)
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8}
    config = LlamaConfig(**sizes, **heads, max_position_embeddings=8192, bos_token_id=None, eos_token_id=None)
    torch.manual_seed(0)
    with torch.device(device):
        network = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).requires_grad_(False).eval()
    prompts = [draws.choices(range(config.vocab_size), k=context) for _ in range(max(STREAMS))]
    on_device = torch.tensor(prompts, device=device)
    weight_bytes = 2 * sum(
        each.weight.numel() for each in network.modules() if isinstance(each, torch.nn.Linear)
    )
    bytes_per_s = bandwidth(device, 1 << (24 if tiny else 30))
    expected = network(on_device[:1], logits_to_keep=1).logits[0, -1].float()
    baselines = {count: generate_times(network, on_device[:count], tokens) for count in STREAMS}

    settings = DecodeSettings(device=device, precision="bfloat16", max_batch=max(STREAMS), compile=compile_)
    model, template = Model(network, settings), word_template(config.vocab_size)
    print(f"{device}: {bytes_per_s / 1e9:.0f} GB/s, one attention call a layer: {model.network.uses_varlen}")
    step_s, failed = {}, not (tiny or model.network.uses_varlen)
    for graphs in (False, True) if model.network.uses_varlen else (False,):
        pages = (max(STREAMS) + 2) * model.layout.pages_for(context + tokens)
        sized = {"cuda_graphs": graphs, "kv_device_mb": (pages * model.layout.page_bytes >> 20) + 1}
        with tempfile.TemporaryDirectory() as folder:
            opening = model, template, settings.model_copy(update=sized), Path(folder)
            decoder = LocalDecoder(*opening)
            checks = differences(model, decoder.engine.pool.store, prompts[0], expected)
            _, cold = asyncio.run(reply(decoder, "first", prompts[0], 1))
            live, _ = asyncio.run(reply(decoder, "first", prompts[0], 8))
            decoder.close()
            del decoder
            decoder = LocalDecoder(*opening)
            restored, done = asyncio.run(reply(decoder, "first", prompts[0], 8))
            checks["restored against live"] = float(restored != live or done.cached_tokens != context - 1)
            step_s = {
                count: asyncio.run(token_seconds(decoder, prompts[:count], tokens)) for count in STREAMS
            }
            decoder.close()
            del decoder

        print(f"\nGraphs {'on' if graphs else 'off'}")
        for name, difference in checks.items():
            print(f"  {name:28} {difference:.4f} {'ok' if difference < TOLERANCE else 'FAILED'}")
            failed |= not difference < TOLERANCE
        print(
            f"  first token of {context}: {cold.prefill_ms:.0f} ms; "
            f"transformers {1000 * baselines[1][0]:.0f} ms"
        )
        for count, seconds in step_s.items():
            kv_bytes = count * context * model.layout.page_bytes / model.layout.page_tokens
            print(
                f"  {count:2} streams: {1000 * seconds:.1f} ms a step, "
                f"{seconds * bytes_per_s / (weight_bytes + kv_bytes):.2f} times the bandwidth limit, "
                f"{count * step_s[1] / seconds:.1f} times one stream's tokens a second; "
                f"transformers {1000 * baselines[count][1]:.1f} ms"
            )
    raise typer.Exit(int(failed))


if __name__ == "__main__":
    typer.run(main)
