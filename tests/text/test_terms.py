"""The search terms of English and Chinese text."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longtalk_server.text.amounts import amounts
from longtalk_server.text.terms import is_small_talk, terms


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("我在成都学吉他", "成都"),
        ("我在成都学吉他", "吉他"),
        ("今年的就业形势", "就业"),
        ("这次的目的是什么", "目的"),
        ("他去了那不勒斯的酒吧", "那不勒斯"),
        ("他去了那不勒斯的酒吧", "酒吧"),
    ],
)
def test_a_chinese_word_that_holds_a_function_word_stays_whole(text, word):
    assert word in terms(text)


def test_chinese_function_words_are_dropped():
    assert terms("他们也都是我的了吗") == []


def test_a_term_that_no_dictionary_has_is_found_in_any_sentence():
    assert set(terms("岚芯酶")) <= set(terms("我们改用岚芯酶处理样品"))


@pytest.mark.parametrize(
    ("text", "term"),
    [
        ("I write C++ at work.", "c++"),
        ("Mostly C/C++17.", "c++"),
        ("我用C#写的", "c#"),
        ("Ask IT about that.", "it"),
        ("a US-based firm", "us"),
        ("The WHO said so.", "who"),
        ("We marry in May.", "may"),
        ("see you in may", "may"),
        ("May is my aunt.", "may"),
        ("I met Will there.", "will"),
        ("Will phoned.", "will"),
    ],
)
def test_a_name_that_looks_like_a_function_word_or_a_letter_is_a_term(text, term):
    assert term in terms(text)
    assert "c" not in terms(text.replace("C/", ""))


@pytest.mark.parametrize("text", ["May I have it?", "Will you let us?", "It may be.", "WHAT IS IT FOR"])
def test_english_function_words_are_dropped(text):
    assert terms(text) == []


@pytest.mark.parametrize("text", ["杭州的仓库 🙂", "Café Müller"])
def test_escapes_give_the_terms_that_they_stand_for(text):
    assert terms(json.dumps(text)) == terms(json.dumps(json.dumps(text))) == terms(text)


def test_a_word_that_holds_a_greeting_is_no_small_talk():
    assert is_small_talk("好的，哈哈，谢谢你")
    assert not is_small_talk("行了吗，酒吧")


@given(st.text(st.sampled_from("\\ud80一两十万点负零-.,1e 天A+#") | st.characters()))
def test_any_text_can_be_read(text):
    assert all(terms(text))
    assert all(amount.restates(amount) for amount in amounts(text))
