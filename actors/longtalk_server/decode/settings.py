"""The `[decode]` section of the settings."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Precision = Literal["auto", "float32", "float16", "bfloat16", "int8"]
Policy = Literal["gap", "idle", "unthrottled"]


class DecodeSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    device: str = Field(
        "auto",
        pattern=r"^(auto|cpu|cuda(:\d+)?)$",
        description="`cpu`, `cuda` or `cuda:N`. `auto` takes a GPU if there is one.",
    )
    precision: Precision = Field(
        "auto",
        description="`auto` is `bfloat16` on a GPU and `float16` on the CPU, where `int8` prefills faster.",
    )
    compile: bool = Field(
        False,
        description="Run a Llama-family model's layers through `torch.compile`. It needs a C++ compiler, and "
        "on the CPU `float32` or `bfloat16`.",
    )
    threads: int = Field(
        0, ge=0, description="CPU threads for the model. 0 follows the number of free cores."
    )
    kv_device_mb: int = Field(2048, ge=1, description="KV cache on the model's device, in MiB.")
    kv_host_mb: int = Field(0, ge=0, description="KV cache moved from a GPU to host memory, in MiB.")
    kv_disk_mb: int = Field(4096, ge=0, description="KV cache of paused sessions on disk, in MiB.")
    max_batch: int = Field(16, ge=1, description="Requests that the model works on at once.")
    max_queue: int = Field(64, ge=0, description="Requests that may wait besides. More are refused at once.")
    prefill_chunk_tokens: int = Field(
        0, ge=0, description="The most prompt tokens in one step. 0 is 256 on the CPU and 4,096 on a GPU."
    )
    background_policy: Policy = Field(
        "gap", description="When background work runs: in `gap`s, only when `idle`, or `unthrottled`."
    )
    background_share: float = Field(
        0.05,
        gt=0,
        le=0.5,
        description="The share of a busy model's time that `gap` gives to background work.",
    )
