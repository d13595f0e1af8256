"""KV of paused sessions, as safetensors files that name their model and format.

Files are written and deleted by one thread of their own, in order, so that the model does not wait
for the disk and a deletion never overtakes a write. A file that is missing, cut short or foreign is
only a cache miss.
"""

import hashlib
import logging
import secrets
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from longtalk_server.decode.kv.tensors import KV
from longtalk_server.errors import SetupError

_FORMAT = "longtalk-kv-1"
_UNREADABLE = (OSError, SafetensorError, KeyError, ValueError, RuntimeError)
log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Owner:
    tenant: str
    session: str
    snapshot: int


class Disk:
    def __init__(self, folder: Path, model_identity: str) -> None:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(f"Cannot keep KV in {folder}: {error.strerror}.") from error
        self._folder = folder
        self._stamp = {"format": _FORMAT, "model": model_identity}
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="kv-disk")
        self._writing: tuple[Path, Future[None]] | None = None

    def scan(self) -> Iterator[tuple[Owner, list[int], Path]]:
        """The files that an earlier run left, oldest first. Those of no use are deleted."""
        for leftover in self._folder.glob(".tmp*"):  # safetensors writes under such a name, then renames.
            leftover.unlink(missing_ok=True)
        for file in sorted(self._folder.glob("*.kv"), key=lambda file: file.stat().st_mtime):
            try:
                with safe_open(file, "pt") as saved:
                    labels = saved.metadata() or {}
                    if self._stamp.items() <= labels.items():
                        owner = Owner(labels["tenant"], labels["session"], int(labels["snapshot"]))
                        yield owner, saved.get_tensor("tokens").tolist(), file
                        continue
            except _UNREADABLE:
                pass
            self.delete(file)

    def save(self, owner: Owner, tokens: list[int], kv: KV) -> Path:
        """Starts to write KV that nobody will change again."""
        self.flush()  # At most one evicted KV lingers in memory.
        file = self._folder / f"{_file_prefix(owner.session)}-{secrets.token_hex(8)}.kv"
        self._writing = file, self._writer.submit(self._write, file, owner, tokens, kv)
        return file

    def load(self, file: Path, target: KV, tokens: int) -> bool:
        """Copies the first tokens into `target`, if the file is sound."""
        if self._writing and self._writing[0] == file:
            self._writing[1].result()
        try:
            with safe_open(file, "pt") as saved:
                KV(tuple(saved.get_tensor(str(n)) for n in range(len(target.planes)))).copy_to(target, tokens)
        except _UNREADABLE as error:
            log.warning(
                "Saved KV is unreadable (%s), so its prompt is prefilled again.", type(error).__name__
            )
            return False
        return True

    def delete(self, file: Path) -> None:
        self._writer.submit(file.unlink, missing_ok=True)

    def erase(self, session: str) -> None:
        """Returns once no file of the session is left, whichever replica wrote it here."""
        self.flush()
        for file in self._folder.glob(f"{_file_prefix(session)}-*"):
            file.unlink(missing_ok=True)

    def flush(self) -> None:
        self._writer.submit(lambda: None).result()

    def close(self) -> None:
        self._writer.shutdown()

    def _write(self, file: Path, owner: Owner, tokens: list[int], kv: KV) -> None:
        labels = {"tenant": owner.tenant, "session": owner.session, "snapshot": str(owner.snapshot)}
        try:
            planes = {str(n): plane[:, :, : len(tokens)].contiguous() for n, plane in enumerate(kv.planes)}
            save_file(planes | {"tokens": torch.tensor(tokens)}, file, self._stamp | labels)
        except (OSError, SafetensorError) as error:
            log.warning("Cannot save KV: %s", error)


def _file_prefix(session: str) -> str:
    return hashlib.sha256(session.encode()).hexdigest()[:32]
