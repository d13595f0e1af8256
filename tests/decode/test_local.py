"""The decoder as a coordinator uses it."""

import asyncio
import threading
from collections import Counter
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file

from longtalk_server.contracts.decode import Context, Done, Gap, Generation, Sampling, Text
from longtalk_server.decode.kv.disk import Disk
from longtalk_server.decode.kv.pool import CacheTier
from longtalk_server.domain.chat import ChatMessage, with_added
from longtalk_server.errors import InvalidError, OverloadedError, TooLargeError, UnavailableError

SYSTEM = ChatMessage("system", "Answer in a few words.")
ENDLESS = Sampling(2000)


def chat(session, *texts, tenant="acme", snapshot=0):
    turns = [ChatMessage(["user", "assistant"][n % 2], text) for n, text in enumerate(texts)]
    return Context(tenant, session, (SYSTEM, *turns), snapshot=snapshot)


async def read(outputs):
    outputs = [output async for output in outputs]
    return "".join(output.text for output in outputs if isinstance(output, Text)), outputs[-1]


async def ask(decoder, context, max_tokens=6, background=False, **sampling):
    return await read(
        decoder.generate(Generation("g", context, Sampling(max_tokens, **sampling), background))
    )


async def begin(decoder, context, name="g", background=False):
    """A reply that is under way, and will be for a long time."""
    outputs = decoder.generate(Generation(name, context, ENDLESS, background))
    await anext(outputs)
    return outputs


def assert_idle(decoder):
    pool = decoder.engine.pool
    assert not decoder.engine.jobs
    assert not any(entry.busy for entry in pool.entries)
    assert all(pool.used_pages(tier) <= pool.budget_pages[tier] for tier in CacheTier)
    assert pool.store.users == Counter(page for entry in pool.entries for page in entry.pages)


async def test_a_real_model_answers_and_its_next_turn_is_cached(open_decoder, real_model, smol_template):
    decoder = open_decoder(model=real_model)
    question = "What is the capital of France?"
    text, done = await ask(decoder, chat("s", question), 20)
    assert "Paris" in text
    assert (done.reason, done.cached_tokens, done.cache_miss) == ("stop", 0, "cold")

    history = chat("s", question, text)
    await decoder.warm(history)
    text, done = await ask(decoder, chat("s", question, text, "And of Italy?"), 20, stop=("of Italy",))
    assert (text, done.reason, done.cache_miss) == ("The capital ", "stop", "")
    assert done.cached_tokens == len(smol_template.encode(history.messages, open_reply=False))


async def test_eight_real_sessions_share_room_for_two(open_decoder, real_model):
    words = ["apple", "river", "stone", "cloud", "tiger", "piano", "lemon", "chair"]
    contexts = [chat(word, f"Say {word}.") for word in words]
    roomy, tight = open_decoder(model=real_model), open_decoder(model=real_model, kv_device_mb=3)
    alone = [(await ask(roomy, context, 3))[0] for context in contexts]
    together = await asyncio.gather(*(ask(tight, context, 3) for context in contexts))
    assert [text for text, _ in together] == alone
    assert len(set(alone)) > 4
    assert len(tight.engine.pool.entries) <= 3
    assert_idle(tight)


@pytest.mark.parametrize("tiers", [{"kv_disk_mb": 0}, {"kv_host_mb": 1, "kv_disk_mb": 0}, {}], ids=str)
async def test_interleaved_turns_equal_cold_ones_in_every_tier(open_decoder, tmp_path, tiers):
    tight, roomy = open_decoder(tmp_path, kv_device_mb=1, **tiers), open_decoder()
    sampling = {"temperature": 0.8, "top_p": 0.9, "seed": 7}

    async def converse(session):
        texts, misses = [], set()
        for turn in range(3):
            texts.append(f"Marker {session}, turn {turn}.")
            text, done = await ask(tight, chat(session, *texts), **sampling)
            fresh = f"{session}-{turn}"
            assert text == (await ask(roomy, chat(fresh, *texts, tenant=fresh), **sampling))[0]
            texts.append(text)
            misses.add(done.cache_miss)
        return misses

    misses = set().union(*await asyncio.gather(*(converse(f"s{n}") for n in range(8))))
    if "kv_host_mb" not in tiers:
        assert ("evicted" in misses) == bool(tiers)
    assert_idle(tight)


async def test_a_paused_session_resumes_from_disk_or_else_cold(open_decoder, tmp_path):
    context = chat("s", *(f"Turn {n}." for n in range(21)))
    decoder = open_decoder(tmp_path, kv_device_mb=1)
    expected, _ = await ask(decoder, context)
    decoder.close()

    decoder = open_decoder(tmp_path, kv_device_mb=1)
    text, done = await ask(decoder, context)
    assert (text, done.cached_tokens, done.cache_miss) == (expected, done.prompt_tokens - 1, "")
    decoder.close()

    decoder = open_decoder(tmp_path, kv_device_mb=1)
    [file] = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    text, done = await ask(decoder, context)
    assert (text, done.cached_tokens, done.cache_miss) == (expected, 0, "evicted")


async def test_saved_kv_of_another_model_is_deleted(open_decoder, real_model, tmp_path):
    decoder = open_decoder(tmp_path)
    await ask(decoder, chat("s", "Hello."))
    decoder.close()
    assert list(tmp_path.iterdir())
    open_decoder(tmp_path, model=real_model).close()
    assert not list(tmp_path.iterdir())


async def test_a_cancel_stops_decoding_and_frees_the_session(open_decoder):
    decoder = open_decoder(max_batch=1)
    outputs = await begin(decoder, chat("s", "Go on."))
    await decoder.cancel("another", "g")
    while not isinstance(output := await anext(outputs), Gap):
        assert isinstance(output, Text)
    await decoder.cancel("s", "g")
    _, following = await ask(decoder, chat("s", "Go on."))
    _, done = await read(outputs)
    assert done.reason == "cancelled"
    assert done.completion_tokens < ENDLESS.max_tokens
    assert following.cached_tokens == following.prompt_tokens - 1
    assert_idle(decoder)


async def test_closing_a_stream_stops_it_and_a_full_queue_refuses(open_decoder):
    decoder = open_decoder(max_batch=1, max_queue=0)
    outputs = await begin(decoder, chat("a", "Go on."))
    with pytest.raises(OverloadedError):
        await ask(decoder, chat("b", "Me too."))
    await outputs.aclose()
    await ask(decoder, chat("b", "Me too."))
    assert max(len(entry.tokens) for entry in decoder.engine.pool.entries) < ENDLESS.max_tokens
    assert_idle(decoder)


async def test_a_reader_that_never_reads_holds_nobody_up(open_decoder):
    decoder = open_decoder(max_batch=1)
    slow = decoder.generate(Generation("g", chat("a", "Go on."), Sampling(20)))
    await anext(slow)
    assert (await ask(decoder, chat("b", "Hello.")))[1].completion_tokens == 6
    assert (await read(slow))[1].completion_tokens == 20


async def test_two_tabs_of_one_session_overlap(open_decoder):
    decoder = open_decoder()
    expected, _ = await ask(open_decoder(), chat("s", "Hello.", "Hi.", "Second tab."))
    first = await begin(decoder, chat("s", "Hello.", "Hi.", "First tab."), "first")
    text, done = await ask(decoder, chat("s", "Hello.", "Hi.", "Second tab."))
    assert text == expected
    assert done.cached_tokens > done.prompt_tokens / 2
    await first.aclose()


async def test_warming_the_next_snapshot_mid_reply_changes_nothing_in_use(open_decoder):
    decoder = open_decoder()
    old, new = chat("s", "A long past."), chat("s", "A summary. " * 30, "Noted.", snapshot=1)
    expected, _ = await ask(open_decoder(), old, 40)
    (text, _), _ = await asyncio.gather(ask(decoder, old, 40), decoder.warm(new))
    assert text == expected
    await ask(decoder, chat("s", "Summarise."), background=True)
    assert (await ask(decoder, old))[1].cache_miss == ""

    _, done = await ask(decoder, replace(new, messages=(*new.messages, ChatMessage("user", "Next."))))
    assert done.prompt_tokens - done.cached_tokens < 15
    assert [entry.owner.snapshot for entry in decoder.engine.pool.entries] == [1]


async def test_warming_that_cannot_fit_leaves_the_kv_in_use(open_decoder):
    decoder = open_decoder(kv_device_mb=1)
    old = chat("s", "word " * 300)
    await ask(decoder, old)
    warming = decoder.warm(chat("s", "other " * 300, snapshot=1), urgent=True)
    _, (_, done) = await asyncio.gather(warming, ask(decoder, old))
    assert (done.cache_miss, done.completion_tokens) == ("", 6)


async def test_warming_that_comes_late_holds_up_nobody_and_cuts_nothing_off(open_decoder):
    decoder = open_decoder()
    context = chat("s", "Hello.", "Hi.", "Go on.")
    outputs = await begin(decoder, context)
    warming = asyncio.create_task(decoder.warm(chat("s", "Hello.", "Hi."), urgent=True))
    await asyncio.sleep(0)
    await ask(decoder, chat("other", "Hello."))
    assert not warming.done()
    await outputs.aclose()
    await warming
    _, done = await ask(decoder, context)
    assert done.cached_tokens == done.prompt_tokens - 1


async def test_a_user_takes_the_place_of_background_work_which_then_resumes(open_decoder):
    decoder = open_decoder(max_batch=1)
    expected, _ = await ask(open_decoder(), chat("job", "Summarise."), 150)
    summary = decoder.generate(Generation("g", chat("job", "Summarise."), Sampling(150), background=True))
    opening = await anext(summary)
    await ask(decoder, chat("s", "Hello."))
    assert opening.text + (await read(summary))[0] == expected


async def test_a_system_prompt_is_shared_whole_and_within_a_tenant(open_decoder, smol_template):
    decoder = open_decoder()
    await decoder.warm(chat("first"))
    await ask(decoder, chat("first", "My locker code is 4711."))
    _, colleague = await ask(decoder, chat("second", "My locker code is 4711."))
    _, stranger = await ask(decoder, chat("third", "Hello.", tenant="other"))
    similar = (replace(SYSTEM, content="Answer in a few lines."), ChatMessage("user", "Hello."))
    _, guesser = await ask(decoder, Context("acme", "fourth", similar))
    assert colleague.cached_tokens == len(smol_template.encode([SYSTEM], open_reply=False))
    assert stranger.cached_tokens == guesser.cached_tokens == 0


async def test_sessions_share_the_system_prompt_and_never_the_notes_after_it(open_decoder, smol_template):
    def noted(session, notes, system=SYSTEM.content):
        messages = (with_added(ChatMessage("system", system), notes), ChatMessage("user", "Hello."))
        return Context("acme", session, messages)

    decoder = open_decoder()
    await ask(decoder, noted("first", "The locker code is 4711."))
    reply, same = await ask(decoder, noted("second", "The locker code is 4711."))
    _, other = await ask(decoder, noted("third", "Nothing yet."))
    _, guesser = await ask(decoder, noted("fourth", "", f"{SYSTEM.content}\n\nThe locker code is 4"))
    whole = len(smol_template.encode([SYSTEM], open_reply=False))
    assert whole - 3 <= same.cached_tokens == other.cached_tokens < whole
    assert guesser.cached_tokens == 0
    assert reply == (await ask(open_decoder(), noted("second", "The locker code is 4711.")))[0]


async def test_drop_ends_the_reply_and_leaves_no_kv_anywhere(open_decoder, tmp_path):
    decoder = open_decoder(tmp_path)
    await ask(decoder, chat("s", "The codename is marzipan.", snapshot=1))
    decoder.close()
    decoder = open_decoder(tmp_path)
    outputs = await begin(decoder, chat("s", "The codename is marzipan."))
    assert list(tmp_path.iterdir())
    await decoder.drop("s")
    assert (await read(outputs))[1].reason == "cancelled"
    assert not decoder.engine.pool.entries
    assert not list(tmp_path.iterdir())


async def test_bad_requests_are_refused_and_a_reply_ends_where_room_does(open_decoder):
    decoder = open_decoder(kv_device_mb=1)
    with pytest.raises(TooLargeError, match="kv_device_mb"):
        await ask(decoder, chat("s", "word " * 600))
    with pytest.raises(TooLargeError, match="the model has room for 4,096"):
        await ask(open_decoder(), chat("s", "word " * 5000))
    with pytest.raises(InvalidError):
        await ask(decoder, Context("acme", "s", ()))
    with pytest.raises(InvalidError):
        await ask(decoder, chat("s", "Hello."), temperature=float("nan"))
    _, done = await ask(decoder, chat("s", "word " * 480), 2000)
    assert (done.reason, done.prompt_tokens + done.completion_tokens) == ("length", 512)


async def test_the_engine_outlives_a_failed_step_but_not_close(open_decoder, quick_model, monkeypatch):
    decoder = open_decoder()
    with monkeypatch.context() as patch:
        patch.setattr(quick_model, "forward", lambda *_: 1 / 0)
        with pytest.raises(UnavailableError, match="ZeroDivisionError"):
            await ask(decoder, chat("s", "Hello."))
    assert isinstance((await ask(decoder, chat("s", "Hello.")))[1], Done)
    outputs = await begin(decoder, chat("s", "Go on."))
    decoder.close()
    with pytest.raises(UnavailableError):
        await read(outputs)
    with pytest.raises(UnavailableError):
        await decoder.drop("s")


async def test_saved_kv_of_the_first_release_is_a_miss(open_decoder, quick_model, tmp_path):
    labels = {
        "format": "longtalk-kv-1",
        "model": quick_model.identity,
        "tenant": "acme",
        "session": "s",
        "snapshot": "0",
    }
    save_file({"0": torch.ones(1, 2, 3, 64), "tokens": torch.tensor([1, 2, 3])}, tmp_path / "old.kv", labels)
    _, done = await ask(open_decoder(tmp_path), chat("s", "Hello."))
    assert (done.cached_tokens, done.cache_miss, list(tmp_path.iterdir())) == (0, "cold", [])


async def test_replies_take_pages_as_they_grow_and_wait_when_none_are_left(open_decoder):
    contexts = [chat(name, f"Tell me of {name}.") for name in "abcdef"]
    roomy, tight = open_decoder(), open_decoder(kv_device_mb=1, kv_disk_mb=0)
    expected = await asyncio.gather(*(ask(roomy, context, 120) for context in contexts))
    found = await asyncio.gather(*(ask(tight, context, 120) for context in contexts))
    assert [(text, done.completion_tokens) for text, done in found] == [(text, 120) for text, _ in expected]
    assert_idle(tight)
    # Each may run to 2,000 tokens, and all of them start within a budget of 512.
    for outputs in [await begin(tight, context) for context in contexts[:2]]:
        await outputs.aclose()


async def test_sessions_hold_one_copy_of_their_system_prompt(open_decoder):
    decoder, system = open_decoder(), ChatMessage("system", "Mind the rules. " * 80)
    for session in "abcd":
        await ask(decoder, Context("acme", session, (system, ChatMessage("user", session))))
    first, *others = decoder.engine.pool.entries
    assert all(entry.pages[:10] == first.pages[:10] for entry in others)
    assert decoder.engine.pool.used_pages(CacheTier.DEVICE) <= len(first.pages) + 2 * len(others)
    await decoder.drop("a")
    assert (await ask(decoder, Context("acme", "b", (system, ChatMessage("user", "b")))))[1].cache_miss == ""


@pytest.mark.parametrize("slow", ["disk", "tokenizer"])
async def test_a_stream_waits_for_neither_disk_nor_tokenizer(open_decoder, tmp_path, monkeypatch, slow):
    decoder, paused = open_decoder(tmp_path), chat("paused", "Hello.", tenant="other")
    expected, _ = await ask(decoder, paused)
    decoder.close()
    decoder, entered, gate = open_decoder(tmp_path), threading.Event(), threading.Event()
    outputs = await begin(decoder, chat("live", "Go on."))
    owner, name = (Disk, "read") if slow == "disk" else (decoder.engine, "prepare")

    def held(*arguments, work=getattr(owner, name)):  # noqa: B008
        entered.set()
        gate.wait(60)
        return work(*arguments)

    monkeypatch.setattr(owner, name, held)
    resuming = asyncio.create_task(ask(decoder, paused))
    await asyncio.to_thread(entered.wait)
    for _ in range(20):
        await anext(outputs)
    assert not resuming.done()
    gate.set()
    text, done = await resuming
    assert (text, done.cached_tokens) == (expected, done.prompt_tokens - 1)
    await outputs.aclose()


@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.7, "top_p": 0.9, "seed": 3}])
async def test_drafts_save_steps_and_change_no_reply(open_decoder, fused_model, monkeypatch, sampling):
    context = chat("s", "Repeat this: The spare key hangs behind the old walnut cabinet in the hall.")
    steps, forward, replies = [], fused_model.forward, []
    monkeypatch.setattr(fused_model, "forward", lambda *arguments: steps.append(1) or forward(*arguments))
    for draft_tokens in 0, 3:
        steps.clear()
        decoder = open_decoder(model=fused_model, draft_tokens=draft_tokens)
        text, done = await ask(decoder, context, 24, **sampling)
        replies.append((text, done.reason, decoder.engine.pool.entries[0].tokens, len(steps)))
        assert_idle(decoder)
    assert replies[0][:3] == replies[1][:3]
    assert replies[1][3] < replies[0][3] or sampling


async def test_the_start_of_a_reply_is_continued(open_decoder, fused_model):
    context = replace(chat("s", "What is the capital of France?", "The capital of France is"), continues=True)
    assert (await ask(open_decoder(model=fused_model), context))[0].startswith(" Paris")
