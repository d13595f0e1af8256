"""The store and the peers that a coordinator works with."""

from asyncio import Semaphore
from collections import defaultdict
from dataclasses import dataclass, field, replace

from longtalk_server.contracts.decode import Decoder
from longtalk_server.contracts.peers import Indexing, Summarising, Tracking
from longtalk_server.coordinator.caches.journals import Journals
from longtalk_server.coordinator.caches.playbacks import Playbacks
from longtalk_server.coordinator.gaps import Gaps
from longtalk_server.llm.counting import CachingCounter, load_counter
from longtalk_server.memory.policy import MemoryConfig
from longtalk_server.runtime.fairness import Lanes
from longtalk_server.runtime.startup import load_config
from longtalk_server.settings import Settings
from longtalk_server.store import Store

THREADS = 4


@dataclass(frozen=True, slots=True)
class Services:
    """What the sessions of a replica share. The first four differ for a tenant with settings of its own."""

    settings: Settings
    store: Store
    counter: CachingCounter
    memory: MemoryConfig
    tracker: Tracking
    decoder: Decoder
    summariser: Summarising
    indexer: Indexing
    gaps: Gaps = field(default_factory=Gaps)
    threads: Lanes = field(default_factory=lambda: Lanes(THREADS, computes=True))
    erasures: Lanes = field(default_factory=lambda: Lanes(2))
    tracking: dict[str, Semaphore] = field(default_factory=lambda: defaultdict(lambda: Semaphore(16)))
    """Each tenant's calls to the tracker. They may fill one batch."""
    playbacks: Playbacks = field(default_factory=Playbacks)
    journals: Journals = field(default_factory=Journals)

    def under(self, settings: Settings) -> "Services":
        """Blocks."""
        counter = (
            self.counter if settings.destination == self.settings.destination else load_counter(settings)
        )
        memory = load_config(settings, counter, like=self.memory)
        return replace(
            self, settings=settings, store=self.store.under(settings), counter=counter, memory=memory
        )
