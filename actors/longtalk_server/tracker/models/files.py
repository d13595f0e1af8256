"""The names of the weights that ship, and of the files that they are converted to."""

from pathlib import Path

_SHIPPED = Path(__file__).parents[1]
SHIPPED_READER = _SHIPPED / "reader.safetensors"
SHIPPED_SCREENER = _SHIPPED / "screener.safetensors"
SHIPPED_SECRETS = _SHIPPED / "secrets.safetensors"
SHIPPED_SKIMMER = _SHIPPED / "skimmer.safetensors"

MODEL_FILE = "int8.onnx"
"""The hub's encoder itself."""
READER_FILE, SCREENER_FILE = "reader.onnx", "screener.onnx"
TOKENIZER_FILE, PIECES_FILE = "tokenizer.json", "pieces.model"
WORDS_FILE, SCALES_FILE = "words.int8", "scales.npy"

HEADS, LAYERS = 12, 12
ROLES = "query", "key", "value"
READER_TAPS = 3, 6, 9, LAYERS
"""The reader gives its states after these layers. The lower ones still hold what its training blurred."""
MAX_TOKENS = 128
MAX_CHARS = 8 * MAX_TOKENS
