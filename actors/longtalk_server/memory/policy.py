"""What an operator can say about memory, and how a budget is shared among the tiers."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

SlotType = Literal["text", "number", "money", "date", "time", "email", "phone"]
Tier = Literal["window", "slots", "summary", "triples", "archive"]


class SlotSpec(BaseModel):
    """A value that the operator's business cares about, such as a delivery address."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(min_length=1, description="The attribute that the value is filed under.")
    entity: str = Field("", description="What the attribute belongs to. By default, the user.")
    type: SlotType = Field("text", description="The form of a value, unless `values` or `pattern` gives it.")
    values: tuple[str, ...] = Field((), description="The only values allowed.")
    pattern: str = Field(
        "", description="A regular expression for a value. Its first group, if any, is kept."
    )
    cues: tuple[str, ...] = Field(
        (),
        description="Words besides the name that announce a value, in its clause or in the question before.",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.values and self.pattern:
            raise ValueError("give a slot either values or a pattern")
        if not all(word.strip() for word in (*self.values, *self.cues)):
            raise ValueError("a slot's values and cues cannot be blank")
        try:
            re.compile(self.pattern)
        except re.error as error:
            raise ValueError(f"the pattern is not a regular expression: {error}") from error
        return self


class Policy(BaseModel):
    """How conversations are remembered."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    index_chars: int = Field(
        2_000_000, ge=1_000, description="How much of a session's newest text a coordinator keeps indexed."
    )
    recall_tokens: int = Field(
        1_200, ge=0, description="The most that one turn recalls. Two fifths of the budget cap it too."
    )
    window_turns: int = Field(
        8, ge=3, description="Turns kept verbatim at a swap: up to two fewer if topics jump, two more if not."
    )
    slots: tuple[SlotSpec, ...] = Field((), description="Business values to watch for in every conversation.")
    ontologies: tuple[Path, ...] = Field((), description="SKOS or OWL files whose concepts widen searches.")
    without: frozenset[Literal["slots", "summary", "triples", "archive"]] = Field(
        frozenset(), description="Tiers that are kept out of prompts."
    )


@dataclass(frozen=True, slots=True)
class Shares:
    """Caps on the tiers, in tokens, given the room that the instructions leave.

    A fresh head takes about half of the room. The tail then grows to the soft limit, which leaves
    space for one more message and all that it may recall.
    """

    room: int
    policy: Policy

    @property
    def recall(self) -> int:
        """Kept free for the next turn's recall."""
        return min(self.policy.recall_tokens, self.room // 3)

    @property
    def most_recall(self) -> int:
        """A vague question may take more, where the tail has left it."""
        return min(self.policy.recall_tokens, self.room * 2 // 5)

    @property
    def next_message(self) -> int:
        return self.room // 25

    @property
    def soft_limit(self) -> int:
        return self.room - self.recall - self.next_message

    @property
    def head(self) -> int:
        return self.room * 55 // 100

    @property
    def rules(self) -> int:
        """For pins, constraints and the operator's slots."""
        return self.room // 5

    @property
    def values(self) -> int:
        return self.room // 14

    @property
    def identifiers(self) -> int:
        return self.room // 6

    @property
    def summary(self) -> int:
        return self.window(1.0) // 5

    def window(self, steadiness: float) -> int:
        """Steadiness runs from 0, when every turn changes the topic, to 1, and to 2 in a task."""
        return int(self.room * (0.22 + 0.10 * steadiness))

    def window_turns(self, steadiness: float) -> int:
        return self.policy.window_turns + round(4 * steadiness) - 2
