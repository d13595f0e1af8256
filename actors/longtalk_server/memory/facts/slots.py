"""The operator's schema: the values that their business cares about."""

import re
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

SlotType = Literal["text", "number", "money", "date", "time", "email", "phone"]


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
        (), description="Words besides the name that announce a value, or with which a reply asks for one."
    )
    tools: tuple[str, ...] = Field(
        (),
        description="The fields of tools' arguments or results that fill it, such as `create_order.address`.",
    )
    scope: Literal["session", "user"] = Field(
        "session", description="Whether a value holds for its session, or for all of the user's."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.values and self.pattern:
            raise ValueError("give a slot either values or a pattern")
        if not all(word.strip() for word in (*self.values, *self.cues)):
            raise ValueError("a slot's values and cues cannot be blank")
        for field in self.tools:
            if "." not in field or not all(field.split(".")):
                raise ValueError(f"{field!r} names no field of a tool: write it as tool.field")
        try:
            re.compile(self.pattern)
        except re.error as error:
            raise ValueError(f"the pattern is not a regular expression: {error}") from error
        return self

    @property
    def title(self) -> str:
        return f"{self.entity} {self.name}".strip()

    @property
    def is_address(self) -> bool:
        return self.form == "text" and bool(
            re.search("address|地址", " ".join((self.name, *self.cues)), re.I)
        )

    @property
    def form(self) -> SlotType | Literal["listed", "pattern"]:
        return "listed" if self.values else "pattern" if self.pattern else self.type
