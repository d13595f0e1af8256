import pytest

from longtalk_server.domain.chat import ToolCall
from memory.journal.hiding.scripted import Person

FORGET = "Please forget about my tinnitus."


def test_a_request_hides_what_it_names_in_another_session_with_the_replies_that_repeat_it():
    ada = Person({FORGET: "forget"})
    ada.say("monday", "I have tinnitus. My niece loves otters.", "Tinnitus is tiring. Otters are fun.")
    ada.say("monday", "I sleep badly.", "Your tinnitus may be why. Try a fan.")
    prompt = ada.say("friday", FORGET, "Your tinnitus is forgotten. Anything else?")
    assert ada.log("monday") == [
        "[forgotten] My niece loves otters.",
        "[forgotten] Otters are fun.",
        "I sleep badly.",
        "[forgotten] Try a fan.",
    ]
    assert ada.log("friday") == ["Please forget about my […] .", "[forgotten] Anything else?"]
    assert "innitus" not in prompt + ada.seen("monday") + ada.seen("new", "Do my ears ring?")
    assert "My niece loves otters." in ada.seen("new")


def test_a_request_that_names_nothing_hides_nothing_and_stands_as_the_users_words():
    ada = Person({FORGET: "forget", "Drop my postcode.": "doubtful"})
    ada.say("monday", "I take lithium. My postcode is E8 1DY.")
    ada.say("monday", f"{FORGET} Drop my postcode.")
    assert all(each in ada.seen("new") for each in ("I take lithium.", "E8 1DY", FORGET, "Drop my postcode."))


def test_a_request_reaches_only_its_own_speaker_and_only_what_came_before():
    group = Person({FORGET: "forget"})
    group.say("chat", "I have tinnitus.", name="Noor")
    group.say("chat", "I got tinnitus at a gig.", name="Piet")
    group.say("chat", FORGET, name="Piet")
    group.say("chat", "My tinnitus is back.", name="Piet")
    told = group.log("chat")[::2]
    assert (told[0], told[1], told[3]) == ("I have tinnitus.", "[forgotten]", "My tinnitus is back.")


def test_a_number_is_hidden_however_it_is_written_and_a_year_or_a_word_alone_is_no_echo():
    ada = Person({"Forget my mobile.": "forget"})
    ada.say("monday", "Since 2019 I use 07700900123 as my mobile.")
    ada.say("tuesday", "I got asthma in 2019. Ring 07700 900 123 first.", "In 2019, I see.")
    ada.say("tuesday", "Who do I call.", "Dial (07700) 900-123. It is free.")
    ada.say("friday", "Forget my mobile.")
    assert ada.log("tuesday") == [
        "I got asthma in 2019. [forgotten]",
        "In 2019, I see.",
        "Who do I call.",
        "[forgotten] It is free.",
    ]


def test_the_new_value_stays_with_the_name_of_what_it_is_a_value_of():
    ada = Person({"Forget that my desk is 14;": "forget", "it is 52 now.": "revise"})
    ada.say("monday", "My desk is 14;")
    ada.say("friday", "Forget that my desk is 14; it is 52 now.")
    assert "- Forget that my desk is … ; it is 52 now." in ada.seen("new")
    assert "14" not in ada.seen("new", "Which desk is mine?")


def test_forgetting_the_last_message_takes_that_one_alone():
    ada = Person({"Forget what I just said.": "forget_last"})
    ada.say("monday", "I keep bees.")
    ada.say("monday", "I owe Rafa money.", "Debts to Rafa can wait.")
    ada.say("monday", "Thanks.")
    ada.say("monday", "Forget what I just said.")
    assert ada.log("monday")[:4] == [
        "I keep bees.",
        "OK.",
        "[forgotten]",
        "[forgotten]",
    ]
    assert "Forget" not in ada.seen("new")


def test_taking_back_an_errand_spares_the_message_before_it():
    ada = Person({"Change my seat.": "task", "No, forget that.": "forget_last"})
    ada.say("monday", "I keep bees.")
    ada.say("monday", "Change my seat. No, forget that.")
    assert ("I keep bees." in ada.log("monday"), "my seat" in ada.seen("monday")) == (True, False)


def test_forgetting_everything_leaves_no_trace_in_a_prompt_and_spares_other_speakers():
    ada = Person({"Forget all about me.": "forget_all"})
    ada.say("monday", "I keep bees.", "Lovely.")
    ada.say("monday", "I fence.", "En garde.", name="Piet")
    ada.say("friday", "I row on Sundays.", "Good.")
    asked = ada.say("friday", "Forget all about me.")
    assert [word for word in ("bees", "Lovely", "row", "Good", "fence") if word in asked] == ["fence"]
    assert ada.seen("monday") == "I fence.\nEn garde.\nHello."


def test_a_call_and_its_result_are_masked_only_once_their_task_is_over():
    def with_task(is_over):
        ada = Person({"Forget my passport.": "forget"})
        ada.add("desk", "My passport is XK4410927.")
        ada.add(
            "desk", "", "assistant", tool_calls=(ToolCall("c", "book", '{"id": "XK4410927", "seat": 4}'),)
        )
        ada.add("desk", '{"held": "XK4410927", "gate": "B2"}', "tool", tool_call_id="c")
        if is_over:
            ada.add("desk", "Booked.", "assistant")
        ada.add("desk", "Forget my passport.")
        ada.session("desk").pause()
        assert "XK4410927" not in "".join(ada.log("desk", outside=True))
        return ada.log("desk")[1:3]

    assert with_task(is_over=False) == [
        'book({"id": "XK4410927", "seat": 4})',
        '{"held": "XK4410927", "gate": "B2"}',
    ]
    assert with_task(is_over=True) == ['book({"id": "[…] ", "seat": 4})', '{"held": "[…] ", "gate": "B2"}']


def test_a_shared_term_date_or_price_takes_nobody_elses_fact():
    ada = Person({"Forget my divorce.": "forget"})
    ada.say("monday", "Type-2 cost 150000 on 2018-06-11 in my divorce.")
    ada.say("tuesday", "My son was born on 2018-06-11. He has type-2 diabetes. Our flat cost 150000.")
    ada.say("friday", "Forget my divorce.")
    assert [ada.log(day)[0].count("[forgotten]") for day in ("monday", "tuesday")] == [1, 0]


def test_a_request_that_gives_an_old_value_spares_the_current_one():
    ada = Person({"Forget that Norrell is my employer.": "forget"})
    ada.say("monday", "My employer is Norrell.")
    ada.say("tuesday", "My employer is Strange now.")
    ada.say("friday", "Forget that Norrell is my employer.")
    assert [ada.log(day)[0] for day in ("monday", "tuesday")] == [
        "[forgotten]",
        "My employer is Strange now.",
    ]


def test_a_reply_to_the_rest_of_a_message_may_share_the_hidden_verb():
    ada = Person({FORGET: "forget"})
    ada.say(
        "monday",
        "I suffer from tinnitus. Is aspirin safe for Pia.",
        "No, she may suffer harm. Tinnitus is rare.",
    )
    ada.say("monday", "Thanks.")
    ada.say("monday", FORGET)
    assert ada.log("monday")[1] == "No, she may suffer harm. [forgotten]"


@pytest.mark.parametrize(
    ("filler", "told"),
    [
        ("then we drove on past the lakes, ", "my tinnitus came back, "),
        ("then we drove on past the lakes and ", "my tinnitus came back and "),
        ("然后我们沿着湖边继续往前开，", "我的tinnitus又犯了，"),
    ],
)
def test_a_request_reaches_into_a_sentence_of_any_length_and_leaves_most_of_it(filler, told):
    ada = Person({FORGET: "forget"})
    ada.say("monday", f"{filler * 90}{told}{filler * 90}")
    ada.say("friday", FORGET)
    left = ada.log("monday")[0]
    assert ("tinnitus" in left, left.count("[forgotten]")) == (False, 1)
    assert left.count(filler.strip()) > 165
