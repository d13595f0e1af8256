import json
from dataclasses import astuple, replace
from datetime import timedelta

import pytest

from longtalk_server.domain.chat import ToolCall
from longtalk_server.domain.events import Correction
from longtalk_server.memory.facts.slots import SlotSpec
from longtalk_server.memory.views.brief import brief
from memory.journal.diary import Diary
from memory.talk import NOON


class Desk:
    """One session with a service, whose reader is told its answers."""

    def __init__(self, **policy):
        self.diary = Diary(**policy)
        self.session = self.diary.session(0)

    def say(self, text, reply="OK.", calls=()):
        self.diary.add(0, "user", text)
        for name, arguments, result in calls:
            self.diary.add(0, "assistant", "", tool_calls=(ToolCall("c", name, json.dumps(arguments)),))
            if result is not None:
                text = result if isinstance(result, str) else json.dumps(result)
                self.diary.add(0, "tool", text, tool_call_id="c")
        if reply:
            self.diary.add(0, "assistant", reply)
        self.session.pause()

    def part(self, name):
        return [line.text for line in getattr(brief(self.session.memory), name)]

    @property
    def whole(self):
        return str(astuple(brief(self.session.memory)))


ORDER = "place_order", {"item": "oak desk", "day": "2024-05-09"}, {"order_id": "A-7731", "due": "2024-05-09"}


@pytest.fixture
def desk():
    desk = Desk()
    desk.say("Hi! <goal> I need a desk for my studio.", "Which wood would you like?")
    desk.say("<rule> Never ring the doorbell.")
    desk.say("<task> Order the oak one.", "<commits> It will come on 9 May.", [ORDER])
    return desk


def test_each_part_has_its_lines_and_each_line_its_messages(desk):
    desk.say("<task> Put me through to a manager.", "")
    found = brief(desk.session.memory)
    assert [(line.text, line.speaker, line.sources) for line in found.wanted] == [
        ("I need a desk for my studio.", "user", (0,)),
        ("Order the oak one.", "user", (4,)),
    ]
    assert [(line.text, line.sources) for line in found.state] == [
        ("place_order: item oak desk; day 2024-05-09; order_id A-7731", (5, 6))
    ]
    assert [(line.text, line.sources) for line in found.constraints] == [("Never ring the doorbell.", (2,))]
    assert [(line.text, line.sources) for line in found.promised] == [("It will come on 9 May.", (7,))]
    assert [(line.text, line.sources) for line in found.open] == [("Put me through to a manager.", (8,))]


def test_an_empty_session_has_an_empty_brief():
    assert astuple(brief(Desk().session.memory)) == ((), (), (), (), ())


def test_a_change_by_a_tool_takes_the_old_value_out_of_the_record_and_of_the_promises(desk):
    moved = "update_order", {"order_id": "A-7731", "day": "2024-05-13"}, {"ok": True}
    desk.say("<task> Bring it after the weekend.", "<commits> Now it comes on 13 May.", [moved])
    assert desk.part("state") == [
        "place_order: item oak desk; order_id A-7731",
        "update_order: order_id A-7731; day 2024-05-13",
    ]
    assert desk.part("promised") == ["Now it comes on 13 May."]


@pytest.mark.parametrize(
    "call",
    [
        ("add_item", {"order_id": "A-7731", "item": "lamp"}, {"ok": True}),
        ("update_order", {"order_id": "B-9902", "item": "lamp"}, {"ok": True}),
        ("update_order", {"order_id": "A-7731", "item": "lamp"}, {"ok": False}),
        ("update_order", {"order_id": "A-7731", "item": "lamp"}, None),
    ],
)
def test_an_addition_another_order_or_a_call_that_did_not_succeed_replaces_nothing(desk, call):
    desk.say("<task> A lamp, please.", "", [call])
    assert "item oak desk" in desk.part("state")[0]


def test_a_failed_call_is_open_until_it_goes_through_and_what_was_given_up_goes_with_it(desk):
    by_voucher = "pay", {"order_id": "A-7731", "method": "voucher"}, "Error: the balance is too low"
    desk.say("<value> Pay with my voucher. <task> Send the receipt to accounts.", calls=[by_voucher])
    assert "pay failed: order_id A-7731; method voucher; Error: the balance is too low" in desk.part("open")
    desk.say(
        "<value> By transfer, then.", calls=[("pay", {"order_id": "A-7731", "method": "transfer"}, "Paid")]
    )
    assert desk.part("open") == []
    assert "pay failed at first: method voucher; Error: the balance is too low" in desk.part("state")
    assert "my voucher" not in desk.whole
    assert "Send the receipt to accounts." in desk.part("wanted")


def test_lookups_and_answered_questions_stay_out_but_the_id_that_was_found_is_there():
    desk, found = Desk(), {"seat": "12C", "meal": "fish"}
    lookups = [("get_booking", {"booking_id": each}, found) for each in ("QX7781", "ZP2290")]
    desk.say(
        "<task> Find my trip to Oslo. <fact> Sorry, I don't have the booking id.",
        "That is ZP2290.",
        [*lookups, ("think", {"thought": "Hm."}, "")],
    )
    desk.say("<ask> Is there wifi on board?", "There is wifi on all planes.")
    desk.say("<task> Send my tickets.", calls=[("send_tickets", {}, "Sent")])
    assert desk.part("state") == ["booking_id: ZP2290", "send_tickets: Sent"]
    assert desk.part("wanted") == ["Find my trip to Oslo."]
    assert "wifi" not in desk.whole


def test_a_choice_on_which_nothing_has_acted_comes_with_its_options(desk):
    desk.say("<task> Show me chairs.", "Two fit:\n1. Birch stool, £40.\n2. Steel swivel, £95.")
    desk.say("<agree> The second one.", "Which colour should it be?")
    desk.say("<value> Make it green.", "Shall I order the green one now?")
    assert desk.part("wanted")[-2:] == ["1. Birch stool, £40. 2. Steel swivel, £95.", "The second one."]
    assert desk.part("open") == ["Make it green.", "Shall I order the green one now?"]


def test_a_refusal_is_open_until_a_call_changes_what_it_spoke_of(desk):
    desk.say("<task> Swap it for pine.", "<declines> An oak order cannot be updated by chat.")
    desk.say("<task> Then waive the fee.", "<declines> I cannot waive the carriage.")
    assert "An oak order cannot be updated by chat." in desk.part("open")
    desk.say("<task> Try again.", calls=[("update_order", {"order_id": "A-7731", "item": "pine"}, "Done")])
    assert desk.part("open") == ["I cannot waive the carriage."]


def test_the_price_that_was_agreed_stays_and_the_haggling_goes():
    desk = Desk()
    desk.say("<goal> I want a rug.", "This one is £90.")
    desk.say("<value> I can pay £60.", "The lowest price would be £75. Shall I order it?")
    desk.say("<agree> Yes.", "It is on its way.", [("place_order", {"item": "rug"}, {"order_id": "R-1200"})])
    desk.say("Thank you kindly for everything.", "Have a lovely day, and come again.")
    assert desk.part("promised") == ["The lowest price would be £75."]
    assert (desk.part("wanted"), desk.part("open")) == (["I want a rug."], [])


def test_a_slot_shows_its_source_and_what_was_asked_for_and_its_old_value_goes():
    desk = Desk(slots=(SlotSpec(name="day", type="date"),))
    desk.say("<task> Order the oak one.", "<commits> It will come on 9 May.", [ORDER])
    memory = desk.session.memory
    filler, (spec,) = memory.config.filler, memory.config.filler.schema
    assert ("day: 2024-05-09", "tool", (2,)) in map(astuple, brief(memory).state)

    memory.direct(Correction(seq=4, received=NOON, entity="", attribute="day", value="2024-05-11"))
    assert desk.part("state") == ["day: 2024-05-11", "place_order: item oak desk; order_id A-7731"]
    assert desk.part("promised") == []

    asked = replace(memory.history[0], seq=5, time=NOON + timedelta(hours=1))
    memory.ledger.add(filler.fact(spec, "Friday", asked, (0, 6), 1))
    assert "day: 2024-05-11 (asked for, not yet confirmed: Friday)" in desk.part("state")
    assert desk.part("open") == ["day: Friday (= 2024-05-10) (asked for, not yet confirmed)"]


def test_no_secret_gets_in_by_way_of_a_call_or_a_reply(desk):
    given = {"order_id": "A-7731", "phrase": "bluewhale", "payer": {"name": "Ola", "cvv": "318"}}
    call = "unlock", given | {"api_key": "abc"}, {"card": "4111 1111 1111 1111"}
    desk.say("<secret> My passphrase is bluewhale.", "<commits> I have used bluewhale for you.", [call])
    assert desk.part("state")[-1] == "unlock: order_id A-7731; payer Ola"
    assert "bluewhale" not in desk.whole


def test_fiction_and_what_is_unread_stay_out(desk):
    desk.diary.add(0, "user", "<goal> I must slay the dragon.", fiction=True)
    desk.diary.add(0, "assistant", "<commits> I will bring you 3 swords.", fiction=True)
    desk.session.pause()
    desk.diary.add(0, "user", "<goal> I want a bookcase.", fiction=False)
    assert not any(word in desk.whole for word in ("dragon", "swords", "bookcase"))
    desk.session.pause()
    assert "bookcase" in desk.whole


def test_a_long_session_still_has_a_short_brief(desk):
    for number in range(100, 220):
        call = "open_ticket", {"about": f"fault {number}"}, {"ticket_id": f"T-{number}"}
        desk.say(f"<goal> Shelf {number} is loose.", f"<commits> A fitter will mend shelf {number}.", [call])
    assert len(" ".join(text for name in ("wanted", "state", "promised") for text in desk.part(name))) < 3000
    assert desk.part("wanted")[0] == "I need a desk for my studio."
    assert "T-219" in desk.part("state")[-1]
