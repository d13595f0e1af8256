"""The tracker's weights on disk, as safetensors."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from longtalk_server.errors import SetupError
from longtalk_server.memory.heads import TASKS, Head, Heads
from longtalk_server.memory.signals import SIGNALS

SHIPPED_HEADS = Path(__file__).with_name("heads.safetensors")
SHIPPED_STUDENT = Path(__file__).with_name("student.safetensors")


def load_heads(path: Path | None = None) -> Heads:
    """The shipped ones by default. Raises SetupError if the file is not heads for this version's signals."""
    path = path or SHIPPED_HEADS
    try:
        with safe_open(path, "numpy") as file:
            if (file.metadata() or {}).get("signals") != SIGNALS:
                raise SetupError(
                    f"{path} holds no tracker weights for this version. Run `longtalk train-tracker` again."
                )
            return {
                task: Head(*(file.get_tensor(f"{task}.{part}") for part in Head._fields)) for task in TASKS
            }
    except (OSError, SafetensorError) as error:
        raise SetupError(f"The tracker's weights in {path} cannot be read: {error}") from None


def save_heads(heads: Heads, path: Path) -> None:
    tensors = {f"{task}.{name}": part for task in TASKS for name, part in heads[task]._asdict().items()}
    try:
        path.write_bytes(save(tensors, {"signals": SIGNALS}))
    except OSError as error:
        raise SetupError(f"{path} cannot be written: {error.strerror}.") from error
