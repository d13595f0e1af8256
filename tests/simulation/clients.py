"""Callers that chat, edit, pin and erase through either replica, retry as the docs say, and record it all."""

import asyncio
import itertools
from dataclasses import dataclass, field

from grpc import StatusCode

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.errors import UnavailableError
from longtalk_server.gateway.rpc.status import status_of
from stack import TENANT, Caller

SESSIONS = [("ada", "monday"), ("ada", "friday"), ("bob", "main"), ("", "anybody")]
HANG_S = 30
_RETRIED = StatusCode.UNAVAILABLE, StatusCode.ABORTED, StatusCode.RESOURCE_EXHAUSTED
_SAYINGS = (
    "My locker code is {}.",
    "Always sign your replies with {}.",
    "I put the parcel {} in the hall.",
    "What about {}?",
)


@dataclass
class Write:
    """An acknowledged text, which holds a tag that no other does. Times count the history's calls."""

    place: tuple[str, str]
    tag: str
    began: int
    id: str
    reply: tuple[str, str] | None = None
    """The id and the text of the reply, for a turn."""
    erasing: bool = False
    erased: int | None = None


@dataclass
class History:
    writes: list[Write] = field(default_factory=list)
    calls: int = 0
    retries: int = 0


class Clients:
    def __init__(self, world, rng):
        self.history, self.stopping = History(), False
        self.progress = asyncio.Event()
        self._world, self._rng, self._clock = world, rng, itertools.count()

    async def run(self):
        await asyncio.gather(*map(self._talk, SESSIONS), self._erase())

    async def _talk(self, place):
        rng = self._rng
        while not self.stopping:
            began = next(self._clock)
            tag, draw = f"zq{began}x", rng.random()
            text, own = (
                rng.choice(_SAYINGS).format(tag),
                [each for each in self.history.writes if each.place == place],
            )
            if draw < 0.1:
                receipt = await self._call(
                    place, "append", messages=[pb.Message(role="user", content=text)], request_id=str(began)
                )
                write = Write(place, tag, began, receipt.message_ids[0])
            elif draw < 0.15:
                write = Write(
                    place,
                    tag,
                    began,
                    (await self._call(place, "pin", text=text, request_id=str(began))).pin_id,
                )
            else:
                replies = [each.reply[0] for each in own[-6:] if each.reply]
                edit = {"parent_id": rng.choice(replies)} if replies and draw < 0.3 else {}
                options = {"across_sessions": bool(place[0])}
                events = await self._call(
                    place, "say", text=text, request_id=str(began), options=options, **edit
                )
                reply = events[-1].finished.message_id, "".join(event.delta.text for event in events)
                write = Write(place, tag, began, events[0].started.parent_id, reply)
            self.history.writes.append(write)
            await asyncio.sleep(rng.uniform(0, 0.1))

    async def _erase(self):
        while not self.stopping:
            await asyncio.sleep(self._rng.uniform(0.1, 0.8))
            if kept := [each for each in self.history.writes if not each.erasing]:
                (write := self._rng.choice(kept[-30:])).erasing = True
                await self._call(write.place, "erase", target=pb.ERASE_TARGET_MESSAGE, message_id=write.id)
                write.erased = next(self._clock)

    async def _call(self, place, name, **fields):
        """Returns the answer. A call that hangs, or fails for good, ends the run."""
        for _ in range(300):
            try:
                answer = await self._try(place, name, fields)
            except TimeoutError:
                raise AssertionError(f"A call of {name} hung.") from None
            except Exception as error:
                if status_of(error).grpc not in _RETRIED:
                    raise
                self.history.retries += 1
                await asyncio.sleep(0.05)
            else:
                self.history.calls += 1
                self.progress.set()
                return answer
        raise AssertionError(f"A call of {name} never got through.")

    async def _try(self, place, name, fields):
        world, replica = self._world, self._rng.choice(self._world.replicas)
        caller = Caller(replica.service, TENANT, dict(zip(("user_id", "session_id"), place, strict=True)))
        call, death = (
            asyncio.ensure_future(getattr(caller, name)(**fields)),
            asyncio.ensure_future(replica.died.wait()),
        )
        try:
            await asyncio.wait([call, death], timeout=HANG_S, return_when=asyncio.FIRST_COMPLETED)
            if not call.done():
                raise UnavailableError("The replica died.") if death.done() else TimeoutError
            answer = call.result()
            if world.lost_replies:
                world.lost_replies -= 1
                raise UnavailableError("The answer was lost.")
            return answer
        finally:
            call.cancel()
            death.cancel()
