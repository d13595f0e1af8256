"""Turns a hub encoder into an int8 ONNX file: `python -m longtalk_server.tracker.convert NAME FOLDER`.

It runs in a process of its own, so that no serving process imports torch or holds fp32 weights.
"""

import sys
from pathlib import Path

import torch
from onnxruntime.quantization import QuantType, quantize_dynamic  # type: ignore[import-untyped]
from transformers import AutoModel, AutoTokenizer

from longtalk_server.tracker.narrow import narrow
from longtalk_server.tracker.settings import FAST, FULL
from longtalk_server.tracker.tracker import MODEL_FILE, TOKENIZER_FILE


class MeanPooled(torch.nn.Module):
    def __init__(self, encoder: torch.nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        states: torch.Tensor = self.encoder(input_ids=ids).last_hidden_state  # [1, tokens, dimensions]
        return states.mean(dim=1)


def convert(name: str, folder: Path) -> None:
    source = FULL if name == FAST else name
    tokenizer = AutoTokenizer.from_pretrained(source)
    tokenizer.backend_tokenizer.save(str(folder / TOKENIZER_FILE))
    model = MeanPooled(
        AutoModel.from_pretrained(source, attn_implementation="eager", dtype=torch.float32)
    ).eval()
    if name == FAST:
        narrow(model.encoder)
    full = folder / "fp32.onnx"
    torch.onnx.export(
        model,
        (tokenizer("An example to trace.", return_tensors="pt").input_ids,),
        full,
        input_names=["ids"],
        output_names=["vector"],
        dynamic_axes={"ids": {1: "tokens"}},
        dynamo=False,
    )
    # Without VNNI, x86 multiplies int8 in 16 bits, which saturate unless weights keep to 7.
    quantize_dynamic(
        full, folder / MODEL_FILE, weight_type=QuantType.QInt8, per_channel=True, reduce_range=True
    )
    full.unlink()


if __name__ == "__main__":
    convert(sys.argv[1], Path(sys.argv[2]))
