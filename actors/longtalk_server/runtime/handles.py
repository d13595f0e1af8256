"""Makes a Serve handle look like the interface of the actor behind it."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, cast

from ray.exceptions import RayError, RayTaskError
from ray.serve.exceptions import BackPressureError, RayServeException
from ray.serve.handle import DeploymentHandle

from longtalk_server.contracts.coordinator import Coordinating, Erased
from longtalk_server.contracts.decode import Context, Decoder, Generation, Text
from longtalk_server.contracts.peers import Tracking
from longtalk_server.domain.readings import InContext
from longtalk_server.errors import OverloadedError, UnavailableError
from longtalk_server.runtime.batching import Batcher, in_bursts
from longtalk_server.store.requests import Request
from longtalk_server.store.sessions import Scope

_TRACKED_TEXTS, _EMBEDDED_GISTS = 16, 64
_BATCH_CHARS = 50_000
_LEAST_READ_CHARS = 800
"""Reading a message takes at least as long as so much more text would."""


class Streaming:
    """A replica that has streams. `Remote` reaches them through this method."""

    async def bursts(self, method: str, *args: Any) -> AsyncIterator[list[Any]]:
        """Sends what is ready together, since each message through Serve costs the same however short."""
        source: AsyncGenerator[Any] = getattr(self, method)(*args)
        async with aclosing(in_bursts(source)) as bursts:
            async for burst in bursts:
                # Plain text goes bare, since a dataclass takes several times as long to pickle.
                yield [each.text if type(each) is Text and not each.is_refusal else each for each in burst]


class Remote:
    """Every attribute is a method of the deployment. Errors arrive as they were raised."""

    def __init__(
        self, handle: DeploymentHandle[Any], *, streams: Collection[str] = (), sticky: bool = False
    ) -> None:
        """If `sticky`, the calls whose first argument names one session all go to one replica.

        A prompt that uses the memory of its user goes by that user instead, and so does a call with a `user`.
        """
        self._handle = handle
        self._streams = streams
        self._sticky = sticky

    def __getattr__(self, method: str) -> Callable[..., Any]:
        is_stream = method in self._streams

        def send(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            session = (kwargs.get("user") or _session_of(args[0])) if self._sticky and args else ""
            handle = self._handle.options(
                method_name=Streaming.bursts.__name__ if is_stream else method,
                stream=is_stream,
                session_id=session,
                request_serialization="pickle",
                response_serialization="pickle",
            )
            return handle.remote(method, *args) if is_stream else handle.remote(*args, **kwargs)

        async def call(*args: Any, **kwargs: Any) -> Any:
            with self._unwrapping():
                return await send(args, kwargs)

        async def stream(*args: Any) -> AsyncIterator[Any]:
            with self._unwrapping():
                responses = send(args, {})
                try:
                    async for burst in responses:
                        for response in burst:
                            yield Text(response) if isinstance(response, str) else response
                except BaseException:
                    responses.cancel()
                    raise

        return stream if is_stream else call

    @contextmanager
    def _unwrapping(self) -> Iterator[None]:
        name = self._handle.deployment_name
        try:
            yield
        except RayTaskError as error:
            raise error.cause from None
        except asyncio.CancelledError:
            # Unless this task is being cancelled, it was Serve that cancelled the call.
            if (task := asyncio.current_task()) and not task.cancelling():
                raise UnavailableError(f"The call to the {name} was cancelled.") from None
            raise
        except BackPressureError:
            raise OverloadedError(f"The {name} has no room for more requests.") from None
        except (RayError, RayServeException) as error:
            raise UnavailableError(f"The {name} is down.") from error


class _RemoteTracker(Remote):
    """Calls for different sessions go as one."""

    def __init__(self, handle: DeploymentHandle[Any]) -> None:
        super().__init__(handle)
        least_chars = _BATCH_CHARS // _TRACKED_TEXTS
        self.track = Batcher[str, Any](self.track_all, _BATCH_CHARS, lambda text: max(len(text), least_chars))
        self.embed = Batcher(partial(self._joined, "embed"), _EMBEDDED_GISTS, len)
        self.read = Batcher(partial(self._joined, "read"), _BATCH_CHARS, _chars_to_read)

    async def _joined(self, method: str, lists: list[Sequence[Any]]) -> list[Any]:
        results = await self.__getattr__(method)([item for each in lists for item in each])
        return [results[start:end] for start, end in pairwise(accumulate(map(len, lists), initial=0))]


def _chars_to_read(messages: Sequence[InContext]) -> int:
    return sum(max(len(message.text), _LEAST_READ_CHARS) for _, message in messages)


class _RemoteDecoder(Remote):
    async def drop(self, session: str, *, scrub: bool = True, user: str = "") -> None:
        """An erasure goes to every replica, since a session that has moved left KV on its old one."""
        if not scrub:
            await self.__getattr__("drop")(session, scrub=False, user=user)
            return
        with self._unwrapping():
            await self._handle.broadcast("drop", session).results_async()

    async def retire(self, user: str, epoch: int) -> None:
        with self._unwrapping():
            await self._handle.broadcast("retire", user, epoch).results_async()


class _RemoteCoordinator(Remote):
    async def erase_user(self, notes: Scope) -> Erased:
        """The user's sessions may be in any replica's RAM."""
        erased: Erased = await self.__getattr__("erase_user")(notes)
        with suppress(UnavailableError), self._unwrapping():  # One that is down holds nothing.
            await self._handle.broadcast("unload_user", notes).results_async()
        return erased


def remote_coordinator(handle: DeploymentHandle[Any]) -> Coordinating:
    return cast(
        Coordinating, _RemoteCoordinator(handle, streams={"chat", "side_chat", "complete"}, sticky=True)
    )


def remote_tracker(handle: DeploymentHandle[Any]) -> Tracking:
    return cast(Tracking, _RemoteTracker(handle))


def remote_decoder(handle: DeploymentHandle[Any]) -> Decoder:
    return cast(Decoder, _RemoteDecoder(handle, streams={"generate"}, sticky=True))


def _session_of(subject: Request | Scope | Generation | Context | str) -> str:
    match subject:
        case Request(scope=scope) | (Scope() as scope):
            return json.dumps([scope.tenant, scope.user_id, scope.session_id])
        case Generation(context=context) | (Context() as context):
            return context.user or context.session
        case str():
            return subject
