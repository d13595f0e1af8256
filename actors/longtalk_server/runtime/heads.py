"""Reads and writes the weights of the tracker's heads, as safetensors."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from longtalk_server.errors import SetupError
from longtalk_server.memory.focus.features import FEATURES_VERSION
from longtalk_server.memory.focus.heads import HEAD_NAMES, Head, Heads

SHIPPED_HEADS = Path(__file__).with_name("heads.safetensors")


def load_heads(path: Path | None = None) -> Heads:
    """Reads the shipped heads by default. Raises SetupError if the file holds none for these features."""
    path = path or SHIPPED_HEADS
    try:
        with safe_open(path, "numpy") as file:
            if (file.metadata() or {}).get("signals") != FEATURES_VERSION:
                raise SetupError(
                    f"{path} holds no tracker weights for this version. Run `longtalk train-tracker` again."
                )
            return {
                task: Head(*(file.get_tensor(f"{task}.{part}") for part in Head._fields))
                for task in HEAD_NAMES
            }
    except (OSError, SafetensorError) as error:
        raise SetupError(f"The tracker's weights in {path} cannot be read: {error}") from None


def save_heads(heads: Heads, path: Path) -> None:
    tensors = {f"{task}.{name}": part for task in HEAD_NAMES for name, part in heads[task]._asdict().items()}
    try:
        path.write_bytes(save(tensors, {"signals": FEATURES_VERSION}))
    except OSError as error:
        raise SetupError(f"{path} cannot be written: {error.strerror}.") from error
