"""Memory as callers see it, through the store, the jobs and Milvus Lite."""

import asyncio
import json
import time

import pytest

from longtalk.v1 import longtalk_pb2 as pb
from stack import KEY, SMALL_CAP, chatter, text_of


async def test_the_trackers_deadline_begins_when_the_turn_waits_for_it(make_stack, monkeypatch):
    stack = make_stack(coordinator={"deadline_ms": 20})
    begin, track, is_stored = stack.store.requests.begin, stack.tracker.track, asyncio.Event()
    loop = asyncio.get_running_loop()

    def slow_begin(*given, **options):
        time.sleep(0.1)
        loop.call_soon_threadsafe(is_stored.set)
        return begin(*given, **options)

    async def as_slow(text):
        await is_stored.wait()
        return await track(text)

    monkeypatch.setattr(stack.store.requests, "begin", slow_begin)
    monkeypatch.setattr(stack.tracker, "track", as_slow)
    assert (await stack.session().say("Hello"))[-1].finished.degraded == []


async def test_without_the_indexer_a_turn_goes_on_and_says_so(make_stack, monkeypatch):
    async def search(query):
        raise ConnectionError

    stack = make_stack(memory=SMALL_CAP)
    await stack.session().age(60)
    monkeypatch.setattr(stack.indexer, "search", search)
    assert (await stack.session().say("Where did we walk?"))[-1].finished.degraded == ["indexer"]


async def test_recall_across_sessions_is_opt_in(stack):
    await stack.session("monday", "ada").append(messages=[pb.Message(role="user", content=KEY)])
    await stack.session("friday", "ada").say("Hello")
    await stack.settle()
    friday, question = stack.session("friday", "ada"), "Where does the spare key hang?"
    assert "walnut" not in await friday.prompt(question)
    assert "walnut" in await friday.prompt(question, options={"across_sessions": True})
    hit = (await friday.search(query=question, across_sessions=True)).hits[0]
    assert (hit.session_id, hit.text) == ("monday", KEY)


@pytest.mark.parametrize(
    "other", [{"user_id": "u10"}, {"user_id": "u1", "tenant": "other"}, {"user_id": '" or "" == "'}]
)
async def test_users_and_tenants_with_one_session_id_share_nothing(stack, other):
    await stack.session("main", "u1").say("My locker code is 4471.")
    await stack.session("spare", "u1").say("My locker code is 4471.")
    neighbour = stack.session("main", **other)
    await neighbour.say("Hello")
    await stack.settle()
    await neighbour.say("What is my locker code?", options={"across_sessions": True})
    seen = [
        stack.decoder.prompt,
        await neighbour.search(query="locker code", across_sessions=True),
        await neighbour.list_events(),
        await neighbour.get_memory(),
    ]
    assert "My locker code" not in str(seen)
    assert "4471" not in text_of(stack.decoder.prompt)


async def test_pins_and_slots_reach_the_prompt_and_can_be_taken_back(stack):
    session = stack.session()
    await session.say("The budget is 30,000 euros.")
    pin_id = (await session.pin(text="Answer in French.")).pin_id
    await session.set_slot(attribute="budget", value="45,000 euros")
    for _ in range(2):  # as notices in the tail, and then in the head
        prompt = await session.prompt("Hello")
        assert "Answer in French." in prompt
        assert "45,000 euros" in prompt
        await session.age()
        await stack.settle()
    held = await session.get_memory()
    (slot,) = [slot for slot in held.slots if slot.current.attribute == "budget"]
    assert (slot.current.value, [old.value for old in slot.superseded]) == ("45,000 euros", ["30,000 euros"])
    assert [pin.id for pin in held.pins] == [pin_id]
    await session.unpin(pin_id=pin_id)
    await session.set_slot(attribute="budget")
    prompt = await session.prompt("Hello")
    assert ("French" in prompt, "45,000" in prompt, "30,000" in prompt) == (False, False, False)


async def test_a_pin_holds_again_on_the_return_to_its_branch(stack):
    session = stack.session()
    opening = (await session.say("Hello"))[-1].finished.message_id
    blue = (await session.say("Use the blue theme."))[0].started.parent_id
    pin_id = (await session.pin(message_id=blue)).pin_id
    await session.say("Use the green theme.", parent_id=opening)
    assert not (await session.get_memory()).pins
    await session.move_head(message_id=blue)
    assert [pin.id for pin in (await session.get_memory()).pins] == [pin_id]


async def test_an_edited_message_is_in_no_tier_of_the_branch(stack):
    session = stack.session()
    opening = (await session.say("Hello"))[-1].finished.message_id
    await session.say("Use the blue theme.")
    await session.age()
    await stack.settle()
    await session.say("Use the green theme.", parent_id=opening)
    await session.age(seed=1)
    await stack.settle()
    seen = [
        await session.prompt("Which theme?"),
        await session.get_memory(),
        await session.search(query="blue theme"),
    ]
    assert "blue" not in str(seen)
    assert "green" in seen[0]


async def test_explain_says_why_a_message_was_or_was_not_there(stack):
    session = stack.session()
    key, idle, *_ = (
        await session.append(messages=[pb.Message(role="user", content=KEY), *chatter(40)])
    ).message_ids
    await session.say("Where is the spare key?")
    why = await session.explain(message_id=key)
    assert why.verdict.startswith("In the prompt")
    assert (why.candidates[0].message_id, why.candidates[0].recalled) == (key, True)
    assert 0 < sum(why.tokens.values()) <= stack.settings.budget
    assert (await session.explain(message_id=idle)).verdict.startswith("Not in the prompt")
    await stack.settle()
    report = await session.audit(samples=5)
    assert (len(report.sampled_message_ids), list(report.unsupported_lines)) == (5, [])


async def test_a_huge_message_in_the_history_breaks_nothing(stack):
    session = stack.session()
    huge = "".join(f"Sensor {n} logged a drift near valve {n % 97}. " for n in range(9000))[:350_000]
    await session.append(
        messages=[pb.Message(role="user", content=KEY), pb.Message(role="assistant", content=huge)]
    )
    assert (await session.say("Where is the spare key?"))[-1].finished.prompt_tokens <= stack.settings.budget
    assert "walnut" in text_of(stack.decoder.prompt)
    await stack.settle()
    assert stack.store.jobs.backlog() == {}
    first = await session.list_messages()
    assert (await session.list_messages(page_token=first.next_page_token)).messages[0].content == huge


async def test_an_id_from_an_old_tool_result_stays_in_the_prompt(make_stack):
    session = make_stack(budget=1024).session()

    def lookup(result):
        call = pb.Message(role="assistant", tool_calls=[{"id": "c", "name": "lookup", "arguments": "{}"}])
        return (
            pb.Message(role="user", content="Look it up."),
            call,
            pb.Message(role="tool", content=json.dumps(result)),
        )

    parcels = [{"parcel": f"PX{number}77", "sent": "2024-05-01T10"} for number in range(60)]
    await session.append(messages=[*lookup({"card": "visa_8841"}), *lookup(parcels), *chatter(30)])
    notes = (await session.build_context(text="Go ahead.")).messages[0].content
    assert ("- card: visa_8841" in notes, "PX5977" in notes, "2024-05" in notes) == (True, True, False)


async def test_memory_lists_live_entities_with_where_they_appeared(stack):
    session = stack.session()
    texts = ["Kalman filtering is covered in [12].", "We walked home.", "Is Kalman filtering slow?"]
    first, _, last = (
        await session.append(messages=[{"role": "user", "content": t} for t in texts])
    ).message_ids
    entities = {entity.text: entity for entity in (await session.get_memory()).entities}
    assert (entities["[12]"].kind, entities["[12]"].message_ids) == ("citation", [first])
    assert entities["Kalman filtering"].message_ids == [last, first]
    assert entities["Kalman filtering"].activity > 1 > entities["[12]"].activity


async def test_a_standing_preference_outranks_a_like_remark(stack):
    session = stack.session()
    texts = ["Always cite papers in APA style.", "My neighbour cites papers in MLA style."]
    await session.append(
        messages=[*chatter(5), *({"role": "user", "content": t} for t in texts), *chatter(5)]
    )
    await stack.settle()
    assert (await session.search(query="Which style for papers?")).hits[0].text == texts[0]
