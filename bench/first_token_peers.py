"""What `first_token.py` compares with: the same weights without Longtalk. Times are in milliseconds."""

import os
import time
from itertools import islice

from longtalk_server.contracts.decode import Context, Generation, Sampling, Text
from longtalk_server.domain.chat import ChatMessage

REPLY_TOKENS = 16


async def _answer(decoder, session, messages, max_tokens):
    """The first token's time, and the reply."""
    began, first, reply = time.perf_counter(), None, ""
    async for output in decoder.generate(
        Generation("", Context("", session, messages), Sampling(max_tokens))
    ):
        first = first or time.perf_counter()
        reply += output.text if isinstance(output, Text) else ""
    return 1000 * (first - began), reply


async def same_prompts(decoder, prompts):
    """The bare engine, on prompts that the server sent. All but the last message of each is cached."""
    times = []
    for prompt in prompts:
        await decoder.warm(Context("", "same", prompt[:-1]))
        times.append((await _answer(decoder, "same", prompt, 1))[0])
    return times


async def full_history(decoder, history, texts):
    """The bare engine. The first turn encodes all of the history, and the others find it cached."""
    times = []
    for text in texts:
        history = (*history, ChatMessage("user", text))
        ms, reply = await _answer(decoder, "full", history, REPLY_TOKENS)
        times.append(ms)
        history = (*history, ChatMessage("assistant", reply))
    return times


def sliding_llama(gguf, template, budget, history, texts):
    """llama.cpp with its prompt cache, on the newest messages that fit the budget."""
    from llama_cpp import Llama  # `pip install llama-cpp-python` compiles it for this machine.

    threads, times = os.cpu_count(), []
    llama = Llama(str(gguf), n_ctx=budget + 64, n_threads=threads, n_threads_batch=threads, verbose=False)
    for text in texts:
        history = (*history, ChatMessage("user", text))
        while len(ids := template.encode(history)) > budget:
            history = history[1:]
        began, tokens = time.perf_counter(), llama.generate(ids, temp=0)
        reply = [next(tokens)]
        times.append(1000 * (time.perf_counter() - began))
        reply += islice(tokens, REPLY_TOKENS - 1)
        history = (*history, ChatMessage("assistant", llama.detokenize(reply).decode(errors="ignore")))
    return times[1:]
