"""Reads and writes the weights of the tracker's heads, as safetensors."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from longtalk_server.errors import SetupError
from longtalk_server.memory.focus.features import FEATURES_VERSION
from longtalk_server.memory.focus.gate import GATE, GATE_VERSION
from longtalk_server.memory.focus.heads import HEAD_NAMES, Head, Heads

SHIPPED_HEADS = Path(__file__).with_name("heads.safetensors")


def load_heads(path: Path | None = None) -> Heads:
    """Reads the shipped heads by default. Raises SetupError if the file holds none for these features.

    The shipped gate stands in if the file has none, or one that was trained on other features.
    """
    path = path or SHIPPED_HEADS
    try:
        with safe_open(path, "numpy") as file:
            stamps = file.metadata() or {}
            if stamps.get("signals") != FEATURES_VERSION:
                raise SetupError(
                    f"{path} holds no tracker weights for this version. Run `longtalk train-tracker` again."
                )
            names = [task for task in HEAD_NAMES if task != "gate" or stamps.get("gate") == GATE_VERSION]
            read = {
                task: Head(*(file.get_tensor(f"{task}.{part}") for part in Head._fields)) for task in names
            }
            return {"gate": GATE, **read}
    except (OSError, SafetensorError) as error:
        raise SetupError(f"The tracker's weights in {path} cannot be read: {error}") from None


def save_heads(heads: Heads, path: Path) -> None:
    """The shipped gate is not written, so that the file follows it through later releases."""
    own = {task: head for task, head in heads.items() if head is not GATE}
    tensors = {f"{task}.{name}": part for task, head in own.items() for name, part in head._asdict().items()}
    stamps = {"signals": FEATURES_VERSION} | ({"gate": GATE_VERSION} if "gate" in own else {})
    try:
        path.write_bytes(save(tensors, stamps))
    except OSError as error:
        raise SetupError(f"{path} cannot be written: {error.strerror}.") from error
