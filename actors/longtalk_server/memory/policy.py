"""What an operator can set about memory, and all else that the sessions of one server have in common."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from longtalk_server.domain.chat import TokenCounter
from longtalk_server.domain.events import Message
from longtalk_server.domain.readings import Reading
from longtalk_server.memory.facts.filling import SlotFiller
from longtalk_server.memory.facts.slots import SlotSpec
from longtalk_server.memory.focus.heads import Heads
from longtalk_server.memory.journal.compaction import Compaction, Digest, compact
from longtalk_server.memory.journal.journal import TOKENS_AN_EPISODE
from longtalk_server.memory.journal.writing import Writer
from longtalk_server.memory.prompt.budget import Budget
from longtalk_server.memory.search.chunks import Pace
from longtalk_server.text.concepts import Concepts


class Policy(BaseModel):
    """How conversations are remembered."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    index_chars: int = Field(
        2_000_000, ge=1_000, description="How much of a session's newest text a coordinator keeps indexed."
    )
    recall_tokens: int = Field(
        1_200,
        ge=0,
        description="The most that one turn recalls. Two fifths of the budget cap it too. "
        "Unless it is set, the built-in engine on a CPU takes 160.",
    )
    journal_tokens: int = Field(
        8_000,
        ge=0,
        description="The most that a prompt's head quotes of the journal. Half the room caps it too. "
        "Unless it is set, the built-in engine on a CPU takes 400, "
        "and an upstream other than vLLM or SGLang 4,000.",
    )
    quote_window: bool = Field(
        False,
        description="Before a question about the user or about what they said, quote their own lines "
        "even if the prompt holds them. "
        "Unless it is set, it is on for a built-in model of under 2 billion parameters.",
    )
    window_turns: int = Field(
        8, ge=3, description="Turns kept verbatim at a swap: up to two fewer if topics jump, two more if not."
    )
    across_sessions: bool = Field(
        False, description="Use the memory of the user in every request that names a user."
    )
    slots: tuple[SlotSpec, ...] = Field((), description="Business values to watch for in every conversation.")
    ontologies: tuple[Path, ...] = Field((), description="SKOS or OWL files whose concepts widen searches.")
    without: frozenset[Literal["slots", "summary", "triples", "archive"]] = Field(
        frozenset(), description="Tiers that are kept out of prompts."
    )


@dataclass(frozen=True, slots=True)
class MemoryConfig:
    policy: Policy
    counter: TokenCounter
    budget_tokens: int
    concepts: Concepts
    heads: Heads | None = None
    pace: Pace = iter
    sees: bool = False

    @property
    def budget(self) -> Budget:
        policy = self.policy
        sizes = self.budget_tokens, policy.recall_tokens, policy.window_turns, policy.journal_tokens
        return Budget(self.counter, *sizes, self.sees)

    @property
    def episodes_read(self) -> int:
        """How many of the user's newest episodes an edition is made from, and how many of the worthiest."""
        return max(min(self.policy.journal_tokens, self.budget_tokens // 2) // TOKENS_AN_EPISODE, 1)

    @property
    def filler(self) -> SlotFiller:
        return SlotFiller(self.policy.slots, self.concepts)

    def compact(
        self, previous: Digest, read: Sequence[tuple[Message, Reading]], writer: Writer | None
    ) -> Compaction:
        """Digests the messages. Raises CompactionError if the writer fails."""
        return compact(previous, read, self.filler, writer)
