import json

from hypothesis import given
from hypothesis import strategies as st

from longtalk_server.domain.chat import ToolCall
from longtalk_server.domain.events import Draft, Part, body
from longtalk_server.domain.hides import Mask, blanked, masked
from longtalk_server.domain.spans import Span
from memory.talk import NOON, message

texts = st.text("XYZ 7。中\n", max_size=60)
spans = st.lists(
    st.tuples(st.integers(0, 90), st.integers(0, 90)).map(lambda ends: Span(0, *sorted(ends))), max_size=4
)


@given(texts, spans)
def test_a_mask_takes_its_span_and_leaves_every_other_character_in_its_place(text, hidden):
    shown = blanked(text, hidden).ljust(len(text))
    for at, character in enumerate(text):
        is_hidden = any(span.start <= at < span.end for span in hidden)
        assert character.isspace() or (shown[at] == character) != is_hidden


@given(texts, texts, spans)
def test_a_masked_calls_arguments_are_still_json(text, value, hidden):
    call = ToolCall("c", "note", json.dumps({"text": value, "size": 77}, ensure_ascii=False))
    shown = masked(
        message(0, "assistant", text, tool_calls=(call,)), [Mask(span, "forget") for span in hidden]
    )
    assert all(isinstance(json.loads(each.arguments), dict) for each in shown.tool_calls)


def test_an_image_goes_with_its_caption_and_reasoning_with_any_mask():
    parts = Part("text", "My arm. Thanks."), Part("image_url", "https://example.com/arm.png")
    whole = Draft(role="user", parts=parts, reasoning="Her rash looks bad.").placed(0, None, NOON)
    in_text, in_caption = Span(0, 0, 7), Span(0, len(whole.text) + 1, len(body(whole)))
    shown = [masked(whole, [Mask(span, "forget")]) for span in (in_text, in_caption)]
    assert [(len(each.images), each.reasoning) for each in shown] == [(1, ""), (0, "")]


def test_an_undone_mask_and_one_for_other_sessions_leave_a_message_whole():
    whole, span = message(0, "user", "I am quitting."), Span(0, 0, 14)
    masks = [Mask(span, "forget", is_undone=True), Mask(span, "off_record")]
    assert (masked(whole, masks), masked(whole, masks, outside=True).text) == (whole, "[…]")
