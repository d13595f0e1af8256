"""Decode by a model server. Its own prefix cache does the reuse."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable, Iterable
from dataclasses import replace

import aiohttp

from longtalk_server.contracts.decode import Context, Done, Gap, Generation, Output, Sampling
from longtalk_server.domain.chat import ChatMessage
from longtalk_server.errors import OverloadedError, UnavailableError, UpstreamError
from longtalk_server.llm.outbox import Outbox
from longtalk_server.llm.upstream.bodies import Bodies
from longtalk_server.llm.upstream.chunks import StreamedReply
from longtalk_server.llm.upstream.connection import UpstreamConnections, event_data
from longtalk_server.llm.upstream.mending import Body
from longtalk_server.llm.upstream.protocols import ChunkReader
from longtalk_server.llm.upstream.refusals import RefusalError
from longtalk_server.settings.sections import RemoteSettings

_RETRY_PAUSES_S = (0.3, 1.0)
_LONGEST_PAUSE_S = 5.0
"""If the upstream asks for a longer pause, the caller is told so at once."""
_CLOSING_S = 0.2
"""How long a finished stream gets to close. A connection is reused only if it is read to its end."""
_SLACK = 1.02
"""The timeout is set so much too long, so that few chunks have to set it again."""


class UpstreamDecoder:
    def __init__(self, url: str, model: str, settings: RemoteSettings) -> None:
        self._settings = settings
        self._bodies = Bodies(model, settings)
        self._connections = UpstreamConnections(url, settings)
        self._running: dict[tuple[str, str], asyncio.Task[None]] = {}

    async def generate(self, generation: Generation) -> AsyncGenerator[Output, None]:
        """Streams the reply. A task reads it, so that `cancel` works even while the upstream is silent."""
        reply, outbox, has_begun = StreamedReply(), Outbox(), False

        def emit(output: Output) -> None:
            nonlocal has_begun
            outbox.put(output)
            if not has_begun:
                has_begun = True
                outbox.put(Gap(generation.sampling.max_tokens))

        async def read() -> None:
            body = await self._ask(generation, reply, emit, _RETRY_PAUSES_S)
            for output in reply.ending():
                outbox.put(body.told(output) if isinstance(output, Done) else output)

        def end(task: asyncio.Task[None]) -> None:
            if task.cancelled():
                outbox.put(reply.done("cancelled"))
            elif isinstance(error := task.exception(), Exception):
                outbox.put(error)

        name = generation.context.session, generation.id
        self._running[name] = reading = asyncio.create_task(read())
        reading.add_done_callback(end)
        try:
            while not isinstance(output := await outbox.get(len(self._running)), Done):
                yield output
            yield output
        finally:
            reading.cancel()
            self._running.pop(name, None)

    async def cancel(self, session: str, generation_id: str, *, user: str = "") -> None:
        if reading := self._running.get((session, generation_id)):
            reading.cancel()

    async def warm(self, context: Context, *, urgent: bool = False) -> None:
        if not self._settings.warm:
            return
        if not context.messages or context.messages[-1].role != "user":  # Servers insist on one to answer.
            context = replace(context, messages=(*context.messages, ChatMessage("user", ".")))
        generation = Generation("", context, Sampling(1, forwarded='{"max_tokens": 1}'), not urgent)
        await self._ask(generation, StreamedReply(), lambda _: None, ())

    async def drop(self, session: str, *, scrub: bool = True, user: str = "") -> None:
        """The upstream's cache is out of reach. Only the session's generations can be ended."""
        for name, reading in self._running.items():
            if name[0] == session:
                reading.cancel()

    async def retire(self, user: str, epoch: int) -> None:
        """The upstream's cache is out of reach."""

    async def close(self) -> None:
        await self._connections.close()

    async def _ask(
        self,
        generation: Generation,
        reply: StreamedReply,
        emit: Callable[[Output], None],
        pauses_s: Iterable[float],
    ) -> Body:
        """Until the reply has begun, mends a refused request, and retries one that may yet succeed."""
        body, pauses_s = self._bodies.write(generation), iter(pauses_s)
        while True:
            try:
                await self._read(body, reply, emit)
                self._bodies.learn(body, reply.usage.completion_tokens)
                return body
            except RefusalError as refusal:
                if not reply.has_begun and self._bodies.must_reroute(body, refusal):
                    body = self._bodies.write(generation, "responses")
                    continue
                if not reply.has_begun and body.mend(refusal):
                    continue
                error = refusal.as_error()
            except UnavailableError as failure:
                error = failure
            pause_s = next(pauses_s, None) if isinstance(error, UnavailableError | OverloadedError) else None
            if reply.has_begun or pause_s is None or (error.retry_after_s or 0) > _LONGEST_PAUSE_S:
                raise error
            await asyncio.sleep(max(pause_s, error.retry_after_s or 0))

    async def _read(self, body: Body, reply: StreamedReply, emit: Callable[[Output], None]) -> None:
        """Sends one request and emits its outputs. Chunks reset the timeout, but keep-alives do not."""
        timeout_s, now = self._settings.timeout_s, asyncio.get_running_loop().time
        chunks_of, is_over = body.protocol.reader(body.origin.is_native), False
        try:
            async with (
                asyncio.timeout(timeout_s) as silence,
                self._connections.post(body.protocol.route, body.encoded(), body.origin.headers) as response,
            ):
                if response.status >= 300:
                    text = (await response.read()).decode(errors="replace")
                    raise RefusalError(response.status, text, response.headers)
                if not response.headers.get("content-type", "").startswith("text/event-stream"):
                    raise UpstreamError("The upstream's answer is not an event stream. Check its URL.")
                async for data in event_data(response.content):
                    if is_over:
                        continue
                    for output in () if data == "[DONE]" else _outputs(data, chunks_of, reply):
                        emit(output)
                    is_over = data == "[DONE]" or (body.api != "chat" and reply.finish_reason is not None)
                    if is_over:
                        silence.reschedule(now() + _CLOSING_S)
                    elif now() + timeout_s > (silence.when() or 0):
                        silence.reschedule(now() + timeout_s * _SLACK)
        except aiohttp.ClientError as error:
            if not is_over:
                cause = type(error).__name__
                raise UnavailableError(f"The connection to the upstream failed: {cause}.") from None
        except TimeoutError:  # Not retried: the caller has waited long enough.
            if not is_over:
                raise UpstreamError(f"The upstream was silent for {timeout_s:g} seconds.") from None
        if reply.finish_reason is None:
            raise UnavailableError("The upstream's stream stopped before the reply was finished.")


def _outputs(data: str, chunks_of: ChunkReader, reply: StreamedReply) -> list[Output]:
    try:
        return [output for chunk in chunks_of(json.loads(data)) for output in reply.take(chunk)]
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        raise UpstreamError("The upstream sent something that is not a chunk of a reply.") from None
