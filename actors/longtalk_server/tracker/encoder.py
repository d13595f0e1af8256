"""A sentence encoder on ONNX Runtime, in int8."""

import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from cachetools import cached
from filelock import FileLock
from huggingface_hub.constants import HF_HOME
from tokenizers import Tokenizer

from longtalk_server.domain.vectors import Vectors
from longtalk_server.errors import SetupError
from longtalk_server.settings.sections import FAST, TrackerSettings

SHIPPED_STUDENT = Path(__file__).with_name("student.safetensors")
SHIPPED_READER = Path(__file__).with_name("reader.safetensors")
READER = "longtalk:reader"
"""The name under which the reader's encoder is converted and cached."""
SHIPPED_SCREENER = Path(__file__).with_name("screener.safetensors")
SCREENER = "longtalk:screener"
MODEL_FILE = "int8.onnx"
TOKENIZER_FILE = "tokenizer.json"
CONVERSION = "int8-3"
"""Change it with anything that changes an encoder's vectors."""
MAX_TOKENS = 128
MAX_CHARS = 8 * MAX_TOKENS
BATCH_TOKENS = 256
PADDING = 1.25
"""A text joins a batch unless it is this much longer than the shortest there."""


def prepare(settings: TrackerSettings) -> dict[str, Path]:
    """Returns the folder of each encoder's int8 copy, downloading and converting it the first time."""
    cache = settings.cache or Path(HF_HOME, "longtalk")
    names = settings.archive_encoder, settings.encoder, READER, SCREENER
    return {name: _prepare(name, cache) for name in names}


def _prepare(name: str, cache: Path) -> Path:
    folder = cache / hashlib.sha256(version_of(name).encode()).hexdigest()[:16]
    if folder.exists():
        return folder
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=cache) as scratch:
            if not folder.exists():
                _convert(name, Path(scratch, "encoder")).rename(folder)
    except OSError as error:
        raise SetupError(f"The encoder cannot be saved in {cache}: {error.strerror}.") from error
    return folder


def _convert(encoder: str, folder: Path) -> Path:
    folder.mkdir()
    command = [sys.executable, "-m", "longtalk_server.tracker.convert", encoder, str(folder)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        errors = [line for line in result.stderr.splitlines() if "Error: " in line]
        cause = errors[-1] if errors else f"its conversion ended with status {result.returncode}"
        raise SetupError(f"The encoder {encoder!r} cannot be loaded: {cause}")
    return folder


def version_of(name: str) -> str:
    """An encoder with weights of Longtalk's own is converted again whenever those change."""
    shipped = {FAST: SHIPPED_STUDENT, READER: SHIPPED_READER, SCREENER: SHIPPED_SCREENER}.get(name)
    weights = hashlib.sha256(shipped.read_bytes()).hexdigest() if shipped else ""
    return f"{name}{weights}@{CONVERSION}"


class Int8Encoder:
    """Gives a unit vector for each text, as rows.

    Activations are scaled per call, so the other texts in a batch move a vector a little.
    """

    def __init__(self, folder: Path, threads: int) -> None:
        self._session = _session(folder, threads)
        self._tokenizer = _tokenizer((folder / TOKENIZER_FILE).read_bytes())

    def __call__(self, texts: tuple[str, ...]) -> Vectors:
        tokens = [self._tokenizer.encode(_valid(text)).ids for text in texts]
        found: dict[int, Vectors] = {}
        for rows in _batches(list(map(len, tokens))):
            ids, mask = np.zeros((2, len(rows), len(tokens[rows[-1]])), np.int64)
            for at, row in enumerate(rows):
                ids[at, : len(tokens[row])], mask[at, : len(tokens[row])] = tokens[row], 1
            found.update(zip(rows, self._session.run(None, {"ids": ids, "mask": mask})[0], strict=True))
        return np.array([found[row] / np.linalg.norm(found[row]) for row in range(len(texts))])


class EncodedTokens(NamedTuple):
    ids: list[int]
    offsets: list[tuple[int, int]]
    """The characters of each token. Those that open and close the text have none."""
    states: Vectors


class TokenEncoder:
    """Gives a vector for each token of one text."""

    def __init__(self, folder: Path, threads: int) -> None:
        self._session = _session(folder, threads)
        self._tokenizer = _tokenizer((folder / TOKENIZER_FILE).read_bytes())

    def __call__(self, text: str) -> EncodedTokens:
        tokens = self._tokenizer.encode(_valid(text))
        ids = np.array([tokens.ids], np.int64)
        states = self._session.run(None, {"ids": ids, "mask": np.ones_like(ids)})[0][0]
        return EncodedTokens(tokens.ids, tokens.offsets, states)


def _session(folder: Path, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(folder / MODEL_FILE, options, ["CPUExecutionProvider"])


def _valid(text: str) -> str:
    return text[:MAX_CHARS].encode(errors="replace").decode()  # No lone surrogates.


@cached({}, key=lambda source: hashlib.sha256(source).digest())
def _tokenizer(source: bytes) -> Tokenizer:
    """Encoders that have the same tokenizer share it, since a multilingual one takes 260 MB."""
    tokenizer: Tokenizer = Tokenizer.from_buffer(source)
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    return tokenizer


def _batches(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Rows of about one length, each batch from short to long."""
    batch: list[int] = []
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and lengths[row] > min(PADDING * lengths[batch[0]], BATCH_TOKENS / (len(batch) + 1)):
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch
