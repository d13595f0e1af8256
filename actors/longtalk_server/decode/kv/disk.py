"""KV of paused sessions, as safetensors files that name their model and format.

A file that is missing, cut short or foreign is only a cache miss. All calls block.
"""

import hashlib
import logging
import secrets
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from longtalk_server.contracts.decode import SharedBy
from longtalk_server.errors import SetupError

_FORMAT = "longtalk-kv-2"
UNREADABLE = (OSError, SafetensorError, LookupError, ValueError, RuntimeError)
log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Owner:
    tenant: str
    session: str
    snapshot: int
    sharing: SharedBy | None = field(default=None, compare=False)

    @property
    def is_user(self) -> bool:
        """Whether the KV is an edition's, and no session's."""
        return self.sharing is not None and self.sharing.user == self.session

    @property
    def labels(self) -> dict[str, str]:
        shared = {"user": self.sharing.user, "epoch": str(self.sharing.epoch)} if self.sharing else {}
        return {"tenant": self.tenant, "session": self.session, "snapshot": str(self.snapshot)} | shared

    @classmethod
    def of(cls, labels: Mapping[str, str]) -> Self:
        sharing = SharedBy(labels["user"], int(labels["epoch"])) if "user" in labels else None
        return cls(labels["tenant"], labels["session"], int(labels["snapshot"]), sharing)


class Disk:
    def __init__(self, folder: Path, model_identity: str) -> None:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(f"Cannot keep KV in {folder}: {error.strerror}.") from error
        self._folder = folder
        self._stamp = {"format": _FORMAT, "model": model_identity}

    def scan(self) -> Iterator[tuple[Owner, list[int], Path]]:
        """The files that an earlier run left, oldest first. Those of no use are deleted."""
        for leftover in self._folder.glob(".tmp*"):  # safetensors writes under such a name, then renames.
            leftover.unlink(missing_ok=True)
        for file in sorted(self._folder.glob("*.kv"), key=lambda file: file.stat().st_mtime):
            with suppress(*UNREADABLE), safe_open(file, "pt") as saved:
                labels = saved.metadata() or {}
                if self._stamp.items() <= labels.items():
                    yield Owner.of(labels), saved.get_tensor("tokens").tolist(), file
                    continue
            with suppress(OSError):
                file.unlink()

    def name_for(self, owner: Owner) -> Path:
        return self._folder / f"{_file_prefix(owner.session)}-{secrets.token_hex(8)}.kv"

    def write(self, file: Path, owner: Owner, tokens: list[int], pages: Tensor) -> None:
        try:
            save_file({"pages": pages, "tokens": torch.tensor(tokens)}, file, self._stamp | owner.labels)
        except (OSError, SafetensorError) as error:
            log.warning("Cannot save KV: %s", error)

    @staticmethod
    def read(file: Path) -> Tensor:
        """Returns the file's pages. Raises one of `UNREADABLE` if it is missing or damaged."""
        with safe_open(file, "pt") as saved:
            pages: Tensor = saved.get_tensor("pages")
            return pages

    def erase(self, session: str) -> None:
        """Deletes every file of the session, whichever replica wrote it here."""
        for file in self._folder.glob(f"{_file_prefix(session)}-*"):
            file.unlink(missing_ok=True)


def _file_prefix(session: str) -> str:
    return hashlib.sha256(session.encode()).hexdigest()[:32]
