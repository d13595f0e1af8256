"""A user's sessions share the KV of their common start, and nobody else does."""

from dataclasses import replace

import pytest

from longtalk_server.contracts.decode import Context, Generation, Sampling, SharedBy, Text
from longtalk_server.domain.chat import ChatMessage, with_added
from longtalk_server.runtime.handles import _session_of

ADA = SharedBy("ada", 1)
EDITION = "".join(f"On day {day} I counted {3 * day} herons.\n" for day in range(12))


def head(edition=EDITION):
    return with_added(ChatMessage("system", "Be brief."), edition)


def edition(text=EDITION, sharing=ADA, slot=0):
    return Context("acme", sharing.user, (head(text),), snapshot=slot, sharing=sharing)


def turn(session, sharing=ADA, text=EDITION):
    return Context("acme", session, (head(text), ChatMessage("user", f"Hello, {session}.")), sharing=sharing)


async def ask(decoder, context):
    outputs = [each async for each in decoder.generate(Generation("g", context, Sampling(8)))]
    return "".join(each.text for each in outputs if isinstance(each, Text)), outputs[-1].cached_tokens


@pytest.fixture
def head_tokens(smol_template):
    return len(smol_template.encode([head()], open_reply=False))


async def test_a_new_session_begins_from_its_users_kv_and_says_what_a_cold_one_says(
    open_decoder, tmp_path, head_tokens
):
    decoder = open_decoder(tmp_path)
    await decoder.warm(edition())
    warm = await ask(decoder, turn("one"))
    await decoder.drop("one")
    decoder.close()
    restored = await ask(decoder := open_decoder(tmp_path), turn("one"))
    cold, _ = await ask(open_decoder(), turn("one"))
    assert warm == restored == (cold, head_tokens)

    await decoder.drop("ada")
    grown = turn("two", text=f"{EDITION}And then an egret.")
    reply, cached = await ask(decoder, grown)
    assert (reply, cached) == ((await ask(open_decoder(), grown))[0], head_tokens - 2)


async def test_no_other_user_epoch_or_private_session_gets_past_the_system_prompt(open_decoder):
    decoder = open_decoder()
    await decoder.warm(edition())
    await ask(decoder, turn("diary", None))
    for number, sharing in enumerate([SharedBy("bo", 1), SharedBy("ada", 2), None]):
        assert (await ask(decoder, turn(str(number), sharing)))[1] < 10


async def test_a_user_keeps_one_entry_for_each_slot_and_old_ones_make_room(open_decoder):
    decoder = open_decoder(kv_device_mb=1)
    for text in EDITION, f"{EDITION}And then an egret.":
        await decoder.warm(edition(text))
    assert len(decoder.engine.pool.entries) == 1
    for slot in range(1, 6):
        await decoder.warm(edition(f"{slot}{EDITION}", slot=slot))
    assert decoder.engine.pool.entries[-1].owner.snapshot == 5


async def test_a_retired_edition_is_gone_and_a_late_warming_does_not_bring_it_back(open_decoder, tmp_path):
    decoder = open_decoder(tmp_path)
    await decoder.warm(edition())
    decoder.close()
    decoder = open_decoder(tmp_path)
    await decoder.warm(edition(slot=1))
    pool = decoder.engine.pool
    pages = list(pool.store.users)
    await decoder.retire("ada", 2)
    await decoder.warm(edition())
    assert (pool.entries, list(tmp_path.iterdir()), pool.store.read(pages).any()) == ([], [], False)
    await decoder.warm(edition(sharing=replace(ADA, epoch=2)))
    await decoder.retire("ada", 2)
    assert len(pool.entries) == 1


def test_a_users_prompts_go_to_one_replica():
    routes = map(_session_of, (edition(), turn("one"), turn("two", SharedBy("ada", 2)), turn("diary", None)))
    assert list(routes) == ["ada", "ada", "ada", "diary"]
