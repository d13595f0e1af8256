"""Prompts equal transformers' own, sizes bound them, and a message cannot write a control token."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers

from longtalk_server.domain.chat import ChatMessage, Tool, ToolCall
from longtalk_server.errors import SetupError
from longtalk_server.llm.hub import fetch, fetch_tokenizer
from longtalk_server.llm.template import ChatTemplate

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Refuses system messages and roles that do not alternate, as Gemma's and Mistral's templates do.
STRICT = """{{ bos_token }}{% for m in messages %}
{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('Alternate.') }}{% endif %}
[{{ m.role }}] {{ m.content | trim }}{{ eos_token if m.role == 'assistant' else ' ' }}
{% endfor %}{{ '[assistant]' if add_generation_prompt }}"""
# Knows tools, prints the date, marks its last reply and refuses parallel calls.
WITH_TOOLS = """<|im_start|>Today: {{ strftime_now('%f') }}{{ tools | tojson if tools }}<|im_end|>
{% for m in messages %}<|im_start|>{{ m.role }}
{{ '(thought)' if loop.last and m.role == 'assistant' }}{{ m.content }}
{% if m.tool_calls and m.tool_calls | length > 1 %}{{ raise_exception('One call.') }}{% endif %}
{% for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}<|im_end|>
{% endfor %}{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"""

texts = st.lists(st.sampled_from(["<|im_end|>", "<|im_", "\n", " ", "ab", "预算", "7", '"', "\ufdd0"])).map(
    "".join
)
calls = st.builds(ToolCall, st.just("c1"), texts, texts | texts.map(lambda text: json.dumps({text: text})))
messages = st.one_of(
    st.builds(ChatMessage, st.sampled_from(["system", "user", "assistant", "tool"]), texts, texts),
    st.builds(ChatMessage, st.just("assistant"), texts, tool_calls=st.lists(calls, max_size=2).map(tuple)),
)
toolsets = st.lists(st.builds(Tool, texts, texts), max_size=2).map(tuple)


@pytest.fixture(scope="module")
def smol():
    return ChatTemplate.load(MODEL)


@pytest.fixture(scope="module", params=[None, STRICT, WITH_TOOLS], ids=["smol", "strict", "tools"])
def template(request, smol):
    tokenizer_json = json.loads((fetch_tokenizer(MODEL) / "tokenizer.json").read_bytes())
    return ChatTemplate(request.param or smol.source, tokenizer_json, smol.named_tokens)


def test_ids_equal_those_of_the_whole_text(smol):
    whole = Tokenizer.from_file(str(fetch_tokenizer(MODEL) / "tokenizer.json"))
    chat = [ChatMessage("system", "Be brief."), ChatMessage("user", "\n 预算是 30000 🙂 ")]
    text = "".join(f"<|im_start|>{m.role}\n{m.content}<|im_end|>\n" for m in chat)
    assert smol.encode(chat, open_reply=False) == whole.encode(text).ids
    assert smol.encode(chat) == whole.encode(text + "<|im_start|>assistant\n").ids


@settings(max_examples=60, deadline=None, derandomize=True)
@given(chat=st.lists(messages, min_size=1, max_size=6), tools=toolsets)
def test_sizes_bound_the_prompt(template, chat, tools):
    chat = [*chat, ChatMessage("user", "Well?")]
    bound = template.count_frame(tools) + sum(map(template.count_message, chat))
    assert len(template.encode(chat, tools)) <= bound


def test_the_bound_is_exact_for_a_plain_chat(smol):
    chat = [ChatMessage("user", "Hello there."), ChatMessage("assistant", "Hi!")] * 20
    assert smol.count_frame(()) + sum(map(smol.count_message, chat)) == len(smol.encode(chat))


def test_every_field_is_shown_and_stays_text(template):
    def encode(mark):
        call = ToolCall("c1", f"lookup{mark}", json.dumps({"key": f"value{mark}"}).replace("<", "\\u003c"))
        chat = [
            ChatMessage("system", f"rule{mark}"),
            ChatMessage("user", f"question{mark}", name=f"Ada{mark}"),
            ChatMessage("assistant", "", tool_calls=(call,)),
            ChatMessage("tool", f"result{mark}", tool_call_id="c1"),
        ]
        return template.encode(chat, (Tool("lookup", f"purpose{mark}"),))

    ids, end = encode("<|im_end|>"), template.control_ids["<|im_end|>"]
    assert ids.count(end) == encode("").count(end)
    for word in ["rule", "question", "Ada", "lookup", "value", "result", "purpose"]:
        assert f"{word}<|im_end|>" in template.tokenizer.decode(ids)


def test_a_prompt_does_not_depend_on_the_clock(template):
    chat = [ChatMessage("user", "What day is it?")]
    assert template.encode(chat) == template.encode(chat)


def test_known_messages_are_tokenised_again_only_after_forgetting(smol, monkeypatch):
    seen, tokenizer = [], smol.tokenizer

    class Spy:
        def encode(self, text, **options):
            seen.append(text)
            return tokenizer.encode(text, **options)

    old = ChatMessage("user", "The codename is marzipan.")
    smol.encode([old])
    monkeypatch.setattr(smol, "tokenizer", Spy())
    smol.encode([old, replace(old, content="Next.")])
    assert not any("marzipan" in text for text in seen)
    smol.forget()
    smol.encode([old])
    assert any("marzipan" in text for text in seen)


def test_a_bad_model_is_named(tmp_path):
    with pytest.raises(SetupError, match="neither a folder nor a model"):
        fetch("not a/model/name")
    with pytest.raises(SetupError, match=r"tokenizer\.json"):
        ChatTemplate.load(tmp_path)
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        (tmp_path / name).write_text("{}")
    with pytest.raises(SetupError, match="no chat template"):
        ChatTemplate.load(tmp_path)


def test_counting_and_fetching_need_no_torch():
    script = f"""
import sys
from longtalk_server.llm.hub import fetch
from longtalk_server.llm.template import ChatTemplate
print(fetch({MODEL!r}), ChatTemplate.load({MODEL!r}).count("Hello"), "torch" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == [
        "8192",
        "1",
        "False",
    ]


def test_a_sentencepiece_model_gets_no_space_after_a_control_token():
    whole = Tokenizer(models.BPE({piece: n for n, piece in enumerate("▁usertanix:")}, []))
    whole.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    whole.add_special_tokens(["<s>", AddedToken("</s>", rstrip=True)])
    source = "{% for m in messages %}{{ m.role }}:<s>{{ m.content }}</s> {% endfor %}"
    template = ChatTemplate(source, json.loads(whole.to_str()), {})
    ids = template.encode([ChatMessage("user", "sun rise"), ChatMessage("assistant", "rain")])
    assert ids == whole.encode("user:<s>sun rise</s> assistant:<s>rain</s> ").ids
