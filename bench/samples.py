"""What the scripts share: the tokenizer that they count with, and the reading of their cases."""

import json
from pathlib import Path

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"  # Only for its tokenizer, which all of SmolLM2 share.


def read_cases(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
