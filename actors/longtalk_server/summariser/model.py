"""Asks a generative model for compaction's JSON, as structured output where the server has it."""

import asyncio
import json
from uuid import uuid4

from longtalk_server.contracts.decode import Context, Decoder, Generation, Sampling, Text
from longtalk_server.domain.chat import ChatMessage, Json
from longtalk_server.errors import InvalidError
from longtalk_server.memory.journal.writing import Answer, Writer

_STRUCTURED = {
    "response_format": {
        "type": "json_schema",
        "json_schema": {"name": "notes", "strict": True, "schema": Answer.model_json_schema()},
    }
}


class ModelWriter:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._structured = True

    def blocking(self, tenant: str, session: str) -> Writer:
        """Returns a writer for another thread, which waits while this thread's event loop runs the model."""
        loop = asyncio.get_running_loop()

        def write(prompt: tuple[ChatMessage, ...], max_tokens: int) -> str:
            context = Context(tenant, f"{session}-summary", prompt)
            return asyncio.run_coroutine_threadsafe(self.write(context, max_tokens), loop).result()

        return write

    async def write(self, context: Context, max_tokens: int) -> str:
        if self._structured:
            try:
                return await self._generate(context, max_tokens, _STRUCTURED)
            except InvalidError:
                text = await self._generate(context, max_tokens, {})
                self._structured = False  # The server took the same request without the schema.
                return text
        return await self._generate(context, max_tokens, {})

    async def _generate(self, context: Context, max_tokens: int, fields: Json) -> str:
        """The built-in model writes between live turns, and takes no notice of the fields."""
        sampling = Sampling(max_tokens, forwarded=json.dumps({"max_tokens": max_tokens, **fields}))
        try:
            outputs = self._decoder.generate(Generation(uuid4().hex, context, sampling, background=True))
            return "".join([output.text async for output in outputs if isinstance(output, Text)])
        finally:
            await self._decoder.drop(context.session, scrub=False)
