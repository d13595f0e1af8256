"""Moves KV between the device, host memory and the disk, so that the model waits for none of it.

One thread does it all, in order. So a load never overtakes its write, nor a write its deletion.
On a GPU its copies have a stream of their own.
"""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from longtalk_server.decode.kv.disk import UNREADABLE, Disk, Owner
from longtalk_server.decode.kv.pages import PageStore

T = TypeVar("T")
HostKV = Future[Tensor]

log = logging.getLogger(__name__)


class Mover:
    def __init__(self, store: PageStore, disk: Disk | None) -> None:
        self._store, self.disk = store, disk
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="kv-mover")
        device = store.layout.device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]
        self._leaving: Future[Any] | None = None

    def to_host(self, pages: Sequence[int]) -> HostKV:
        """Starts copying the pages to host memory. They may be reused as soon as this returns."""
        if self._leaving:  # At most one copy beyond the budgets waits in memory.
            self._leaving.exception()
        self._leaving = self._submit(self._store.read(pages).cpu)
        return self._leaving

    def to_disk(self, disk: Disk, owner: Owner, tokens: list[int], content: HostKV) -> Path:
        file = disk.name_for(owner)
        self._leaving = self._thread.submit(lambda: disk.write(file, owner, tokens, content.result()))
        return file

    def to_device(self, saved: HostKV | Path, pages: Sequence[int]) -> Future[bool]:
        """Fills the pages from the start of the saved KV. The result is False if that is unreadable."""

        def load() -> bool:
            try:
                self._store.write(pages, Disk.read(saved) if isinstance(saved, Path) else saved.result())
            except UNREADABLE as error:
                log.warning(
                    "Saved KV is unreadable (%s), so its prompt is prefilled again.", type(error).__name__
                )
                return False
            return True

        return self._submit(load)

    def delete(self, file: Path) -> None:
        self._thread.submit(file.unlink, missing_ok=True)

    def flush(self) -> None:
        self._thread.submit(lambda: None).result()
        self._leaving = None

    def close(self) -> None:
        self._thread.shutdown()

    def _submit(self, work: Callable[[], T]) -> Future[T]:
        """Runs the work after the model's queued kernels. Its future resolves once the device is done."""
        if (stream := self._stream) is None:
            return self._thread.submit(work)
        queued = torch.cuda.current_stream(stream.device).record_event()

        def on_stream() -> T:
            with torch.cuda.stream(stream):
                stream.wait_event(queued)
                result = work()
            stream.synchronize()
            return result

        return self._thread.submit(on_stream)
