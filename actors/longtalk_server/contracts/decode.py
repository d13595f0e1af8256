"""What a coordinator asks of decode, whether the model runs here or behind a URL."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Literal, Protocol

from longtalk_server.domain.chat import ChatMessage, Instructions, Json, Nudge, Tool, ToolCall
from longtalk_server.settings.sections import Upstream

FinishReason = Literal["stop", "length", "tool_calls", "cancelled", "content_filter", "aborted"]
CacheMiss = Literal["", "cold", "evicted", "diverged"]
"""Why more than the prompt's new end was prefilled; empty if it was not."""
TOOL_LEFT_OUT, CONTENT_LEFT_OUT, FIELD_LEFT_OUT = "tool_left_out", "content_left_out", "field_left_out"
"""What `degraded` names if a request held a tool, a part or a parameter that the model's API lacks."""
LANGUAGE = "language"
"""What it names if the built-in model cannot write the script of the user's message."""
SHORT_FORECAST_TOKENS = 16
"""A reply with fewer tokens left is about to free the model, so background work waits for its end."""


@dataclass(frozen=True, slots=True)
class Sampling:
    max_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int | None = None
    stop: tuple[str, ...] = ()
    forwarded: str = "{}"
    """What an upstream is sent instead: only the values that the caller or the operator set, as JSON."""
    thinks: bool = False
    """Whether the built-in engine lets a model reason, if its template offers the choice."""
    one_call: bool = False
    """Whether the built-in engine keeps only a reply's first tool call."""
    grammar: str = ""
    """What the built-in engine's reply must fit, in llguidance's form of Lark."""
    origin: str = ""
    """For an upstream, what the request keeps of the API in which it came: an `Origin`, as JSON."""


@dataclass(frozen=True, slots=True)
class SharedBy:
    """Prompts that have this in common go to one replica, and share the KV of their common start."""

    user: str
    """A server-made key that no other user or session of any tenant has."""
    epoch: int
    """The user's epoch when the prompt's text was read."""


@dataclass(frozen=True, slots=True)
class Context:
    """A prompt, and whose KV it may reuse."""

    tenant: str
    session: str
    """A server-made key that no other session of any tenant has."""
    messages: tuple[ChatMessage, ...]
    tools: tuple[Tool, ...] = ()
    snapshot: int = 0
    """Warming a newer snapshot leaves the KV of the one in use alone."""
    continues: bool = False
    """The last message is the start of the reply."""
    recurs: bool = True
    """False if no later request will have this `session`."""
    sharing: SharedBy | None = None
    """Set if the prompt uses the memory of its user."""
    model: str = ""
    """Which of an upstream's models it is for, unless that is the default."""
    upstream: Upstream | None = None
    """None stands for the built-in engine."""

    @property
    def user(self) -> str:
        return self.sharing.user if self.sharing else ""

    @property
    def is_edition(self) -> bool:
        """Whether it is the head of the user's next session, which is kept under the user's own key."""
        return self.sharing is not None and self.session == self.user


def context_of(
    upstream: Upstream | None,
    tenant: str,
    session: str,
    instructions: Instructions,
    messages: tuple[ChatMessage, ...],
    snapshot: int = 0,
    sharing: SharedBy | None = None,
) -> Context:
    if continues := bool(instructions.prefill):
        messages = (*messages, ChatMessage("assistant", instructions.prefill))
    tools, model = instructions.tools, instructions.model
    return Context(tenant, session, messages, tools, snapshot, continues, True, sharing, model, upstream)


@dataclass(frozen=True, slots=True)
class Generation:
    id: str
    context: Context
    sampling: Sampling
    background: bool = False
    """Nobody waits for it, so it runs in the gaps between live work."""
    nudges: tuple[Nudge, ...] = ()
    """Only the built-in engine heeds them."""


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    is_refusal: bool = field(default=False, repr=False)


@dataclass(frozen=True, slots=True)
class Reasoning:
    text: str
    fields: tuple[str, ...] = ("reasoning_content",)
    """What the upstream calls it."""


@dataclass(frozen=True, slots=True)
class CallPiece:
    """More of a tool call, as an upstream writes it. The `ToolCall` follows once the call is whole."""

    index: int
    """Counts the reply's calls from 0."""
    piece: ToolCall
    """The call's id and name so far, and only what is new of the rest."""


@dataclass(frozen=True, slots=True)
class Unread:
    """Fields of an upstream's chunk that Longtalk only passes on, by where they stood."""

    reply: Json
    choice: Json
    message: Json
    block: Json = field(default_factory=dict)
    """A block or an item that is no call, if the upstream speaks the client's own API and that has them."""
    is_whole: bool = False
    """The block is finished. Otherwise it begins, and pieces of its text follow."""


@dataclass(frozen=True, slots=True)
class Gap:
    """The prompt is prefilled and the reply is under way, so there is room for background work."""

    tokens_left: int
    """A forecast."""


@dataclass(frozen=True, slots=True)
class Done:
    reason: FinishReason
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    cache_miss: CacheMiss = ""
    queue_ms: float = 0.0
    prefill_ms: float = 0.0
    decode_ms: float = 0.0
    stop: str = ""
    """The stop string that ended the reply, if that is known."""
    is_blind: bool = False
    """The upstream refuses images, so it was given their descriptions."""
    written_tokens: int = 0
    """The part of the prompt that an upstream wrote to its cache, if it bills that."""
    left_out: tuple[str, ...] = ()
    """What is `degraded` because the model does not take a part of the request."""
    has_uncounted: bool = False
    """`prompt_tokens` includes what the context lacks, such as a file or the work of a hosted tool."""


Piece = Text | Reasoning | CallPiece | ToolCall | Unread
Output = Piece | Gap | Done


def run_together(piece: object, following: object) -> Text | Reasoning | None:
    """Returns two pieces of the same kind of text as one, for a reader that has fallen behind."""
    if isinstance(piece, Text) and isinstance(following, Text) and piece.is_refusal == following.is_refusal:
        return Text(piece.text + following.text, piece.is_refusal)
    if isinstance(piece, Reasoning) and isinstance(following, Reasoning) and piece.fields == following.fields:
        return Reasoning(piece.text + following.text, piece.fields)
    return None


class Decoder(Protocol):
    """Where a call takes a `user`, that is the context's, and serves only to find the replica."""

    def generate(self, generation: Generation) -> AsyncIterator[Output]:
        """Streams the reply and ends with `Done`. Closing the stream stops the decoding."""

    async def cancel(self, session: str, generation_id: str, *, user: str = "") -> None:
        """Ends that generation with the reason "cancelled". An unknown id is ignored."""

    async def warm(self, context: Context, *, urgent: bool = False) -> None:
        """Returns once the context's KV is ready. Unless urgent, the work gives way to live turns."""

    async def drop(self, session: str, *, scrub: bool = True, user: str = "") -> None:
        """Forgets the session's KV. With `scrub`, no cache or file holds any of its text on return."""

    async def retire(self, user: str, epoch: int) -> None:
        """Drops and scrubs the user's editions, once for each epoch. None from before it is warmed again."""
