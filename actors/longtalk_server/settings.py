"""Every setting, in one model. Flags win over LONGTALK_* variables, which win over the TOML file."""

import os
import tomllib
from difflib import get_close_matches
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_data_path
from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError
from pydantic_settings.sources import InitSettingsSource

from longtalk_server.decode.settings import DecodeSettings
from longtalk_server.errors import SetupError
from longtalk_server.memory import Policy
from longtalk_server.tracker.settings import TrackerSettings

_PREFIX = "LONGTALK_"
_NOT_SETTINGS = {"LONGTALK_CONFIG", "LONGTALK_ADDRESS", "LONGTALK_USER", "LONGTALK_API_KEY"}
_URL = r"^(https?://\S+)?$"
_TEST_PREFIX = "LONGTALK_TEST_"
_MOST_REQUEST_BYTES = 32 << 20


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class CoordinatorSettings(_Section):
    idle_s: float = Field(default=900, gt=0, description="A session leaves memory after this long unused.")
    max_sessions: int = Field(
        default=1000,
        ge=1,
        description="Sessions that a replica keeps in memory. The least recent leave first.",
    )
    deadline_ms: float = Field(
        default=300, gt=0, description="How long a turn waits for the tracker, and then for the indexer."
    )


class RemoteSettings(_Section):
    key: SecretStr = Field(
        default=SecretStr(""), description="The upstream's API key. Give it as `LONGTALK_REMOTE__KEY`."
    )
    tokenizer: str = Field(
        default="",
        description="The upstream model's Hugging Face name or folder. If empty, tokens are estimated.",
    )
    timeout_s: float = Field(default=120, gt=0, description="How long the upstream may be silent.")
    cache_salt: SecretStr = Field(
        default=SecretStr(""),
        description="If set, each tenant's requests bear a `cache_salt` made from it, for vLLM.",
    )
    warm: bool = Field(
        default=False,
        description="Warm the upstream's prefix cache with one-token requests. A hosted API bills them.",
    )


class SummariserSettings(_Section):
    use_model: bool = Field(
        default=False, description="Let the chat model propose summary lines and facts, at low priority."
    )
    upstream: str = Field(
        default="", pattern=_URL, description="An OpenAI-compatible base URL that proposes them instead."
    )
    model: str = Field(default="", description="The model to ask there.")
    key: SecretStr = Field(default=SecretStr(""), description="The API key there.")


class IndexerSettings(_Section):
    uri: str = Field(default="", description="A Milvus server. If empty, Milvus Lite in the data folder.")
    token: SecretStr = Field(default=SecretStr(""), description="The Milvus server's token.")


class TenantLimits(_Section):
    calls_per_s: float | None = Field(default=None, gt=0)
    concurrent_turns: int | None = Field(default=None, ge=1)
    request_bytes: int | None = Field(default=None, ge=1024, le=_MOST_REQUEST_BYTES)


class LimitSettings(_Section):
    calls_per_s: float = Field(
        default=500, gt=0, description="For each tenant at each gateway. Two seconds' worth may come at once."
    )
    concurrent_turns: int = Field(default=512, ge=1, description="For each tenant at each gateway.")
    request_bytes: int = Field(
        default=_MOST_REQUEST_BYTES, ge=1024, le=_MOST_REQUEST_BYTES, description="The largest request."
    )
    tenants: dict[str, TenantLimits] = Field(
        default={}, description="Other values of the three above for single tenants: `[limits.tenants.NAME]`."
    )

    def of(self, tenant: str) -> "LimitSettings":
        own = self.tenants.get(tenant)
        return self.model_copy(update=own.model_dump(exclude_none=True)) if own else self


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=_PREFIX, env_nested_delimiter="__", extra="forbid", frozen=True
    )

    data: Path = Field(
        default=user_data_path("longtalk"),
        description="The folder for the store, vectors, saved KV and logs.",
    )
    host: IPv4Address = Field(
        default=IPv4Address("127.0.0.1"),
        description="The address of both ports. Beyond loopback, calls need an API key.",
    )
    allow_anonymous: bool = Field(
        default=False, description="Serve everyone beyond loopback too, for as long as the store has no key."
    )
    grpc_port: int = Field(default=50051, ge=1, le=65535, description="The gRPC port.")
    http_port: int = Field(default=8000, ge=1, le=65535, description="The HTTP port.")
    model: str = Field(
        default="HuggingFaceTB/SmolLM2-360M-Instruct",
        min_length=1,
        description="A causal language model with a chat template: a Hugging Face name or a folder. "
        "With an upstream, the name to ask it for.",
    )
    upstream: str = Field(
        default="",
        pattern=_URL,
        description="An OpenAI-compatible base URL that decodes in place of the built-in engine.",
    )
    budget: int = Field(
        default=2048, ge=256, description="The most tokens in a prompt. The reply's come on top."
    )
    max_tokens: int = Field(default=512, ge=1, description="The longest reply, unless the request says.")
    temperature: float = Field(default=0, ge=0, le=2, description="The temperature, unless the request says.")
    system: str = Field(default="", description="The system prompt, unless the request has one.")
    store: SecretStr = Field(
        default=SecretStr(""), description="A SQLAlchemy URL. If empty, SQLite in the data folder."
    )
    retention_days: float = Field(
        default=0, ge=0, description="Erase a session this long after its last write. 0 keeps all for good."
    )
    log_file: Path | None = Field(
        default=None, description="By default, `longtalk.log` in the data folder, or stderr on a cluster."
    )
    log_level: Literal["info", "warning", "error"] = Field(
        default="warning", description="At `info`, there is a line for each turn."
    )
    limits: LimitSettings = LimitSettings()
    memory: Policy = Policy()
    coordinator: CoordinatorSettings = CoordinatorSettings()
    tracker: TrackerSettings = TrackerSettings()
    decode: DecodeSettings = DecodeSettings()
    remote: RemoteSettings = RemoteSettings()
    summariser: SummariserSettings = SummariserSettings()
    indexer: IndexerSettings = IndexerSettings()

    @field_validator("data")
    @classmethod
    def _absolute(cls, data: Path) -> Path:
        return data.expanduser().absolute()

    def resolved(self, **found: Any) -> "Settings":
        """With values that start-up worked out, which do not count as chosen by the operator."""
        return Settings.model_construct(self.model_fields_set, **dict(self) | found)

    @property
    def store_url(self) -> str:
        return self.store.get_secret_value() or f"sqlite:///{self.data / 'longtalk.db'}"

    @property
    def needs_keys(self) -> bool:
        return not (self.host.is_loopback or self.allow_anonymous)

    @property
    def sizing(self) -> str:
        """What snapshots and digests depend on. When it changes, they are rebuilt."""
        return f"{self.budget} {self.remote.tokenizer if self.upstream else self.model}"


def load_settings(config: Path | None = None, **flags: object) -> Settings:
    """Reads all three sources. A flag of None was not given. Raises SetupError naming each bad setting."""
    _check_variables()
    path = config or os.environ.get("LONGTALK_CONFIG")
    from_file = _read_toml(Path(path)) if path else {}

    class Layered(Settings):
        @classmethod
        def settings_customise_sources(
            cls, settings_cls: type[BaseSettings], *_: Any, **sources: PydanticBaseSettingsSource
        ) -> tuple[PydanticBaseSettingsSource, ...]:
            return (
                sources["init_settings"],
                sources["env_settings"],
                InitSettingsSource(settings_cls, from_file),
            )

    given: dict[str, Any] = {name: value for name, value in flags.items() if value is not None}
    try:
        layered = Layered(**given)
        return Settings.model_construct(layered.model_fields_set, **dict(layered))
    except SettingsError as error:
        raise SetupError(f"A LONGTALK_* variable is not valid JSON: {error}") from None
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            name = ".".join(map(str, problem["loc"]))
            unknown = problem["type"] == "extra_forbidden"
            problems.append(
                _unknown(name, names()) if unknown else f"The setting {name} is bad: {problem['msg']}."
            )
        raise SetupError("\n".join(problems)) from None


def names(model: type[BaseModel] = Settings) -> list[str]:
    """The dotted name of every setting."""
    return [
        dotted
        for name, field in model.model_fields.items()
        for dotted in (
            [f"{name}.{inner}" for inner in names(type(field.default))]
            if isinstance(field.default, BaseModel)
            else [name]
        )
    ]


def _check_variables() -> None:
    known = [_PREFIX + name.upper().replace(".", "__") for name in [*names(), *Settings.model_fields]]
    for variable in os.environ:
        ours = variable.startswith(_PREFIX) and not variable.startswith(_TEST_PREFIX)
        if ours and variable not in known and variable not in _NOT_SETTINGS:
            raise SetupError(_unknown(variable, known))


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SetupError(f"The settings file {path} cannot be read: {error}") from None


def _unknown(name: str, known: list[str]) -> str:
    close = get_close_matches(name, known, n=1)
    return f"There is no setting {name}." + (f" Did you mean {close[0]}?" if close else "")
