"""Real clients each run a streamed tool loop whose argument was said 200 turns back.

The upstream is a script that can pass on only a code which it finds in its prompt.
"""

import json
import re

import agents
import anthropic
import pydantic_ai
import pytest
from langchain_core.messages import convert_to_messages
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from longtalk import to_openai
from stack import chatter

CODE, THOUGHT = "QX-4471", "I should use the tool."
HISTORY = [
    {"role": "user", "content": f"My locker code is {CODE}."},
    {"role": "assistant", "content": "Noted."},
    *map(to_openai, chatter(200)),
]
QUESTION = "What is my locker code? Please unlock it."
ASKED = [*HISTORY, {"role": "user", "content": QUESTION}]
ANSWER = f"Done: opened {CODE}"
SESSION = {"X-Session-Id": "main"}
SCHEMA = {"type": "object", "properties": {"code": {"type": "string"}}}

agents.set_tracing_disabled(True)


def unlock(code: str) -> str:
    """Opens a locker."""
    return f"opened {code}"


def locksmith(body):
    *earlier, last = body["messages"]
    if last["role"] == "tool":
        assert earlier[-1]["reasoning_content"] == THOUGHT
        return [{"content": "Done: "}, {"content": last["content"]}, "stop"]
    if "unlock" not in str(last["content"]):
        return [{"content": "Noted."}, "stop"]
    assert len(earlier) < 60
    arguments = json.dumps({"code": re.search(r"[A-Z]{2}-\d{4}", str(body["messages"]))[0]})
    call = {
        "index": 0,
        "id": "call_1",
        "type": "function",
        "function": {"name": "unlock", "arguments": arguments[:5]},
    }
    rest = {"index": 0, "function": {"arguments": arguments[5:]}}
    return [{"reasoning_content": THOUGHT}, {"tool_calls": [call]}, {"tool_calls": [rest]}, "tool_calls"]


@pytest.fixture
async def site(make_site):
    site = make_site(relayed=True, budget=1200)
    site.upstream.answer = locksmith
    site.anthropic = anthropic.AsyncAnthropic(base_url=site.url, api_key="unused", default_headers=SESSION)
    yield site
    # Each client's loop was stored once, on one branch.
    assert [session.messages for session in site.stack.store.sessions.of_user("default", "")] == [
        len(HISTORY) + 4
    ]


async def test_openai_with_previous_response_ids(site):
    previous = None
    for message in HISTORY[::2]:
        previous = (
            await site.openai.responses.create(
                model="m", input=message["content"], previous_response_id=previous
            )
        ).id
    step, tools = QUESTION, [{"type": "function", "name": "unlock", "parameters": SCHEMA}]
    while step:
        async with site.openai.responses.stream(
            model="m", input=step, tools=tools, previous_response_id=previous
        ) as stream:
            response = await stream.get_final_response()
        previous, calls = response.id, [item for item in response.output if item.type == "function_call"]
        step = [
            {
                "type": "function_call_output",
                "call_id": call.call_id,
                "output": unlock(**json.loads(call.arguments)),
            }
            for call in calls
        ]
    assert response.output_text == ANSWER


async def test_openai_with_chat_completions(site):
    history, tools = list(ASKED), [{"type": "function", "function": {"name": "unlock", "parameters": SCHEMA}}]
    for _ in range(2):
        async with site.openai.chat.completions.stream(
            model="m", messages=history, tools=tools, extra_headers=SESSION
        ) as stream:
            history.append(reply := (await stream.get_final_completion()).choices[0].message)
        for call in reply.tool_calls or ():
            history.append(
                {
                    "role": "tool",
                    "tool_call_id": call.id,
                    "content": unlock(**json.loads(call.function.arguments)),
                }
            )
    assert reply.content == ANSWER


@pytest.mark.parametrize("state", ["resent", "chained", "conversation"])
async def test_the_agents_sdk(site, state):
    model = agents.OpenAIResponsesModel("m", site.openai)
    agent = agents.Agent("Porter", instructions="Help.", model=model, tools=[agents.function_tool(unlock)])
    if state == "conversation":
        conversation = await site.openai.conversations.create(items=HISTORY)
        run = agents.Runner.run_streamed(agent, QUESTION, conversation_id=conversation.id)
    else:
        run = agents.Runner.run_streamed(agent, ASKED, auto_previous_response_id=state == "chained")
    deltas = [
        event.data.delta
        async for event in run.stream_events()
        if hasattr(getattr(event, "data", None), "delta")
    ]
    assert (run.final_output, THOUGHT in deltas) == (ANSWER, True)


@pytest.mark.parametrize("api", ["responses", "chat", "messages"])
async def test_pydantic_ai(site, api):
    if api == "messages":
        model = AnthropicModel("m", provider=AnthropicProvider(anthropic_client=site.anthropic))
    elif api == "chat":
        model = OpenAIChatModel(
            "m", provider=OpenAIProvider(openai_client=site.openai.with_options(default_headers=SESSION))
        )
    else:
        model = OpenAIResponsesModel("m", provider=OpenAIProvider(openai_client=site.openai))
    history = [
        ModelRequest([UserPromptPart(m["content"])])
        if m["role"] == "user"
        else ModelResponse([TextPart(m["content"])])
        for m in HISTORY
    ]
    async with pydantic_ai.Agent(model, tools=[unlock]).run_stream(QUESTION, message_history=history) as run:
        assert await run.get_output() == ANSWER


async def test_anthropic(site):
    history, tools = list(ASKED), [{"name": "unlock", "input_schema": SCHEMA}]
    for _ in range(2):
        async with site.anthropic.messages.stream(
            model="m", max_tokens=99, messages=history, tools=tools
        ) as stream:
            reply = await stream.get_final_message()
        uses = [block for block in reply.content if block.type == "tool_use"]
        results = [
            {"type": "tool_result", "tool_use_id": use.id, "content": unlock(**use.input)} for use in uses
        ]
        history += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": results}]
    assert reply.content[0].text == ANSWER


@pytest.mark.parametrize(
    "options", [{"default_headers": SESSION}, {"use_responses_api": True}], ids=["chat", "responses"]
)
async def test_langchain(site, options):
    model = ChatOpenAI(model="m", base_url=f"{site.url}/v1", api_key="unused", **options).bind_tools([unlock])
    history = convert_to_messages(ASKED)
    for _ in range(2):
        first, *rest = [chunk async for chunk in model.astream(history)]
        history.append(reply := sum(rest, first))
        history += [tool(unlock).invoke(call) for call in reply.tool_calls]
    assert reply.text == ANSWER
