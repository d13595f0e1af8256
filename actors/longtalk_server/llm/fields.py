"""The base of the models that read the vendors' JSON, from clients and from upstreams alike."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from longtalk_server.domain.chat import Json


class Fields(BaseModel):
    """A null counts as a field that is absent. Unknown fields are kept, to be passed on or refused."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: Any) -> Any:
        return without_nulls(fields) if isinstance(fields, dict) else fields

    @property
    def unknown(self) -> Json:
        return self.model_extra or {}


def without_nulls(fields: Mapping[str, Any]) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
