"""Prompts and replies in published chat templates, over a tokenizer of bytes and their control tokens."""

import json
import os
import re
import zipfile
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from longtalk_server.contracts.decode import Context, Reasoning, Sampling, Text
from longtalk_server.decode.engine import prompt_tokens
from longtalk_server.decode.kv.pool import common_prefix
from longtalk_server.decode.reply import Reply
from longtalk_server.domain.chat import ChatMessage, Tool, ToolCall
from longtalk_server.llm.template import ChatTemplate

CONTROL = re.compile(
    r"<\|[\w\"]+\|?>|<\w+\|>|<｜\w+｜>|</?(?:tool_call|think|arg_key|arg_value)>|\[/?[A-Z_]+\]|</s>"
)
ENDS = ("<|im_end|>", "</s>", "<|call|>", "<|eot_id|>", "<|tool_response>")
KINDS = {"zip": "string", "nights": "integer", "guest": "object"}
TOOLS = (Tool("book", "Books.", json.dumps({"properties": {k: {"type": v} for k, v in KINDS.items()}})),)
ARGUMENTS = {"zip": "75001", "nights": 2, "guest": {"notes": ["北京, a: b", True]}}
CHAT = tuple(
    ChatMessage(role, text)
    for role, text in [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello."), ("user", "Book it")]
)


def load(name):
    if not (wheel := os.environ.get("LONGTALK_TEST_TEMPLATES")):
        pytest.skip("LONGTALK_TEST_TEMPLATES does not name a wheel of trl")
    source = zipfile.Path(Path(wheel), f"trl/chat_templates/{name}.jinja").read_text("utf-8")
    tokenizer = Tokenizer(
        models.BPE({char: at for at, char in enumerate(pre_tokenizers.ByteLevel.alphabet())}, [])
    )
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    tokenizer.add_special_tokens(sorted({*CONTROL.findall(source), "</s>"}))
    return ChatTemplate(
        source, json.loads(tokenizer.to_str()), {"bos_token": "", "eos_token": "</s>"}
    ), tokenizer


def read(template, tokenizer, text, prompt=()):
    reply = Reply(template, Sampling(1), TOOLS, prompt)
    pieces = [piece for token in tokenizer.encode(text).ids for piece in reply.add(token)] + reply.finish()
    thought, said = ("".join(p.text for p in pieces if isinstance(p, kind)) for kind in (Reasoning, Text))
    return (
        thought,
        said.strip(),
        [(p.name, json.loads(p.arguments)) for p in pieces if isinstance(p, ToolCall)],
    )


@pytest.mark.parametrize(
    "name",
    ["mistral_medium_3_5", "mistral_v2", "qwen3", "qwen3_coder", "qwen3_5_think",
     "glm4moe", "glm5", "gemma4", "gptoss", "llama3_1"],
)  # fmt: skip
def test_sizes_bound_a_prompt_and_the_templates_own_call_is_read_back(name):
    template, tokenizer = load(name)
    prompt = template.encode(CHAT, TOOLS)
    assert len(prompt) <= template.count_frame(TOOLS) + sum(map(template.count_message, CHAT))
    called = ChatMessage("assistant", "", tool_calls=(ToolCall("call00001", "book", json.dumps(ARGUMENTS)),))
    before, whole = (
        tokenizer.decode(ids, False)
        for ids in (prompt, template.encode([*CHAT, called], TOOLS, open_reply=False))
    )
    written = whole[common_prefix(before, whole) :]
    written = re.split("|".join(map(re.escape, ENDS)), written)[0]
    assert read(template, tokenizer, written) == ("", "", [("book", ARGUMENTS)])


@pytest.mark.parametrize(
    ("name", "written", "expected"),
    [
        ("qwen3", "<think>\nA greeting.\n</think>\n\nHello!", ("A greeting.", "Hello!", [])),
        ("deepseek_r1_distill", "A greeting.\n</think>\n\nHello!", ("A greeting.", "Hello!", [])),
        (
            "gptoss",
            "<|channel|>analysis<|message|>A greeting.<|end|>"
            "<|start|>assistant<|channel|>final<|message|>Hello!",
            ("A greeting.", "Hello!", []),
        ),
        (
            "gptoss",
            "<|channel|>analysis<|message|>Book.<|end|>"
            "<|start|>assistant<|channel|>commentary to=functions.book "
            '<|constrain|>json<|message|>{"nights": 2}',
            ("Book.", "", [("book", {"nights": 2})]),
        ),
    ],
)
def test_reasoning_is_set_apart(name, written, expected):
    template, tokenizer = load(name)
    assert read(template, tokenizer, written, template.encode(CHAT, thinks=True)) == expected


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5_think", "gptoss", "glm4moe", "gemma4", "llama3_1"])
def test_what_is_warmed_after_a_reply_is_how_the_next_prompt_begins(name):
    template, tokenizer = load(name)
    warmed = prompt_tokens(template, Context("t", "s", CHAT[:-1]), None)
    assert "Hello." in tokenizer.decode(warmed)
    assert template.encode(CHAT)[: len(warmed)] == warmed
