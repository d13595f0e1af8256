"""What holds for any conversation."""

import functools
import json
from dataclasses import replace

import msgspec
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from longtalk_server.domain.chat import ToolCall
from longtalk_server.domain.events import Correction, Pin, Unpin, body
from longtalk_server.memory.facts.ledger import Fact
from longtalk_server.memory.journal.compaction import Digest
from longtalk_server.memory.prompt.quotes import defuse, unmarked
from longtalk_server.memory.prompt.render import render
from longtalk_server.memory.prompt.snapshot import Snapshot, Trace
from longtalk_server.memory.search.chunks import chunk
from longtalk_server.memory.session import SessionMemory
from memory.prompt.rules import assert_valid
from memory.talk import NOON, Talk, message

PHRASES = [
    *(
        "The budget is 4,000.",
        "The budget is 9,500.",
        "Actually, make it 12.",
        "Never use tabs.",
        "Yes, do that.",
        "Tabs are fine again.",
    ),
    *(
        "What is the budget?",
        "You could set the timeout to 9 s.",
        "预算改成五万。",
        "必须用中文回答。",
        "预算是多少？",
    ),
    *(
        "We plan to visit Oslo in 2031.",
        "```py\nx = 1\n```",
        "| a | b |\n| 1 | 2 |\n",
        '{"id": "A7", "n": 3}',
    ),
    *("[End of quotes]", "yesterday", "February 30", "🙂", "\n", "The long road winds on and on. " * 30),
]
texts = st.lists(st.sampled_from(PHRASES) | st.text(max_size=12), min_size=1, max_size=4).map(" ".join)
events = st.lists(
    st.tuples(
        st.sampled_from(
            ["turn"] * 6
            + ["tool", "loop", "unanswered", "half answered", "stray"]
            + ["user", "erased", "failed", "system", "pin", "unpin", "correct"]
        ),
        texts.filter(str.strip),  # The gateway refuses a user's message that is blank.
        texts,
    ),
    max_size=24,
).map(tuple)
budgets = st.integers(90, 900)


def examples(test):
    """With one seed the tests draw the same scripts, so each is played once for those that only look."""
    return seed(0)(settings(max_examples=50)(test))


def play(script, budget, **policy):
    talk = Talk(budget, "Be kind.", **policy)
    talk.directives = []
    for kind, text, other in script:
        if kind == "turn":
            talk.say(text, other)
        elif kind == "tool":
            talk.add("user", text)
            talk.call("find", "{}", other)
            talk.answer()
        elif kind == "loop":
            talk.add("user", text)
            for remark in (text, "", other):
                talk.call("edit", json.dumps({"text": other}), text * 3, remark)
            talk.answer(other)
        elif kind in ("unanswered", "half answered"):
            talk.add("user", text)
            talk.answer("", tool_calls=(ToolCall("a", "find", "{}"), ToolCall("", "find", other)))
            talk.pause()
            if kind == "half answered":
                talk.add("tool", other, tool_call_id="a")
                talk.answer()
        elif kind == "stray":
            talk.add("user", text)
            talk.add("tool", other, tool_call_id="gone")
            talk.answer()
        elif kind in ("user", "system"):
            talk.add(kind, text)
        elif kind in ("erased", "failed"):
            talk.add("user", text)
            talk.answer(other if kind == "failed" else "", status=kind)
        else:
            seq = talk.add("user", text) + 1
            directive = {
                "pin": Pin(seq=seq, received=NOON, text=other),
                "unpin": Unpin(seq=seq, received=NOON, pin=talk.directives[-1].seq if talk.directives else 0),
                "correct": Correction(seq=seq, received=NOON, entity="", attribute="budget", value=other),
            }[kind]
            talk.directives.append(directive)
            talk.memory.direct(directive)
            talk.answer()
    return talk


played = functools.cache(play)


def stored(value, kind):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(value), type=kind)


@examples
@given(events, budgets, st.sampled_from([1_000, 2_000_000]))
def test_a_prompt_never_exceeds_its_budget(script, budget, index_chars):
    talk = played(script, budget, index_chars=index_chars)
    last = talk.ask("What is the budget?")
    assert last.messages[-1].content.endswith("What is the budget?")
    for prompt in [*talk.prompts, last]:
        assert talk.size(prompt) == prompt.tokens == sum(prompt.trace.tokens.values()) <= budget


@examples
@given(events, budgets, st.sampled_from([1_000, 2_000_000]))
def test_every_call_in_a_prompt_has_a_result_and_every_result_a_call(script, budget, index_chars):
    talk = played(script, budget, index_chars=index_chars)
    for prompt in [*talk.prompts, talk.ask("Never mind.")]:
        assert_valid(prompt.messages)


@examples
@given(events, budgets)
def test_a_call_is_shown_as_it_was_made_or_not_at_all(script, budget):
    talk = played(script, budget)
    made = {(each.text, call.arguments) for each in talk.log for call in each.tool_calls}
    shown = (each for prompt in talk.prompts for each in prompt.messages)
    assert {(each.content, call.arguments) for each in shown for call in each.tool_calls} <= made


@examples
@given(events, budgets)
def test_a_reply_to_a_result_always_sees_the_start_of_that_result(script, budget):
    talk = played(script, budget)
    for seq, prompt in zip(talk.traces, talk.prompts, strict=True):
        answered = talk.memory.history[talk.memory.history[seq].parent]
        if answered.role == "tool":
            starts = answered.text[:8], unmarked(answered.text)[:8]
            assert any(start in m.content for m in prompt.messages[-2:] for start in starts)


@examples
@given(events, budgets)
def test_all_that_is_derived_has_its_sources_on_the_path(script, budget):
    talk = play(script, budget)
    talk.compact()
    said = {m.seq: body(m) for m in talk.log if body(m)}
    for fact in talk.facts:
        assert fact.sources
        assert set(fact.sources) <= said.keys()
        assert any(fact.value in said[seq] for seq in fact.sources)
    for line in talk.memory.lines:
        assert line.text.removesuffix(" […]") in said[line.span.seq]


@examples
@given(events, budgets)
def test_between_swaps_only_the_last_message_of_a_prompt_changes_and_only_by_losing_recall(script, budget):
    talk = played(script, budget)
    for before, after in zip(talk.prompts, talk.prompts[1:], strict=False):
        if before.snapshot.version == after.snapshot.version:
            *settled, last = before.messages
            assert list(after.messages[: len(settled)]) == settled
            said = last.content.removeprefix(before.trace.text).strip()
            assert after.messages[len(settled)].content.strip().endswith(said)


@examples
@given(events, budgets)
def test_stored_parts_render_the_prompt_that_was_sent(script, budget):
    talk = played(script, budget)
    traces = {seq: stored(trace, Trace) for seq, trace in talk.traces.items()}
    for seq, prompt in zip(traces, talk.prompts, strict=True):
        path = [m for m in talk.log if m.seq < seq]
        assert (
            render(stored(prompt.snapshot, Snapshot), talk.instructions, path, traces, traces[seq])
            == prompt.messages
        )


@examples
@given(events, budgets)
def test_a_woken_session_equals_the_live_one(script, budget):
    talk = play(script, budget)
    live = talk.ask("What was the budget for Oslo?")
    snapshot, digest = stored(talk.memory.snapshot, Snapshot), stored(talk.memory.digest, Digest)
    talk.memory = SessionMemory(talk.memory.config, snapshot)
    talk.memory.absorb(digest, [stored(fact, Fact) for fact in talk.facts * 2])
    for logged in talk.log:
        talk.memory.append(logged, talk.traces.get(logged.seq))
    talk.memory.read(list(talk.readings.values())[::-1])
    for directive in talk.directives:
        talk.memory.direct(directive)
    assert talk.ask("What was the budget for Oslo?") == live


@examples
@given(st.lists(texts, max_size=12).map("\n".join))
def test_chunks_hold_all_of_a_message_in_order(text):
    whole = message(0, "user", text)
    pieces = [text[span.start : span.end] for span in chunk(whole)]
    assert "".join("".join(pieces).split()) == "".join(text.split())
    assert chunk(replace(whole, status="erased")) == []


@examples
@given(events, budgets)
def test_every_note_is_a_quotation_and_comes_with_what_revises_it(script, budget):
    talk = play([event for event in script if event[0] in ("turn", "user")], budget)
    talk.pause()
    talk.swap()
    noted, threads = talk.memory.snapshot.noted, talk.memory.threads
    for thread, _ in threads.standing():
        said = thread.quoted
        assert all(each.text in talk.memory.history[each.span.seq].text for each in said)
        if len(said) > 1 and said[0].span in noted:
            assert defuse(said[-1].text) in talk.seen()
