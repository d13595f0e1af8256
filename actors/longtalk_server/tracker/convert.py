"""Turns a hub encoder into an int8 ONNX file: `python -m longtalk_server.tracker.convert NAME FOLDER`.

It runs in a process of its own, so that no serving process imports torch or holds fp32 weights.
"""

import sys
from pathlib import Path

import torch
from onnxruntime.quantization import QuantType, quantize_dynamic  # type: ignore[import-untyped]
from transformers import AutoTokenizer

from longtalk_server.settings.sections import FAST, FULL
from longtalk_server.tracker.encoder import (
    MODEL_FILE,
    READER,
    SCREENER,
    SHIPPED_READER,
    SHIPPED_SCREENER,
    TOKENIZER_FILE,
)
from longtalk_server.tracker.networks import MeanPooled, Student, Unpooled
from longtalk_server.tracker.reader_network import adapted_encoder


def convert(name: str, folder: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(FULL if name in (FAST, READER, SCREENER) else name)
    tokenizer.backend_tokenizer.save(str(folder / TOKENIZER_FILE))
    example = tokenizer(["An example to trace.", "A short one."], padding=True, return_tensors="pt")
    full = folder / "fp32.onnx"
    torch.onnx.export(
        _network(name),
        (example.input_ids, example.attention_mask),
        full,
        input_names=["ids", "mask"],
        output_names=["vectors"],
        dynamic_axes={name: {0: "texts", 1: "tokens"} for name in ("ids", "mask")},
        dynamo=False,
    )
    # Without VNNI, x86 multiplies int8 in 16 bits, which saturate unless weights keep to 7.
    # Weights in a file of their own are mapped, so the rows of tokens that never occur take no memory.
    quantize_dynamic(
        full,
        folder / MODEL_FILE,
        weight_type=QuantType.QInt8,
        per_channel=True,
        reduce_range=True,
        use_external_data_format=True,
    )
    full.unlink()
    for file in folder.iterdir():
        file.chmod(0o644)  # ONNX keeps the weights from other users, who may share the cache.


def _network(name: str) -> torch.nn.Module:
    if name == READER:
        return adapted_encoder(SHIPPED_READER)
    if name == SCREENER:
        return Unpooled(adapted_encoder(SHIPPED_SCREENER))
    return Student().load() if name == FAST else MeanPooled(name)


if __name__ == "__main__":
    convert(sys.argv[1], Path(sys.argv[2]))
