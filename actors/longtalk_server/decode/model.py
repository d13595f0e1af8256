"""A causal language model from transformers, prepared to run spans of many sequences at once."""

import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from transformers import AttentionInterface, AutoModelForCausalLM

from longtalk_server.decode.attention import Batch, Span, attend
from longtalk_server.decode.fetch import context_tokens
from longtalk_server.decode.kv import Layout
from longtalk_server.decode.settings import DecodeSettings
from longtalk_server.decode.weights import can_pack_half, pack_half, pack_plain, repack
from longtalk_server.errors import SetupError

_UNSUPPORTED = (
    "The built-in engine needs a model whose layers all use full or sliding attention, and {} is not one. "
    "Serve it with another server and pass --upstream."
)


class Model:
    def __init__(self, network: Any, max_positions: int, identity: str) -> None:
        self._network = network
        self.max_positions = max_positions
        self.identity = identity
        """Equal only for models whose KV can be exchanged."""
        ends = network.generation_config.eos_token_id
        self.end_ids: frozenset[int] = frozenset([ends] if isinstance(ends, int) else ends or ())
        self._device: torch.device = network.device
        dry_run = Batch([])
        self._run(dry_run, [0], [0], [0])
        self.layout = Layout(tuple(dry_run.planes), network.dtype, self._device)

    @classmethod
    def load(cls, folder: Path, settings: DecodeSettings) -> Self:
        """Raises `SetupError` if the model cannot be read or is of a kind that would decode wrongly."""
        device = _choose_device(settings.device)
        precision = settings.precision
        if precision == "auto":
            precision = "bfloat16" if device.type == "cuda" else "float16"
        half_on_cpu = device.type == "cpu" and precision == "float16"
        if half_on_cpu and not can_pack_half():
            precision, half_on_cpu = "float32", False
        torch.set_num_threads(settings.threads or default_threads())
        AttentionInterface.register("longtalk", attend)
        try:
            network: Any = AutoModelForCausalLM.from_pretrained(
                folder, dtype="auto" if half_on_cpu else getattr(torch, precision), use_safetensors=True
            )
            network.requires_grad_(False).to(device)
        except Exception as error:  # Each of transformers, safetensors and torch has its own kinds.
            cause = str(error).strip().partition("\n")[0]
            raise SetupError(f"Cannot load the model in {folder}: {cause}") from error

        unsupported = SetupError(_UNSUPPORTED.format(type(network).__name__))
        layer_types = getattr(network.config.get_text_config(), "layer_types", None) or ()
        if not {"full_attention", "sliding_attention"}.issuperset(layer_types):
            raise unsupported
        try:
            network.set_attn_implementation("longtalk")
            repack(network, pack_half if half_on_cpu else pack_plain)
            if half_on_cpu:
                network.float()
            model = cls(network, context_tokens(folder), _identify(folder, precision))
            sound = bool(model.layout.planes) and model._keeps_sequences_apart()
        except (TypeError, ValueError, AttributeError, RuntimeError) as error:
            raise unsupported from error
        if not sound:
            raise unsupported
        return model

    def forward(self, spans: Sequence[Span], give_up: Callable[[], bool] = lambda: False) -> Tensor:
        """Extends each span's KV, and returns the logits that the spans ask for: [rows, vocabulary].

        Raises `AbandonedError` as soon as `give_up` is true, which is asked at every layer.
        """
        tokens: list[int] = []
        positions: list[int] = []
        rows: list[int] = []
        for span in spans:
            tokens += span.tokens
            positions += range(span.start, span.start + len(span.tokens))
            rows += range(len(tokens) - span.logits, len(tokens))
        return self._run(Batch(spans, give_up), tokens, positions, rows)

    def _run(self, batch: Batch, tokens: list[int], positions: list[int], rows: list[int]) -> Tensor:
        with torch.inference_mode():
            # One copy to the device for the whole step.
            numbers = torch.tensor([*tokens, *positions, *rows], device=self._device)
            ids, position_ids, keep = numbers.split_with_sizes([len(tokens), len(tokens), len(rows)])
            output = self._network(
                input_ids=ids[None],
                position_ids=position_ids[None],
                logits_to_keep=keep,
                use_cache=False,
                longtalk_batch=batch,
            )
            logits: Tensor = output.logits[0]
            # A few models ignore `logits_to_keep`.
            return (logits if len(logits) == len(rows) else logits[keep]).float()

    def _keeps_sequences_apart(self) -> bool:
        """False for a model that carries state between tokens by any way but attention."""
        tokens = [11, 12, 13, 14]
        kv, other = self.layout.allocate(4), self.layout.allocate(4)
        whole = self.forward([Span(kv, 0, tokens, 1)])
        resumed = self.forward([Span(other, 0, [21, 22]), Span(kv, 3, tokens[3:], 1)])
        tolerance = 1e-3 if self.layout.dtype == torch.float32 else 0.1
        return bool((whole - resumed).norm() <= tolerance * whole.norm())


def default_threads() -> int:
    """Threads wait for each other at every layer, so one that shares its core slows them all."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return cores if cores <= 2 else min(cores - 1, 16)


def _choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise SetupError(f"decode.device is {name}, but torch sees no such GPU.")
    return device


def _identify(folder: Path, precision: str) -> str:
    """Weights are too large to hash at each start, so their size and time stand for them."""
    weights = [
        (file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in folder.glob("*.safetensors")
    ]
    digest = hashlib.sha256((folder / "config.json").read_bytes() + repr(sorted(weights)).encode())
    return f"{digest.hexdigest()[:16]}-{precision}"
