"""A sentence encoder on ONNX Runtime, in int8."""

import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import onnxruntime  # type: ignore[import-untyped]
from filelock import FileLock
from huggingface_hub.constants import HF_HOME
from tokenizers import Tokenizer

from longtalk_server.errors import SetupError
from longtalk_server.memory.focus import Focus, Vectors
from longtalk_server.memory.heads import Heads
from longtalk_server.memory.words import is_question, sentences, width
from longtalk_server.tracker.settings import TrackerSettings
from longtalk_server.tracker.weights import load_heads

MODEL_FILE = "int8.onnx"
TOKENIZER_FILE = "tokenizer.json"
CONVERSION = "int8-1"
"""Change it with anything that changes an encoder's vectors, the fast one's layers included."""
MAX_TOKENS = 128
MAX_CHARS = 8 * MAX_TOKENS
SHORT_WIDTH = 200


def prepare(settings: TrackerSettings) -> Path:
    """Returns the folder of the encoder's int8 copy, downloading and converting it the first time."""
    cache = settings.cache or Path(HF_HOME, "longtalk")
    folder = cache / hashlib.sha256(_version(settings).encode()).hexdigest()[:16]
    if folder.exists():
        return folder
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")), tempfile.TemporaryDirectory(dir=cache) as scratch:
            if not folder.exists():
                _convert(settings.encoder, Path(scratch, "encoder")).rename(folder)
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


def _version(settings: TrackerSettings) -> str:
    return f"{settings.encoder}@{CONVERSION}"


class Tracker:
    """Safe to call from several threads."""

    def __init__(
        self, session: onnxruntime.InferenceSession, tokenizer: Tokenizer, version: str, heads: Heads
    ) -> None:
        self._session = session
        self._tokenizer = tokenizer
        self.heads = heads
        self.version = version
        """Vectors of different versions cannot be compared."""
        self.dimensions = len(self._encode(""))

    @classmethod
    def load(cls, settings: TrackerSettings) -> Self:
        heads, folder = load_heads(settings.weights), prepare(settings)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = settings.threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = onnxruntime.InferenceSession(folder / MODEL_FILE, options, ["CPUExecutionProvider"])
        tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        tokenizer.no_padding()
        tokenizer.enable_truncation(MAX_TOKENS)
        return cls(session, tokenizer, _version(settings), heads)

    def track(self, text: str) -> Focus:
        """A long message is read twice: its opening for the subject, and its last sentence for the point."""
        ending = text[-MAX_CHARS // 2 :]
        bounds = list(sentences(ending))
        if width(text) <= SHORT_WIDTH or not bounds or ending[slice(*bounds[-1])] == text.strip():
            return Focus(self._encode(text), self.heads)
        last = ending[slice(*bounds[-1])]
        both = self._encode(text[: MAX_CHARS // 4]) + self._encode(last) * np.float32(1 + is_question(last))
        return Focus(both / np.linalg.norm(both), self.heads)

    def embed(self, texts: Sequence[str]) -> Vectors:
        """One unit vector a text, as rows."""
        # Activations are quantised per call, so a batch would make a text's vector depend on its
        # neighbours. On a CPU, batching saves little besides.
        return np.array([self._encode(text) for text in texts], np.float32).reshape(-1, self.dimensions)

    def _encode(self, text: str) -> Vectors:
        valid = text[:MAX_CHARS].encode(errors="replace").decode()  # JSON can carry lone surrogates.
        ids = np.array([self._tokenizer.encode(valid).ids], np.int64)
        vector: Vectors = self._session.run(None, {"ids": ids})[0][0]
        return vector / np.float32(np.linalg.norm(vector))
