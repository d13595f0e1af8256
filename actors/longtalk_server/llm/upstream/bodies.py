"""Writes the body of a request to the upstream, with what earlier refusals have taught."""

import hashlib
import json
import re

import msgspec
from cachetools import TTLCache

from longtalk_server.contracts.decode import Context, Generation
from longtalk_server.domain.chat import Json
from longtalk_server.llm.dialect import tool_definition
from longtalk_server.llm.upstream.mending import CACHE_MARKS, LIMITS, Body, Lessons
from longtalk_server.llm.upstream.origin import Origin, origin_of
from longtalk_server.llm.upstream.protocols import PROTOCOLS, translating
from longtalk_server.llm.upstream.refusals import RefusalError
from longtalk_server.llm.upstream.shapes import shape
from longtalk_server.settings.sections import Api, RemoteSettings

_LESSONS_S = 3600
_BLIND_S = 600
"""How long a session does without images or files after a refusal, which may have been about only one."""
_NEEDS_MARKS = re.compile(r"claude|anthropic", re.IGNORECASE)
_MOST_CHARS_PER_TOKEN = 6
_LOW_PRIORITY = {"vllm": 1, "sglang": 0}
"""vLLM runs the lower number first, and takes 0 for an unmarked request. SGLang runs the higher first."""
_SGLANG_USUAL_PRIORITY = 1
"""SGLang ranks an unmarked request lowest of all, so turns must be marked to come before warming."""


class Bodies:
    """Remembers what each of the upstream's models has refused or ignored."""

    def __init__(self, model: str, settings: RemoteSettings) -> None:
        self._model, self._settings = model, settings
        self._dropped: dict[tuple[str, Api], set[str]] = {}
        self._limits: dict[str, str] = {}
        self._lessons = TTLCache[tuple[str, str], Lessons](10_000, _LESSONS_S)
        """By tenant and model, since a tenant's own parameters teach these."""
        self._blind = TTLCache[tuple[str, str, str], tuple[bool, bool]](10_000, _BLIND_S)

    def write(self, generation: Generation, api: Api | None = None) -> Body:
        context, settings = generation.context, self._settings
        given, origin = (
            msgspec.json.decode(generation.sampling.forwarded),
            origin_of(generation.sampling.origin),
        )
        model = str(given.pop("model", None) or context.model or self._model)
        messages = given.pop("messages", None) or list(map(shape, context.messages))
        lessons = self._lessons.get((context.tenant, model), Lessons())
        is_rerouted = lessons.needs_responses and bool(context.tools)
        api = api or ("responses" if is_rerouted else settings.api_for(origin.api))

        body = Body(api, {"model": model}, messages, context, origin, lessons.copy())
        with translating(api):
            body.fields |= self._parameters(body, given) | {"stream": True} | self._salt(context)
        if origin.shares_key and "prompt_cache_key" in body.fields:
            body.fields["prompt_cache_key"] = _digest(context.tenant, str(body.fields["prompt_cache_key"]))
        unwanted = self._dropped.get((model, api), set()) | body.fields.keys()
        hints = {name: value for name, value in self._hints(generation, body).items() if name not in unwanted}
        body.fields, body.optional = body.fields | hints, set(hints)
        is_one_off = generation.background and generation.sampling.max_tokens > 1  # Such as a summary.
        body.cache_ttl = None if is_one_off else self._cache_ttl(body, unwanted)

        if api != "chat":
            body.rename_limit("max_tokens" if api == "messages" else "max_output_tokens")
        elif name := self._limits.get(model, "max_tokens" if settings.kind == "ollama" else ""):
            body.rename_limit(name)
        self._fit_limit(body)
        body.apply_lessons(*self._blind.get((model, context.tenant, context.session), (False, False)))
        return body

    def must_reroute(self, body: Body, refusal: RefusalError) -> bool:
        """OpenAI's newer models take tools with reasoning only through Responses, and say so."""
        return self._settings.api == "auto" and body.api == "chat" and "/responses" in refusal.text

    def learn(self, body: Body, completion_tokens: int) -> None:
        """Remembers the changes that got this body accepted, so that later requests begin with them."""
        model, tenant = str(body.fields["model"]), body.context.tenant
        if body.is_blind or body.lacks_files:
            self._blind.setdefault((model, tenant, body.context.session), (body.is_blind, body.lacks_files))
        if body.dropped:
            self._dropped[model, body.api] = self._dropped.get((model, body.api), set()) | body.dropped
        if body.is_limit_renamed:
            self._limits[model] = body.limit
        elif completion_tokens > 2 * body.fields.get("max_completion_tokens", completion_tokens):
            self._limits.setdefault(model, "max_tokens")
        body.lessons.needs_responses |= body.api != self._settings.api_for(body.origin.api)
        if body.lessons != self._lessons.get((tenant, model), Lessons()):
            self._lessons[tenant, model] = body.lessons

    def _parameters(self, body: Body, given: Json) -> Json:
        """Returns them in the upstream's API, with the tools that Longtalk offers after the client's own."""
        protocol, context = PROTOCOLS[body.api], body.context
        known = _tool_names(given, body.origin)
        offered = [protocol.tool(tool_definition(tool)) for tool in context.tools if tool.name not in known]
        fields = given if body.origin.is_native else protocol.parameters(given, body.left_out)
        if offered:
            fields = fields | {"tools": [*fields.get("tools", ()), *offered]}
        defaults = dict(self._settings.extra_body)
        if given.keys() & LIMITS:
            defaults = {name: value for name, value in defaults.items() if name not in LIMITS}
        is_told = body.api == "chat" and self._settings.kind in ("vllm", "sglang")
        if context.continues and is_told and "add_generation_prompt" not in given:
            fields = {"continue_final_message": True, "add_generation_prompt": False} | fields
        return protocol.defaults | defaults | fields

    def _fit_limit(self, body: Body) -> None:
        """vLLM and SGLang refuse a limit that the context cannot hold, and without one write what fits."""
        length = self._settings.context_of(str(body.fields["model"]))
        if length and body.limit and body.api != "messages" and self._settings.kind in _LOW_PRIORITY:
            chars = sum(len(message.content) for message in body.context.messages)
            if body.fields[body.limit] > length - chars // _MOST_CHARS_PER_TOKEN:
                del body.fields[body.limit]

    def _cache_ttl(self, body: Body, unwanted: set[str]) -> str | None:
        """Returns the life of the cache marks to add: empty for the usual one, or None for no marks."""
        settings, model = self._settings, str(body.fields["model"])
        is_needed = body.api == "messages" or bool(
            _NEEDS_MARKS.search(model) and settings.kind in ("auto", "other")
        )
        is_wanted = is_needed if settings.cache_marks is None else settings.cache_marks
        if not is_wanted or body.api == "responses" or CACHE_MARKS in unwanted:
            return None
        return body.origin.cache_ttl or ("1h" if (settings.cache_ttl_s or 0) >= 3600 else "")

    def _hints(self, generation: Generation, body: Body) -> Json:
        kind, context = self._settings.kind, generation.context
        hints = dict(PROTOCOLS[body.api].hints)
        if kind in _LOW_PRIORITY and generation.background:
            hints["priority"] = _LOW_PRIORITY[kind]
        elif kind == "sglang":
            hints["priority"] = _SGLANG_USUAL_PRIORITY
        if kind == "openai" and (context.user or context.recurs):
            hints["prompt_cache_key"] = _digest(context.tenant, context.user or context.session)
        elif kind == "openai" and body.origin.shares_key:
            hints["prompt_cache_key"] = _digest(context.tenant)
        return hints

    def _salt(self, context: Context) -> Json:
        secret = self._settings.cache_salt.get_secret_value()
        is_salted = secret or self._settings.kind in ("vllm", "sglang")
        return {"cache_salt": _digest(secret, *_audience(context))} if is_salted else {}


def _tool_names(given: Json, origin: Origin) -> set[object]:
    if origin.is_native:
        return set(origin.callees)
    return {(tool.get("function") or tool.get("custom") or {}).get("name") for tool in given.get("tools", ())}


def _audience(context: Context) -> tuple[str, ...]:
    """Returns who may share the prompt's cache. Cached tokens could tell anyone else what memory added.

    A session keeps its salt from its first snapshot on, since each change of salt costs the whole cache.
    """
    if context.user:
        return context.tenant, context.user
    if context.recurs and (context.snapshot or any(message.added for message in context.messages)):
        return context.tenant, context.session
    return (context.tenant,)


def _digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
