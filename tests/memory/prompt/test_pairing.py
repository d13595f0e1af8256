"""A prompt is valid, and loses nothing, even where the log parts a call from its result."""

import pytest

from longtalk_server.domain.chat import ToolCall
from longtalk_server.memory.agent.pairing import NO_RESULT
from memory.prompt.rules import assert_valid
from memory.talk import Talk

TIDE, WIND = ToolCall("t", "tide", "{}"), ToolCall("w", "wind", "{}")


def begun(*calls):
    talk = Talk()
    talk.add("user", "Can we sail?")
    talk.answer("", tool_calls=calls)
    return talk


def said_in(prompt):
    assert_valid(prompt.messages)
    return [(m.role, m.tool_call_id, m.content) for m in prompt.messages if m.role != "system"]


@pytest.mark.parametrize("swapped", [False, True])
def test_an_interrupted_call_stays_and_is_shown_to_have_no_result(swapped):
    talk = begun(TIDE)
    if swapped:
        talk.swap()
    assert said_in(talk.ask("Skip that."))[2:] == [("tool", "t", NO_RESULT), ("user", "", "Skip that.")]


def test_a_call_that_awaits_its_result_is_warmed_without_a_stand_in():
    talk = begun(TIDE)
    assert talk.memory.prefix(talk.instructions)[-1].tool_calls == (TIDE,)


def test_a_reply_to_one_of_two_results_is_told_that_the_other_is_missing():
    talk = begun(TIDE, WIND)
    talk.add("tool", "Force 4.", tool_call_id="w")
    assert said_in(talk.prompt())[2:] == [("tool", "w", "Force 4."), ("tool", "t", NO_RESULT)]


def test_a_result_that_is_all_there_is_makes_a_prompt():
    talk = Talk()
    talk.add("tool", "High at six.", name="tide", tool_call_id="t")
    assert said_in(talk.prompt()) == [("user", "", "[Result of tide]\nHigh at six.")]


def test_a_result_that_comes_after_an_interruption_is_quoted_where_it_came():
    talk = begun(TIDE)
    talk.say("Skip that.")
    talk.add("tool", "High at six.", tool_call_id="t")
    assert said_in(talk.prompt())[-1] == ("user", "", "[Result of t]\nHigh at six.")


def test_a_repeated_result_does_not_come_between_a_call_and_its_other_result():
    talk = begun(TIDE, WIND)
    for call_id, text in [("t", "High at six."), ("t", "High at seven."), ("w", "Force 4.")]:
        talk.add("tool", text, tool_call_id=call_id)
    assert [text for _, _, text in said_in(talk.prompt())[2:]] == [
        "High at six.",
        "Force 4.",
        "[Result of t]\nHigh at seven.",
    ]


def test_an_erased_result_leaves_a_blank_under_the_id_of_its_call():
    talk = begun(TIDE, WIND)
    talk.add("tool", "", status="erased")
    talk.add("tool", "High at six.", tool_call_id="t")
    assert said_in(talk.prompt())[2:] == [("tool", "w", ""), ("tool", "t", "High at six.")]


def test_a_long_result_without_a_call_is_excerpted():
    talk = Talk()
    talk.add("tool", "Spring tide. " * 900, tool_call_id="t")
    ((role, _, text),) = said_in(prompt := talk.prompt())
    assert (role, "characters omitted" in text) == ("user", True)
    assert 0.9 * talk.budget < talk.size(prompt) <= talk.budget
