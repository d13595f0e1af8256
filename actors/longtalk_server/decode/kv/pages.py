"""All KV on the device, as pages of one allocation, with a reference count for each page."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, slots=True)
class Layout:
    """The shape of a model's KV. The model decides what a plane is, and the order within a page."""

    planes: int
    width: int
    """The elements of one token in one plane."""
    page_tokens: int
    dtype: torch.dtype
    device: torch.device

    @property
    def page_bytes(self) -> int:
        return self.planes * self.width * self.page_tokens * self.dtype.itemsize

    def pages_for(self, tokens: int) -> int:
        return math.ceil(tokens / self.page_tokens)


class PageStore:
    def __init__(self, layout: Layout, pages: int) -> None:
        """On a CPU, a page takes memory only once it is used, and the lowest free page is used first."""
        self.layout, self.pages = layout, pages
        self.spare_page = pages
        """An extra page that belongs to no sequence. The padding rows of a CUDA graph write to it."""
        allocate = torch.empty if layout.device.type == "cpu" else torch.zeros
        shape = layout.planes, pages + 1, layout.page_tokens * layout.width
        self.planes = allocate(shape, dtype=layout.dtype, device=layout.device)
        self.users: Counter[int] = Counter()
        self._free = list(range(pages))
        self._written: set[int] = set()

    @property
    def tokens(self) -> int:
        return self.pages * self.layout.page_tokens

    @property
    def free(self) -> int:
        return len(self._free)

    def take(self, count: int) -> list[int]:
        return self.share([heapq.heappop(self._free) for _ in range(count)])

    def share(self, pages: Sequence[int]) -> list[int]:
        self.users.update(pages)
        return list(pages)

    def give_back(self, pages: Iterable[int]) -> None:
        for page in pages:
            self.users[page] -= 1
            if not self.users[page]:
                del self.users[page]
                heapq.heappush(self._free, page)
                self._written.add(page)

    def copy(self, source: int, target: int) -> None:
        self.planes[:, target] = self.planes[:, source]

    def scrub(self) -> None:
        """Overwrites what free pages still hold."""
        for page in self._written - self.users.keys():
            self.planes[:, page] = 0
        self._written.clear()

    def read(self, pages: Sequence[int]) -> Tensor:
        """Returns a copy on the same device: [planes, pages, elements]."""
        return self.planes.index_select(1, torch.tensor(pages, device=self.layout.device))

    def write(self, pages: Sequence[int], content: Tensor) -> None:
        places = torch.tensor(pages, device=self.layout.device)
        for plane, saved in zip(self.planes, content, strict=True):  # By plane, to need little spare memory.
            plane.index_copy_(0, places, saved[: len(pages)].to(self.layout.device))
