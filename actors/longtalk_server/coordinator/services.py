from dataclasses import dataclass

from longtalk_server.counting import Counter
from longtalk_server.decode.api import Decoder
from longtalk_server.memory import Concepts, Digest, Item, SessionMemory, Snapshot
from longtalk_server.peers import Indexing, Summarising, Tracking
from longtalk_server.settings import Settings
from longtalk_server.store import Store


@dataclass(frozen=True, slots=True)
class Services:
    """What all the sessions of a replica share."""

    settings: Settings
    store: Store
    counter: Counter
    concepts: Concepts
    tracker: Tracking
    decoder: Decoder
    summariser: Summarising
    indexer: Indexing

    def new_memory(
        self,
        budget_tokens: int,
        snapshot: Snapshot | None = None,
        digest: Digest | None = None,
        items: tuple[Item, ...] = (),
    ) -> SessionMemory:
        return SessionMemory(
            self.settings.memory,
            self.counter,
            budget_tokens,
            self.concepts,
            snapshot=snapshot or Snapshot(),
            digest=digest or Digest(),
            items=items,
        )
