"""Callers that chat, edit, pin, erase, hide and go private through either replica, and record it all.

They retry as the docs say.
"""

import asyncio
import math
import re
from contextlib import suppress
from dataclasses import dataclass, field

from grpc import StatusCode

from longtalk.v1 import longtalk_pb2 as pb
from longtalk_server.errors import InvalidError, NotFoundError, UnavailableError
from longtalk_server.gateway.rpc.status import status_of
from stack import TENANT, Caller

SESSIONS = [("ada", "monday"), ("ada", "friday"), ("bob", "main"), ("", "anybody")]
TAG = re.compile(r"zq\d+x")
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
    text: str = ""
    reply: tuple[str, str] | None = None
    """The id and the text of the reply, for a turn."""
    erasing: bool = False
    erased: int | None = None


@dataclass
class Spell:
    """A time for which a hide or a private session held: from its answer to the call that ended it."""

    place: tuple[str, str]
    since: int
    until: float = math.inf
    ended: float = math.inf
    """When that call was answered."""
    hide_id: str = ""
    tags: frozenset[str] = frozenset()
    """What the server says that the hide covers."""
    meant: str = ""
    """The start of the sentences that it may cover. If empty, they must all start alike."""


@dataclass
class History:
    writes: list[Write] = field(default_factory=list)
    hides: list[Spell] = field(default_factory=list)
    private: list[Spell] = field(default_factory=list)
    calls: int = 0
    retries: int = 0


class Clients:
    def __init__(self, world, rng):
        self.history, self.stopping = History(), False
        self.progress = asyncio.Event()
        self._world, self._rng, self._clock = world, rng, world.model.clock

    async def run(self):
        await asyncio.gather(*map(self._talk, SESSIONS), self._erase(), self._hide(), self._go_private())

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
            write.text = text
            self.history.writes.append(write)
            await asyncio.sleep(rng.uniform(0, 0.1))

    async def _erase(self):
        while not self.stopping:
            await asyncio.sleep(self._rng.uniform(0.1, 0.8))
            if kept := [each for each in self.history.writes if not each.erasing]:
                (write := self._rng.choice(kept[-30:])).erasing = True
                await self._call(write.place, "erase", target=pb.ERASE_TARGET_MESSAGE, message_id=write.id)
                write.erased = next(self._clock)

    async def _hide(self):
        rng, history = self._rng, self.history
        while not self.stopping:
            await asyncio.sleep(rng.uniform(0.1, 0.5))
            held = [each for each in history.hides if each.until == math.inf]
            kept = [each for each in history.writes[-30:] if not each.erasing]
            if held and rng.random() < 0.3:
                (spell := rng.choice(held)).until = next(self._clock)
                await self._call(_holder(spell.place), "unhide", hide_id=spell.hide_id)
                spell.ended = next(self._clock)
            elif kept:
                write, way = (
                    rng.choice(kept),
                    rng.choice([self._restore, self._forget_item, self._ask_to_forget]),
                )
                with suppress(NotFoundError, InvalidError):  # It is no item, or was erased meanwhile.
                    await self._note(write.place, *await way(write))

    async def _restore(self, write):
        span = pb.HiddenSpan(session_id=write.place[1], event_id=write.id, end=len(write.text))
        hide = pb.Hide(
            id=f"{next(self._clock):032}", kind="forget", create_time="2025-01-01T00:00Z", spans=[span]
        )
        await self._call(_holder(write.place), "restore_hides", hides=[hide])
        return hide.id, write.text

    async def _forget_item(self, write):
        asked = {"item_id": f"{write.id}:0", "request_id": str(next(self._clock))}
        return (await self._call(write.place[:1], "forget", **asked)).hide_id, ""

    async def _ask_to_forget(self, write):
        """A turn of its own session, so that the others' histories stay as their callers know them."""
        if not write.place[0]:
            raise NotFoundError("A session without a user has no other.")
        asked = {"text": "Please forget my locker code.", "request_id": str(next(self._clock))}
        events = await self._call((write.place[0], "requests"), "say", **asked)
        for _ in range(600):
            if found := await self._hides(write.place, request_message_id=events[0].started.parent_id):
                return found[0].id, "My locker code"
            await asyncio.sleep(0.05)  # The reader was away, so the indexer resolves it.
        raise AssertionError("A request to forget was never resolved.")

    async def _hides(self, place, **wanted):
        listed = (await self._call(_holder(place), "list_hides", page_size=1000)).hides
        return [each for each in listed if all(getattr(each, name) == wanted[name] for name in wanted)]

    async def _note(self, place, hide_id, meant):
        since, (hide,) = next(self._clock), await self._hides(place, id=hide_id)
        tags = frozenset(tag for span in hide.spans for tag in TAG.findall(span.text))
        if all(each.hide_id != hide_id for each in self.history.hides):
            self.history.hides.append(Spell(place, since, hide_id=hide_id, tags=tags, meant=meant))

    async def _go_private(self):
        while not self.stopping:
            await asyncio.sleep(self._rng.uniform(0.5, 1.5))
            await self._call(SESSIONS[0], "set_private", private=True)
            self.history.private.append(spell := Spell(SESSIONS[0], next(self._clock)))
            await asyncio.sleep(self._rng.uniform(0.2, 0.8))
            spell.until = next(self._clock)
            await self._call(SESSIONS[0], "set_private", private=False)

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
        caller = Caller(replica.service, TENANT, dict(zip(("user_id", "session_id"), place, strict=False)))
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


def _holder(place):
    """Names a user alone, or the session if it has none."""
    return place[:1] if place[0] else place
