"""Judges a recorded history against the store and the model, once the faults and the jobs are over."""

import re
from collections import Counter

from longtalk_server.domain.events import Message, Pin
from longtalk_server.store.sessions import Scope
from simulation.clients import SESSIONS
from stack import TENANT, stored_bytes

_TAG = re.compile(r"zq\d+x")


def problems(history, world):
    store, logs = world.store, {}
    for place in SESSIONS:
        session = store.sessions.require(Scope(TENANT, *place))
        logs[place] = dict(store.log.events(session.key))
        if next(store.log.messages(session.key, after=session.indexed), None):
            yield f"unindexed: {place}"
    said = [each for log in logs.values() for each in log.values() if isinstance(each, Message | Pin)]
    copies = Counter(tag for each in said for tag in _TAG.findall(each.text))
    left = {"store": stored_bytes(store).decode(errors="ignore"), "KV": " ".join(world.model.kv.values())}
    left = {where: set(_TAG.findall(text)) for where, text in left.items()}

    for write in history.writes:
        log = logs[write.place]
        if write.erased is not None:
            yield from (
                f"erased, but in the {where}: {write.tag}" for where in left if write.tag in left[where]
            )
        elif write.tag not in getattr(log.get(write.id), "text", ""):
            yield f"lost: {write.tag}"
        elif copies[write.tag] > 1:
            yield f"doubled: {write.tag}"
        if write.reply:
            asked = log[write.id].seq
            replies = [
                m
                for m in log.values()
                if isinstance(m, Message) and (m.role, m.parent) == ("assistant", asked)
            ]
            if [(m.id, m.text) for m in replies if m.status == "complete"] != [write.reply]:
                yield f"not answered exactly once: {write.tag}"

    by_tag = {write.tag: write for write in history.writes}
    for prompt in world.model.prompts:
        *others, turn = map(by_tag.get, _TAG.findall(prompt))
        for other in filter(None, others):
            if other.erased is not None and other.erased < turn.began:
                yield f"erased, but in a later prompt: {other.tag}"
            if other.place != turn.place and not other.place[0] == turn.place[0] != "":
                yield f"in another user's prompt: {other.tag}"
