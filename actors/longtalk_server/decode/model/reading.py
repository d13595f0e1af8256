"""Reads a model's weights through transformers, and refuses those that would decode wrongly."""

import hashlib
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM
from transformers.utils.logging import disable_progress_bar

from longtalk_server.errors import SetupError
from longtalk_server.llm.hub import read_json

ELSEWHERE = "Serve it with another server and pass --upstream."


def read_network(folder: Path, dtype: torch.dtype | str, device: torch.device) -> Any:
    quantisation = read_json(folder / "config.json").get("quantization_config") or {}
    # transformers itself turns gpt-oss's weights back into bfloat16.
    if quantisation and (method := quantisation.get("quant_method", "an unknown method")) != "mxfp4":
        raise SetupError(
            f"The model in {folder} is quantised ({method}), which cannot be read here. {ELSEWHERE}"
        )
    disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, output_loading_info=True
        )
        network, report = loaded[0].requires_grad_(False).to(device), loaded[1]
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Each of transformers, safetensors and torch has its own kinds.
        raise SetupError(f"Cannot load the model in {folder}: {first_line(error)}") from error
    if missing := sorted(report["missing_keys"]):
        raise SetupError(
            f"The weights in {folder} lack {len(missing)} of the model's tensors, such as {missing[0]}."
        )
    return network


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def fingerprint(folder: Path) -> str:
    """Hashes the config, and the weight files' sizes and times. Their contents are too large to hash."""
    weights = [
        (file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in folder.glob("*.safetensors")
    ]
    digest = hashlib.sha256((folder / "config.json").read_bytes() + repr(sorted(weights)).encode())
    return digest.hexdigest()[:16]
