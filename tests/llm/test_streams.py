"""Reading an upstream's stream."""

import asyncio
import json

from hypothesis import given
from hypothesis import strategies as st

from longtalk_server.contracts.decode import Context, Generation, Sampling, Text
from longtalk_server.domain.chat import ChatMessage
from longtalk_server.llm.upstream.chunks import StreamedReply
from longtalk_server.llm.upstream.decoder import UpstreamDecoder
from longtalk_server.settings.sections import RemoteSettings

DELTAS = [{}, {"role": "assistant"}, {"reasoning": "Hm"}, {"refusal": "No"}, {"annotations": [1]}]
CHOICES = [{}, {"finish_reason": None}, {"finish_reason": "stop"}, {"logprobs": {"content": [1]}}]
REPLIES = [{}, {"id": "a"}, {"id": "b", "obfuscation": "x"}, {"usage": {"completion_tokens": 2}}]
RUNS = st.tuples(
    *map(st.sampled_from, (REPLIES, CHOICES, DELTAS)),
    st.lists(st.sampled_from(["Hi", "", None, "\ud83d", "\ude00"]), max_size=3),
)


@given(st.lists(RUNS, max_size=4))
def test_chunks_that_differ_only_in_text_give_what_reading_each_would(runs):
    quick, thorough = StreamedReply(), StreamedReply()
    for reply, choice, delta, texts in runs:
        for text in texts:
            chunk = reply | {"choices": [choice | {"delta": delta | {"content": text}}]}
            thorough._plain_frame = None
            assert quick.take(chunk) == thorough.take(chunk)
    assert (quick.ending()[:-1], quick.usage) == (thorough.ending()[:-1], thorough.usage)


async def test_a_reply_counts_if_the_upstream_hangs_up_right_after_it():
    chunk = json.dumps({"choices": [{"delta": {"content": "Bye"}, "finish_reason": "stop"}]})
    events = f"data: {chunk}\n\ndata: [DONE]\n\n"
    head = "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"

    async def answer(reader, writer):
        await reader.readuntil(b"}")
        writer.write(f"{head}{len(events):x}\r\n{events}\r\n".encode())
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1") as server:
        decoder = UpstreamDecoder(
            f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", "m", RemoteSettings()
        )
        generation = Generation("one", Context("default", "talk", (ChatMessage("user", "Hi"),)), Sampling(4))
        outputs = [output async for output in decoder.generate(generation)]
        await decoder.close()
    assert (Text("Bye") in outputs, outputs[-1].reason) == (True, "stop")
