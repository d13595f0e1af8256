import contextlib
import time

import pytest

from longtalk_server.errors import NotFoundError
from longtalk_server.gateway import retention
from stack import KEY, chatter, stored_bytes

DAY_S = 86_400


async def test_old_records_of_prompts_expire_and_the_rest_stay_exact(make_stack, store_url, monkeypatch):
    stack, now, days, prompts = make_stack(url=store_url, budget=256), time.time, 0, {}
    monkeypatch.setattr(time, "time", lambda: now() + days * DAY_S)
    idle, busy = stack.session("idle"), stack.session("busy")
    await idle.say(KEY, options={"system": "Speak like a lighthouse keeper."})
    for number, message in enumerate(list(chatter(20))[::2]):
        days = 4 * number
        reply = (await busy.say(message.content))[-1].finished.message_id
        prompts[reply] = (await busy.explain()).prompt
        await stack.settle()
    await retention.expire(stack.service)

    kept = {}
    for reply in prompts:
        with contextlib.suppress(NotFoundError):
            kept[reply] = (await busy.explain(reply_id=reply)).prompt
    assert 8 <= len(kept) < 15
    assert kept == dict(list(prompts.items())[-len(kept) :])
    with pytest.raises(NotFoundError, match="expired"):
        await idle.explain()
    assert b"lighthouse" not in stored_bytes(stack.store)
    assert KEY in await stack.session("idle", via=stack.replica()).prompt("Where is the key?")
