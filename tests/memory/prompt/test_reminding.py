"""A small model is reminded of the user's lines, even of those that the prompt holds."""

from longtalk_server.memory.prompt.reminding import CUE
from memory.talk import Talk


def first_chat(**policy):
    talk = Talk(2048, **policy)
    for text in "hiya, Wren here", "which trees grow fastest?", "i keep bees on a rooftop", "thanks!":
        talk.say(text, "Willows do.")
    return talk


def test_a_question_about_the_user_follows_what_they_told_and_nothing_else():
    recalled = first_chat(quote_window=True).ask("who am i?").trace.text.splitlines()
    assert recalled[3:] == ["user: hiya, Wren here", "user: i keep bees on a rooftop", "[End of quotes]", CUE]


def test_a_request_for_advice_gets_the_lines_without_the_cue():
    recalled = first_chat(quote_window=True).ask("Which flowers should I plant?").trace.text
    assert ("bees" in recalled, CUE in recalled) == (True, False)


def test_other_messages_and_other_models_get_the_conversation_unchanged():
    assert first_chat(quote_window=True).ask("How tall is a willow?").trace.text == ""
    assert first_chat().ask("who am i?").trace.text == ""


def test_what_was_forgotten_is_not_repeated():
    talk = first_chat(quote_window=True)
    talk.say("My locker code is 4471.")
    talk.say("Forget my locker code.")
    assert "4471" not in talk.seen("What is my locker code?")


def test_a_question_that_names_no_speaker_gets_the_line_that_answers_it():
    talk = first_chat(quote_window=True)
    talk.say("The honey jars hold 340 grams.")
    recalled = talk.ask("How much do the honey jars hold?").trace.text
    assert ("340 grams" in recalled, "Wren" in recalled, CUE in recalled) == (True, False, False)
