"""A model that was trained for tools completes a tool loop, under the Agents SDK and a real server."""

import contextlib
import os
from pathlib import Path

import agents
import pytest
from openai import AsyncOpenAI

from launch import Server, llama_server

pytestmark = [pytest.mark.soak, pytest.mark.timeout(900)]

MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
TEMPLATE = Path(__file__).parents[1] / "fixtures/smollm2-tools.jinja"
"""The model's own template shows no tools, and llama-server has no other way to."""


@pytest.fixture(params=["built-in", "llama-server"])
def server(request, tmp_path):
    with contextlib.ExitStack() as running:
        flags = "--model", MODEL
        if request.param == "llama-server":
            if not (gguf := os.environ.get("LONGTALK_TEST_TOOLS_GGUF")):
                pytest.skip("LONGTALK_TEST_TOOLS_GGUF does not name the model as a GGUF file")
            flags = (
                "--upstream",
                running.enter_context(llama_server(gguf, "-c", 4096, "--chat-template-file", TEMPLATE)),
            )
        server = running.enter_context(contextlib.closing(Server(tmp_path, *flags)))
        server.start()
        yield server


async def test_a_tool_is_called_and_its_result_is_told(server):
    asked = []

    @agents.function_tool
    def parcel_location(tracking_number: str) -> str:
        """Finds where a parcel is."""
        asked.append(tracking_number)
        return "At the depot in Antwerp"

    agents.set_tracing_disabled(True)
    client = AsyncOpenAI(base_url=f"{server.url}/v1", api_key="unused")
    model, sampling = (
        agents.OpenAIResponsesModel("any", client),
        agents.ModelSettings(temperature=0, max_tokens=80),
    )
    agent = agents.Agent("Clerk", model=model, model_settings=sampling, tools=[parcel_location])
    conversation = await client.conversations.create()
    run = agents.Runner.run_streamed(agent, "Where is my parcel ZB77120?", conversation_id=conversation.id)
    _ = [event async for event in run.stream_events()]
    assert (asked, "Antwerp" in run.final_output) == (["ZB77120"], True)
    with server.client() as grpc:
        explained = grpc.session(conversation.id).explain()
    reported = run.raw_responses[-1].usage.input_tokens
    assert explained.finished.prompt_tokens == reported <= sum(explained.tokens.values()) <= 1.25 * reported
