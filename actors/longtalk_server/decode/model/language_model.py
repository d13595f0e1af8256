"""A causal language model from transformers, prepared to run spans of many sequences at once."""

import contextlib
import ctypes
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM
from transformers.utils.logging import disable_progress_bar

from longtalk_server.decode.kv.tensors import Layout
from longtalk_server.decode.model.attention import Batch, Segment
from longtalk_server.decode.model.llama import Llama
from longtalk_server.decode.model.stock import Stock
from longtalk_server.decode.model.weights import Pack, can_pack_on_cpu, pack_half, pack_int8, pack_plain
from longtalk_server.errors import SetupError
from longtalk_server.llm.hub import context_tokens
from longtalk_server.settings.sections import DecodeSettings, Precision

Network = Callable[[Tensor, Tensor, Tensor, Batch], Tensor]
"""From tokens [count], their positions [count] and the rows wanted [rows] to logits [rows, vocabulary]."""

_UNSUPPORTED = (
    "The built-in engine needs a model whose layers all use full or sliding attention, and {} is not one. "
    "Serve it with another server and pass --upstream."
)


class Model:
    def __init__(self, folder: Path, settings: DecodeSettings) -> None:
        """Raises `SetupError` if the model cannot be read or is of a kind that would decode wrongly."""
        self._device = choose_device(settings.device)
        pack, dtype = _choose_arithmetic(settings.precision, self._device)
        # Weights that are about to be packed stay in their published type, which takes less memory.
        source = _read(folder, dtype if pack is pack_plain else "auto", self._device)

        self.max_positions = context_tokens(folder)
        self.identity = f"{fingerprint(folder)}-{pack.__name__}-{dtype}"
        """Equal only for models whose KV can be exchanged."""
        ends = source.generation_config.eos_token_id
        self.end_ids: frozenset[int] = frozenset([ends] if isinstance(ends, int) else ends or ())

        unsupported = SetupError(_UNSUPPORTED.format(type(source).__name__))
        layer_types = getattr(source.config.get_text_config(), "layer_types", None) or ()
        if not {"full_attention", "sliding_attention"}.issuperset(layer_types):
            raise unsupported
        try:
            self._network: Network = (Llama if Llama.can_run(source) else Stock)(source, pack, dtype)
            dry_run = Batch([])
            self._run(dry_run, [0], [0], [0])
            self.layout = Layout(tuple(dry_run.planes), dtype, self._device)
            exact = dtype == torch.float32 and pack is not pack_int8
            if not dry_run.planes or self._leak_between_sequences() > (1e-3 if exact else 0.2):
                raise unsupported
        except (TypeError, ValueError, AttributeError, RuntimeError) as error:
            raise unsupported from error
        if settings.compile:
            self._compile(pack)
        _return_freed_memory()

    def forward(self, segments: Sequence[Segment], give_up: Callable[[], bool] = lambda: False) -> Tensor:
        """Extends each span's KV, and returns the logits that the spans ask for: [rows, vocabulary].

        Raises `AbandonedError` as soon as `give_up` is true, which is asked at every layer.
        """
        tokens: list[int] = []
        positions: list[int] = []
        rows: list[int] = []
        for segment in segments:
            tokens += segment.tokens
            positions += range(segment.start, segment.start + len(segment.tokens))
            rows += range(len(tokens) - segment.logits, len(tokens))
        return self._run(Batch(segments, give_up), tokens, positions, rows)

    def _run(self, batch: Batch, tokens: list[int], positions: list[int], rows: list[int]) -> Tensor:
        with torch.inference_mode():
            # One copy to the device for the whole step.
            numbers = torch.tensor([*tokens, *positions, *rows], device=self._device)
            ids, places, wanted = numbers.split_with_sizes([len(tokens), len(tokens), len(rows)])
            return self._network(ids, places, wanted, batch).float()

    def _compile(self, pack: Pack) -> None:
        if not isinstance(self._network, Llama) or pack is not pack_plain:
            raise SetupError(
                "decode.compile needs a model of the Llama family, and on the CPU a decode.precision of "
                "float32 or bfloat16."
            )
        self._network.compile()
        kv = self.layout.allocate(8)
        try:
            # Counts of 0 and 1 get graphs of their own, and the second larger count one for all others.
            for tokens, logits in (1, 1), (2, 0), (3, 1), (4, 4):
                self.forward([Segment(kv, 0, [11] * tokens, logits)])
        except RuntimeError as error:
            raise SetupError(f"The model cannot be compiled: {_first_line(error)}") from error

    def _leak_between_sequences(self) -> float:
        """More than rounding if the model carries state between tokens by any way but attention."""
        tokens = [11, 12, 13, 14]
        kv, other = self.layout.allocate(4), self.layout.allocate(4)
        whole = self.forward([Segment(kv, 0, tokens, 1)])
        resumed = self.forward([Segment(other, 0, [21, 22]), Segment(kv, 3, tokens[3:], 1)])
        return float((whole - resumed).norm() / whole.norm())


def _return_freed_memory() -> None:
    """glibc would keep the space of the unpacked weights, which is as much again as the model."""
    with contextlib.suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise SetupError(f"decode.device is {name}, but torch sees no such GPU.")
    return device


def _choose_arithmetic(precision: Precision, device: torch.device) -> tuple[Pack, torch.dtype]:
    """How the weights are kept, and the type of everything else."""
    if precision in ("float32", "bfloat16"):
        return pack_plain, getattr(torch, precision)
    if device.type == "cpu" and can_pack_on_cpu():
        return pack_int8 if precision == "int8" else pack_half, torch.float32
    if precision == "int8":
        raise SetupError("decode.precision is int8, which needs the device to be an x86 CPU.")
    if precision == "float16":
        return pack_plain, torch.float16
    return pack_plain, torch.bfloat16 if device.type == "cuda" else torch.float32


def _read(folder: Path, dtype: torch.dtype | str, device: torch.device) -> Any:
    disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        source: Any = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, use_safetensors=True)
        return source.requires_grad_(False).to(device)
    except Exception as error:  # Each of transformers, safetensors and torch has its own kinds.
        raise SetupError(f"Cannot load the model in {folder}: {_first_line(error)}") from error


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def fingerprint(folder: Path) -> str:
    """Weights are too large to hash at each start, so their size and time stand for them."""
    weights = [
        (file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in folder.glob("*.safetensors")
    ]
    digest = hashlib.sha256((folder / "config.json").read_bytes() + repr(sorted(weights)).encode())
    return digest.hexdigest()[:16]
