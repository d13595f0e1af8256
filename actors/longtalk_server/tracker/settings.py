from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

FULL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
FAST = "fast"
"""A shallow student of the full encoder reads live messages, and the full one all that is kept."""


class TrackerSettings(BaseModel):
    """The encoder that gives messages their vectors, and the heads that follow the focus."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    encoder: str = Field(
        FULL,
        min_length=1,
        description="A sentence encoder with mean pooling: its name on the model hub, or a folder. "
        "`fast` keeps the default encoder, and reads the message that a user waits on with a distilled copy.",
    )
    weights: Path | None = Field(
        None, description="Heads from `longtalk train-tracker`, in place of those that ship."
    )
    threads: int = Field(1, ge=1, description="CPU threads for each copy of the encoder.")
    cache: Path | None = Field(
        None, description="Where the encoder's int8 copy is kept. By default, beside the model hub's cache."
    )

    @property
    def archive_encoder(self) -> str:
        return FULL if self.encoder == FAST else self.encoder
