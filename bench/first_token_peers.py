"""What `first_token.py` compares with: the same weights without Longtalk. Times are in milliseconds."""

import os
import subprocess
import time
from dataclasses import dataclass

import httpx
from openai import OpenAI

from launch import free_ports, wait_until
from longtalk_server.contracts.decode import Context, Generation, Sampling
from longtalk_server.domain.chat import ChatMessage
from longtalk_server.llm.template import ChatTemplate
from longtalk_server.runtime.tuning import SMALL_MODEL_SYSTEM
from longtalk_server.settings import Settings
from longtalk_server.text.terms import terms

REPLY_TOKENS = 24


@dataclass(frozen=True)
class Line:
    text: str
    answer: str = ""
    """Empty unless the line is a question about the past."""


@dataclass(frozen=True)
class Turn:
    line: Line
    ms: float
    reply: str
    prompt: tuple[ChatMessage, ...]
    new_tokens: int
    own_ms: float = 0
    """The part of the time that was not prefill."""
    swapped: bool = False

    @property
    def is_right(self):
        expected = set(terms(self.line.answer)) or {self.line.answer.casefold()}
        return 2 * len(expected & set(terms(self.reply))) >= len(expected)


async def same_prompts(decoder, prompts):
    """The bare engine, on prompts that the server sent. All but the last message of each is cached."""
    times = []
    for prompt in prompts:
        await decoder.warm(Context("", "same", prompt[:-1]))
        began = time.perf_counter()
        async for _ in decoder.generate(Generation("", Context("", "same", prompt), Sampling(1))):
            pass
        times.append(1000 * (time.perf_counter() - began))
    return times


def llama_turns(program, gguf, model, past, own, with_recall):
    """Yields llama-server's turns for Longtalk's `own`, on the newest messages that fit the same budget.

    Then it repeats the first of them, with what Longtalk recalled in the system message. That is where memory
    libraries put it, though their search is not timed here.
    """
    (port,), threads, template = free_ports(1), os.cpu_count(), ChatTemplate.load(model)
    flags = f"--host 127.0.0.1 --port {port} -t {threads} -np 1 -c 4096 --cache-reuse 32"
    client = OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none")

    def converse(lines):
        history = [ChatMessage(each["role"], f"{each['name']}: {each['content']}") for each in past]
        for line, recalled in [(Line("Hello again!"), ""), *lines]:
            system = ChatMessage("system", f"{SMALL_MODEL_SYSTEM}\n\n{recalled}".strip())
            history.append(ChatMessage("user", line.text))
            while sum(map(template.count_message, [system, *history])) > Settings().budget:
                del history[0]
            yield (turn := _ask(client, line, (system, *history)))
            history.append(ChatMessage("assistant", turn.reply))

    with subprocess.Popen([program, "-m", gguf, *flags.split()], stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: httpx.get(f"http://127.0.0.1:{port}/health").is_success)
            yield "llama.cpp, sliding window", list(converse((turn.line, "") for turn in own))[1:]
            lines = ((t.line, t.prompt[-1].content.removesuffix(t.line.text)) for t in own[:with_recall])
            yield "llama.cpp, recall in the system message", list(converse(lines))[1:]
        finally:
            server.terminate()


def _ask(client, line, prompt):
    messages = [{"role": message.role, "content": message.content} for message in prompt]
    began, first, reply = time.perf_counter(), None, ""
    options = {"model": "", "max_tokens": REPLY_TOKENS, "temperature": 0, "stream": True}
    for chunk in client.chat.completions.create(messages=messages, **options):
        if text := "".join(choice.delta.content or "" for choice in chunk.choices):
            first, reply = first or time.perf_counter(), reply + text
    return Turn(
        line, 1000 * ((first or time.perf_counter()) - began), reply, prompt, chunk.timings["prompt_n"]
    )
