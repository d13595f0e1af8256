"""The steps that lead to a prompt, for a turn, a request without a session, and replay alike.

Whatever touches a store or a model is the source's, so the steps do no I/O of their own.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from longtalk_server.domain.events import Message
from longtalk_server.domain.vectors import Vectors
from longtalk_server.errors import ConflictError
from longtalk_server.memory.prompt.editions import EditionWriter
from longtalk_server.memory.prompt.snapshot import Prompt, PromptRequest, Snapshot
from longtalk_server.memory.search.far import Far
from longtalk_server.memory.search.query import Query
from longtalk_server.memory.session import SessionMemory

TRIES = 4
"""How often a prompt is built, if the user's text keeps being withdrawn meanwhile."""

Querying = Callable[[SessionMemory], Query]
Building = Callable[[SessionMemory, Snapshot | None], Prompt]
"""Takes the memory, and the snapshot that is planned for it, if any."""


class PromptSource(Protocol):
    async def current(self) -> tuple[PromptRequest, Message | None]:
        """Brings memory up to date, and heeds requests to forget. Returns the memory's newest message too."""

    async def encode(self, text: str) -> Vectors | None: ...

    async def fetch(self, query: Querying, vector: Vectors | None) -> Far | None:
        """Returns what lies beyond the memory, if there is any such thing."""

    def editions(self) -> EditionWriter | None:
        """Returns the user's journal as of `fetch`, if the prompt uses the memory of its user."""

    async def build(self, building: Building) -> Prompt:
        """Raises ConflictError if any of the user's text was withdrawn since `current`."""


async def build_prompt(source: PromptSource) -> Prompt:
    for _ in range(TRIES - 1):
        with suppress(ConflictError):
            return await _build_once(source)
    return await _build_once(source)


async def _build_once(source: PromptSource) -> Prompt:
    request, newest = await source.current()
    last = request.pending[-1] if request.pending else newest
    asked = last.text if last and last.role == "user" else ""
    written = last.when if last else None
    vector = await source.encode(asked)
    far = await source.fetch(lambda memory: memory.first_query(asked, written), vector)
    editions = source.editions()
    return await source.build(lambda memory, planned: memory.build(request, vector, far, planned, editions))
