"""Parts a request about memory into its frame, such as "please forget", and what it is about.

This never decides whether a sentence is a request. A word that is missing here only makes a mask wider.
"""

import re
from dataclasses import replace

from longtalk_server.domain.readings import Statement
from longtalk_server.domain.spans import Span

_WORDS = """
a about actually all also and any anything anywhere are ask before but can could d delete did do don dont
drop earlier erase ever everything for forget from go going have hey i id if in is it just keep kindly know
like ll m me memory mention mentioned message mind more my need next no not note notes now of off oh ok okay
on out please pls question record remember remembering remove s said save say share shared so something sorry
stays stop store t tell thanks that the these thing things this to told want what will wipe would you your
between confidence confidential private promise secret us won.t
"""
_HAN_WORDS = (
    "接下来 下面 刚才 刚刚 之前 以前 关于 记忆 记录 记得 记住 保存 "
    "私下 悄悄 保密 秘密 所有 一切 全部 事情 信息 内容 告诉 麻烦 可以 不要 不用 "
    "请 把 你 我 的 了 吧 啊 吗 哈 也 都 就 再 别 忘 掉 记 删 除 清 下 来 "
    "这 那 句 段 个 件 条 话 事 说 过 跟 要 能 帮 给 从 里 中"
)


def _run_of(words: str, han_words: str) -> re.Pattern[str]:
    longest_first = "|".join(sorted(han_words.split(), key=len, reverse=True))
    return re.compile(rf"(?:\b(?:{'|'.join(words.split())})\b|{longest_first}|[\W_])*+", re.IGNORECASE)


_FRAME, _FRAME_BACKWARDS = _run_of(_WORDS, _HAN_WORDS), _run_of(_WORDS[::-1], _HAN_WORDS[::-1])
_VALUE = re.compile(r"(?<![!-~])(?=[!-~]{0,40}\d)[!-~]{0,80}\w|(?<= )[A-Z][a-z]+", re.ASCII)


def subject_of(request: Statement) -> Span:
    """Returns the span between the frame's two ends. It is empty if the request is all frame."""
    text, span = request.text, request.span
    start = _FRAME.match(text).end()  # type: ignore[union-attr]
    end = len(text) - _FRAME_BACKWARDS.match(text[start:][::-1]).end()  # type: ignore[union-attr]
    return replace(span, start=span.start + start, end=span.start + end)


def restated_in(request: Statement, following: Statement | None) -> list[Span]:
    """Returns what to mask of a request. Before a new value, that is the old one, and not its name."""
    subject, offset = subject_of(request), request.span.start
    if not (following and following.replaces(request)):
        return [subject]
    values = _VALUE.finditer(request.text, subject.start - offset, subject.end - offset)
    old = (found.span() for found in values if found[0] not in following.text)
    return [replace(subject, end=subject.start), *(Span(subject.seq, offset + a, offset + b) for a, b in old)]


def is_bare(request: Statement) -> bool:
    """Whether the request tells nothing itself, as in "can I say something off the record?"."""
    subject = subject_of(request)
    return subject.start == subject.end
