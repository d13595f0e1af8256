"""Writes the body of a request to the upstream, and mends it where the upstream refuses it."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import takewhile

from cachetools import TTLCache

from longtalk_server.contracts.decode import Context, Generation
from longtalk_server.domain.chat import ChatMessage, Json, described
from longtalk_server.llm.dialect import alternate, tool_definition
from longtalk_server.llm.upstream.refusals import RefusalError
from longtalk_server.llm.upstream.shapes import shape, without_tools_images
from longtalk_server.settings.sections import RemoteSettings

_LIMITS = ("max_tokens", "max_completion_tokens")
_UNKNOWN_FIELD = re.compile(
    r"unsupported|unknown|unrecognized|not (supported|permitted|allowed)", re.IGNORECASE
)
_NO_VISION = re.compile(
    r"^(?=.*(?:image|multi-?modal|vision))(?=.*(?:support|not an? |unknown variant|at most 0|not enabled))",
    re.IGNORECASE,
)
"""Matches a refusal of images, for which no server has an error code."""
_BLIND_S = 600
"""How long a session gets descriptions after such a refusal, which may have been about only one image."""
_LOW_PRIORITY = {"vllm": 1, "sglang": 0}
"""vLLM runs the lower number first, and takes 0 for an unmarked request. SGLang runs the higher first."""
_SGLANG_USUAL_PRIORITY = 1
"""SGLang ranks an unmarked request lowest of all, so turns must be marked to come before warming."""


@dataclass(slots=True)
class Body:
    fields: Json
    context: Context
    optional: set[str]
    """The fields that Longtalk added, and can do without."""
    dropped: set[str] = field(default_factory=set)
    is_limit_renamed: bool = False
    is_blind: bool = False

    @property
    def limit(self) -> str:
        """The field that limits the reply's length, if any."""
        return next((name for name in _LIMITS if name in self.fields), "")

    def rename_limit(self, name: str) -> None:
        if self.limit:
            self.fields[name] = self.fields.pop(self.limit)

    def describe_images(self) -> bool:
        """Puts captions in place of the images, if there are any."""
        if not any(message.images for message in self.context.messages):
            return False
        self._send(tuple(map(described, self.context.messages)))
        self.is_blind = True
        return True

    def describe_earlier_images(self) -> bool:
        """Keeps only the request's own images, so that a dead link or a limit does not fail later turns."""
        messages = self.context.messages
        results = len(list(takewhile(lambda message: message.role == "tool", reversed(messages))))
        own = max(results, 1)
        kept = (
            *map(described, messages[:-own]),
            *(replace(m, images=tuple(i for i in m.images if not i.is_quoted)) for m in messages[-own:]),
        )
        if kept == messages:
            return False
        self._send(kept)
        return True

    def _send(self, messages: tuple[ChatMessage, ...]) -> None:
        self.context = replace(self.context, messages=messages)
        self.fields["messages"] = _written(messages)

    def mend(self, refusal: RefusalError) -> bool:
        """Changes what the refusal may be about. Returns False if nothing is left to try."""
        if refusal.is_overflow:
            return False
        if named := set(filter(refusal.names, self.optional)):
            self.fields = {name: value for name, value in self.fields.items() if name not in named}
            self.optional -= named
            self.dropped |= named
            return True
        if refusal.status not in (400, 422, 500):
            return False
        if _NO_VISION.search(refusal.text) and (self.describe_earlier_images() or self.describe_images()):
            return True
        if self.limit and refusal.names(self.limit) and _UNKNOWN_FIELD.search(refusal.text):
            if self.is_limit_renamed:
                return False
            self.rename_limit(_LIMITS[self.limit == _LIMITS[0]])
            self.is_limit_renamed = True
            return True
        # Templates such as Gemma's insist that roles alternate, and a failed turn leaves two users' messages.
        alternating = _written(alternate(self.context.messages, keep_system=True))
        if _roles(alternating) == _roles(self.fields["messages"]):
            return self.describe_earlier_images()
        self.fields["messages"] = alternating
        return True


class Bodies:
    """Remembers which fields each of the upstream's models has refused or ignored."""

    def __init__(self, model: str, settings: RemoteSettings) -> None:
        self._model, self._settings = model, settings
        self._dropped: dict[str, set[str]] = {}
        self._limits: dict[str, str] = {}
        self._blind = TTLCache[tuple[str, str, str], bool](10_000, _BLIND_S)

    def write(self, generation: Generation) -> Body:
        context, given = generation.context, json.loads(generation.sampling.forwarded)
        fields: Json = {"model": self._model, "messages": list(map(shape, context.messages))}
        if context.tools:
            fields["tools"] = [tool_definition(tool) for tool in context.tools]
        if (
            context.continues
            and self._settings.kind in ("vllm", "sglang")
            and "add_generation_prompt" not in given
        ):
            fields |= {"continue_final_message": True, "add_generation_prompt": False}
        defaults = dict(self._settings.extra_body)
        if given.keys() & _LIMITS:
            defaults = {name: value for name, value in defaults.items() if name not in _LIMITS}
        fields |= defaults | given | {"stream": True} | self._salt(context)
        fields["messages"] = list(without_tools_images(fields["messages"]))

        model = str(fields["model"])
        unwanted = self._dropped.get(model, set()) | fields.keys()
        hints = {name: value for name, value in self._hints(generation).items() if name not in unwanted}
        body = Body(fields | hints, context, set(hints))
        if (model, context.tenant, context.session) in self._blind:
            body.describe_images()
        if name := self._limits.get(model, "max_tokens" if self._settings.kind == "ollama" else ""):
            body.rename_limit(name)
        return body

    def learn(self, body: Body, completion_tokens: int) -> None:
        """Remembers the changes that got this body accepted, so that later requests begin with them."""
        model = str(body.fields["model"])
        if body.is_blind:
            self._blind.setdefault((model, body.context.tenant, body.context.session), True)
        if body.dropped:
            self._dropped[model] = self._dropped.get(model, set()) | body.dropped
        if body.is_limit_renamed:
            self._limits[model] = body.limit
        elif completion_tokens > 2 * body.fields.get("max_completion_tokens", completion_tokens):
            self._limits.setdefault(model, "max_tokens")

    def _hints(self, generation: Generation) -> Json:
        kind, context = self._settings.kind, generation.context
        hints: Json = {"stream_options": {"include_usage": True}}
        if kind in _LOW_PRIORITY and generation.background:
            hints["priority"] = _LOW_PRIORITY[kind]
        elif kind == "sglang":
            hints["priority"] = _SGLANG_USUAL_PRIORITY
        if kind == "openai" and (context.user or context.recurs):
            hints["prompt_cache_key"] = _digest(context.tenant, context.user or context.session)
        return hints

    def _salt(self, context: Context) -> Json:
        secret = self._settings.cache_salt.get_secret_value()
        is_salted = secret or self._settings.kind in ("vllm", "sglang")
        return {"cache_salt": _digest(secret, *_audience(context))} if is_salted else {}


def _audience(context: Context) -> tuple[str, ...]:
    """Returns who may share the prompt's cache. Cached tokens could tell anyone else what memory added.

    A session keeps its salt from its first snapshot on, since each change of salt costs the whole cache.
    """
    if context.user:
        return context.tenant, context.user
    if context.recurs and (context.snapshot or any(message.added for message in context.messages)):
        return context.tenant, context.session
    return (context.tenant,)


def _written(messages: Iterable[ChatMessage]) -> list[Json]:
    return list(without_tools_images(map(shape, messages)))


def _roles(messages: list[Json]) -> list[str]:
    return [message["role"] for message in messages]


def _digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
