import pytest

from longtalk.v1 import longtalk_pb2 as pb
from papers import paper
from stack import template, text_of


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize(
    "layout", ["{question}\n\n{paper}", "{paper}\n\n{question}"], ids=["before", "after"]
)
async def test_a_paper_is_cut_to_its_ends_and_the_section_that_its_question_needs(
    make_stack, language, layout
):
    (text, answers), session, missed = paper(language), make_stack(budget=2048).session(), []
    await session.say("Hello")
    for question, answer in answers.items():
        whole = layout.format(question=question, paper=text)
        built = await session.build_context(text=whole)
        shown = built.messages[-1].content
        assert (shown[:30], shown[-30:], built.degraded) == (whole[:30], whole[-30:], ["message_cut"])
        assert 1800 < built.prompt_tokens <= 2048
        missed += [question] * (answer not in shown)
    assert len(text) > 19_000
    assert missed == []


@pytest.mark.parametrize("language", ["en", "zh"])
async def test_it_is_stored_whole_and_later_questions_find_its_sections(make_stack, language):
    (text, answers), stack, missed = paper(language), make_stack(budget=2048, real_tracker=True), []
    session = stack.session()
    assert (await session.say(text))[-1].finished.degraded == ["message_cut"]
    assert len(template().encode(stack.decoder.prompt)) <= 2048
    assert (await session.log())[0] == ("user", text)
    for question, answer in answers.items():
        await stack.settle()
        assert "message_cut" not in (await session.say(question))[-1].finished.degraded
        missed += [question] * (answer not in text_of(stack.decoder.prompt))
    assert not (await session.get_memory()).slots
    assert missed == []


async def test_the_request_may_come_a_turn_before_the_paper(make_stack):
    (text, answers), stack = paper("en"), make_stack(budget=2048)
    await (session := stack.session()).say("I will paste a paper. Tell me its limitations.")
    await session.say(messages=[pb.Message(role="user", content=text)])
    assert "paste a paper" in text_of(stack.decoder.prompt)
    assert answers["What are its limitations?"] in text_of(stack.decoder.prompt)


async def test_the_needed_section_outlasts_a_tool_call_and_a_new_system_prompt(make_stack):
    (text, answers), stack = paper("en"), make_stack(budget=2048)
    question, session = "What are its limitations?", stack.session()
    await session.say(f"{text}\n\n{question}")
    asked = (await session.list_messages()).messages[0].id
    call = pb.Message(role="assistant", tool_calls=[pb.ToolCall(id="c", name="clock", arguments="{}")])
    result = pb.Message(role="tool", tool_call_id="c", content="Noon.")
    for fields in {"options": {"system": "Be brief. " * 60}}, {"messages": [call, result]}:
        await session.say(parent_id=asked, **fields)
        assert answers[question] in text_of(stack.decoder.prompt)
        assert len(template().encode(stack.decoder.prompt)) <= 2048


@pytest.mark.parametrize(
    "text", ["Summarize our conversation so far.", "总结一下我们的对话", "The fırst thing?"]
)
async def test_a_first_message_that_refers_to_nothing_is_answered(stack, text):
    assert (await stack.session().say(text))[-1].finished.message_id
