from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field


class TrackerSettings(BaseModel):
    """The encoder that gives messages their vectors."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    encoder: str = Field(
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        min_length=1,
        description="A sentence encoder with mean pooling: its name on the model hub, or a folder.",
    )
    threads: int = Field(1, ge=1, description="CPU threads for each copy of the encoder.")
    cache: Path | None = Field(
        None, description="Where the encoder's int8 copy is kept. By default, beside the model hub's cache."
    )
