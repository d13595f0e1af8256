"""Wrong slots are planted, as a slot reader's mistakes would leave them, and the audit must find them."""

import json
from dataclasses import replace

import pytest

from longtalk_server.domain.chat import ToolCall
from longtalk_server.memory.facts.slots import SlotSpec
from longtalk_server.memory.views.audit import audit
from memory.journal.diary import Diary

SCHEMA = (
    SlotSpec(name="address", cues=("地址",)),
    SlotSpec(name="delivery", type="date", cues=("deliver",)),
    SlotSpec(name="model", values=("Zephyr Z40", "Aurora A2")),
)
UPDATE = ToolCall("c", "update_order", json.dumps({"order_id": "A-7731", "day": "2024-05-20"}))


def doubt_of(name, value, *texts, earlier="", call=None):
    """The messages alternate, and the slot's only source is the first."""
    diary = Diary(slots=SCHEMA)
    for at, text in enumerate(texts):
        diary.add(0, ("user", "assistant")[at % 2], text)
    if call:
        diary.add(0, "assistant", "", tool_calls=(call,))
        diary.add(0, "tool", '{"ok": true}', tool_call_id="c")
    diary.session(0).pause()
    memory = diary.session(0).memory
    memory.ledger.discard(lambda fact: True)
    filler, source = memory.config.filler, memory.history[0]
    spec, start = next(each for each in SCHEMA if each.name == name), max(source.text.find(value), 0)
    if earlier:
        memory.ledger.add(filler.fact(spec, earlier, replace(source, seq=-1), (0, 1), 1))
    memory.ledger.add(filler.fact(spec, value, source, (start, start + len(value)), 1))
    (check,) = (each for each in audit(memory).checks if each.kind == "slot")
    return check.doubt


@pytest.mark.parametrize(
    ("name", "value", "texts", "doubt"),
    [
        ("address", "9 Quay Street", ["<fact> I live at 4 Mill Lane."], "does not hold these words"),
        ("model", "Aurora A2", ["<value> The Zephyr, please."], "does not hold these words"),
        ("delivery", "the porch", ["<task> Deliver to the porch."], "the slot's form"),
        ("address", "和原来一样", ["<value> 地址和原来一样"], "without a number"),
        ("model", "Aurora A2", ["How much is the Aurora A2?"], "is a question"),
        ("delivery", "周五", ["<ask> 周五来得及不"], "is a question"),
        ("delivery", "Friday", ["<task> Hello, do not come on Friday."], "denies or refuses"),
        ("delivery", "Friday", ["<value> Friday.", "<declines> We cannot deliver that soon."], "declined"),
        (
            "address",
            "4 Mill Lane",
            ["<fact> 4 Mill Lane.", "OK.", "<revise> My address is the barn now."],
            "user has since",
        ),
        ("delivery", "Friday", ["<value> Friday.", "OK.", "<revise> Deliver on 20 May."], "user has since"),
        (
            "delivery",
            "Friday",
            ["<value> Friday.", "<commits> We will deliver on 20 May."],
            "assistant has since",
        ),
    ],
)
def test_a_wrong_slot_is_in_doubt(name, value, texts, doubt):
    assert doubt in doubt_of(name, value, *texts)


@pytest.mark.parametrize(
    ("name", "value", "texts"),
    [
        ("model", "Zephyr Z40", ["<value> The Zephyr, please."]),
        ("delivery", "Friday", ["<value> Not Thursday, make it Friday."]),
        ("delivery", "Friday", ["Could you come on Friday?", "<commits> We will deliver on 10 May."]),
        ("delivery", "Friday", ["<value> Friday.", "<commits> Your refund is due on 20 May."]),
        ("delivery", "Friday", ["<value> Friday.", "OK.", "Do you deliver on Sunday too?"]),
    ],
)
def test_a_right_slot_is_not(name, value, texts):
    assert not doubt_of(name, value, *texts)


def test_a_day_that_was_moved_is_worked_out_again():
    moved = "<revise> Two days later, please."
    assert not doubt_of("delivery", "2024-05-12", moved, earlier="2024-05-10")
    assert "does not hold" in doubt_of("delivery", "2024-05-13", moved, earlier="2024-05-10")


def test_a_tool_that_was_given_another_value_casts_doubt():
    assert "A tool has since" in doubt_of("delivery", "Friday", "<value> Friday.", call=UPDATE)
    assert not doubt_of("delivery", "20 May", "<value> On 20 May.", call=UPDATE)
