"""The plan for the pause after a reply."""

from longtalk_server.domain.chat import ToolCall
from longtalk_server.memory.upkeep import plan_upkeep
from memory.talk import Talk


def test_a_topic_switch_or_new_facts_make_a_compaction_due_early():
    def due_after(*texts):
        talk = Talk(budget=4000, summarises=False)
        for text in texts:
            talk.say(text)
        return talk.plan().compact_through is not None

    steady = ["Tune the spindle governor."] * 2
    assert not due_after(*steady, "Tune the spindle governor again.")
    assert due_after(*steady, "Recommend a novel about whales.")
    assert due_after(" ".join(f"Gauge G{n}'s depth is {n} m." for n in range(8)))
    assert due_after(*steady * 4)


def test_a_full_tail_is_frozen_at_once_but_swapped_only_after_the_tool_loop():
    talk = Talk()
    talk.age()
    while not talk.plan().freeze:
        talk.add("user", "Someone sketched a heron at dawn.")
        talk.answer()
    assert talk.plan().swap
    talk.add("user", "Look it up.")
    talk.answer("", tool_calls=(ToolCall("c", "find", "{}"),))
    assert (talk.plan().freeze, talk.plan().swap) == (True, False)
    assert not plan_upkeep(talk.memory, None).freeze
