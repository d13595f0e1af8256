"""Splits a clause such as "model A's batch size is 64" into an entity, an attribute and a value.

This is grammar alone, and gives names to values. Whether the speaker meant one is the reader's to say.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from longtalk_server.text.quantities import NUMBER_WORDS, is_exact
from longtalk_server.text.sentences import trimmed
from longtalk_server.text.terms import HAN, terms, width

MAX_CLAUSE_WIDTH = 400


def _rule(source: str) -> re.Pattern[str]:
    return re.compile(source, re.IGNORECASE)


# What surrounds a statement.
_BREAK = _rule(
    r", (?=\w+(?: \w+){0,2}(?:\s?=| is ))|"
    r"[；;，]|,? (?:and|but|while) (?=(?:the|my|our|its|set) )|,\s+(?=(?:and|but|so|which|can|how|what) )"
    r"|: (?=the )"
)
_LEAD = _rule(
    r"^(?:[\W_]*(?:actually|ok(?:ay)?|well|so|and|but|also|oh|sorry|wait|no(?=,)|yes|now|then|please"
    r"|correction"
    r"|update(?=:)|note(?: that)?|remember(?: that)?|by the way|btw|fyi|for the record|from now on|let's"
    r"|let us"
    r"|on second thoughts?|scratch that|i think)\b|\W*(?:另外|对了|还有|那么|不过|但是|其实|现在|目前|请"
    r"|记住|更正|建议|把|将))*[\s,:：，*•-]*"
)
_TRAIL = _rule(
    r"(?: (?:now|instead|please|then|again|from now on|after all|going forward)|[吧了啊呢哦呀]"
    r"|[\s.!。！,，*]){1,24}+$"
)

# The shapes of an assignment.
_THING = r"(?P<name>[^\s,:=][^,:=]{0,70}?)"
_VALUE = r"(?P<value>\S.*)"
_SET = (
    r"(?:set|chang|updat|rais|lower|increas|decreas|reduc|mov|switch|bump|dropp?|cut|push|extend)(?:e|ed"
    r"|t?ing)?"
)
_FORMS = (
    _rule(rf"^(?:i|we)(?:'re| are|'m| am)? (?:us(?:e|ed|ing)|set|chose) {_THING}\s?=\s?{_VALUE}"),
    _rule(
        rf"^(?:(?:i|we|you)(?:'ve|'ll| have| will| just| can| could| should| might)* )?{_SET} {_THING}"
        rf"(?: from \S+(?: \S+)?)? to {_VALUE}"
    ),
    _rule(
        rf"^{_THING} (?:(?:is|was|has|have|has been|got) )?(?:now )?{_SET}(?: from \S+(?: \S+)?)? to {_VALUE}"
    ),
    _rule(
        rf"^{_THING} (?:is|are|was|were|will be|should be|equals|came out (?:at|as)) (?:now |actually "
        rf"|currently |still )?{_VALUE}"
    ),
    _rule(rf"^{_THING}['’]s (?:now )?(?P<value>[$€£]?\d\S*)$"),
    _rule(r"^(?P<name>[^，：]{2,30}?)(?:大概|大约)[是有在]?(?P<value>[\d一二两三四五六七八九十].*)"),
    _rule(rf"^{_THING}\s?(?:=|: |：)\s?{_VALUE}"),
    _rule(
        rf"^(?:i|we)(?:'ll| will|'re| are|'m| am)? (?:us(?:e|ed|ing)|have|chose|measured) an? {_THING} of "
        rf"{_VALUE}"
    ),
    _rule(
        r"^(?P<name>[^，：]{2,30}?)(?:现在|目前|已经|应该|最终|就)*(?:从.{1,12}?)?"
        r"(?:(?:[改换设定调]|设置|调整|修改|更新|提高|降低|增加|减少)[成为到]|(?<![不但还可于总要只而或])是"
        r"|(?<![因认以作成行称])为)(?P<value>.+)"
    ),
)

# What may be a name or a value, and whose it is.
_NO_NAME = _rule(
    r"\b(?:i|you|we|he|she|they|it|this|that|these|those|there|here|what|which|who|how|why|when|where|all"
    r"|everything|something|thing|problem|question|point|is|are|was|to|not|and|but|because)\b"
    r"|^(?:[我你他她它这那]们?|[这那][个些里样]|问题|关键|主要|特别|尤其|真的?|[^的]*[真都也还就正])$"
    r"|[想觉说帮找]|[+*^]|^from "
)
_NO_VALUE = _rule(
    r"^(?:not|no longer|so|very|really|too|such|just|quite|pretty|like|what|how|that|to|about (?!\d)|\w+ing"
    r"|\w+(?:ful|ous|ly|ial|ant|ent|able|ible|ive)$|good|great|nice|fine|bad|hard|easy|awesome|cool|off|over"
    r"|open|done"
    r"|a |an |my |the )\b|^(?:个|一个|不|很|非常|太|什么|多少)"
)
_VALUE_END = _rule(
    r",\s|\s[-–—(]\s?(?=[a-z]{3})|\s(?:because|since|so|but|which|when|instead of|rather than|not|as)\s"
)
_OWNED = _rule(r"^(?P<entity>.+?)(?:['’]s |的)(?P<attribute>[^的]+)$")
_OWNED_AFTER = _rule(r"^(?P<attribute>.+?) (?:of|for|in|on) (?P<entity>.+)$")
_SCOPE = _rule(r"^(?:for|in|on|with|对于|关于|在)\s?(?P<entity>[^,，]{1,40}?)(?:[中里上]|来说)?[,，]\s?")
_SCOPE_AFTER = _rule(r"^(?P<value>.+?) for (?P<entity>[^,]{1,40})$")
_ARTICLE = _rule(r"^(?:(?:the|my|our|a|an|new|current|final)\s+|我们?的|新的?)+")

_NUMBER_WORD = _rule(rf"\b(?:{NUMBER_WORDS})\b")
_PROPER = re.compile(rf"^[A-Z\"“'`]|^[^\s{HAN}]+$|[{HAN}]")


@dataclass(frozen=True, slots=True)
class Assignment:
    entity: str
    attribute: str
    value: str


def clauses(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The bounds of a sentence's clauses. An opening such as "对于模型A，" stays with its clause."""
    scope = _SCOPE.match(text[start:end])
    for mark in _BREAK.finditer(text, start + (scope.end() if scope else 0), end):
        yield from trimmed(text, start, mark.start())
        start = mark.end()
    yield from trimmed(text, start, end)


def bare(clause: str) -> str:
    """Without the "actually" before it and the "now" after."""
    return _TRAIL.sub("", _LEAD.sub("", clause))


def assignment(clause: str) -> Assignment | None:
    """Returns the value that the clause gives to a named thing, if it has such a shape."""
    clause = bare(clause)
    entity = ""
    if scope := _SCOPE.match(clause):
        entity, clause = scope["entity"], bare(clause[scope.end() :])
    for form in _FORMS:
        if not (found := form.match(clause)):
            continue
        name, value = (
            found["name"].strip(" *`"),
            _TRAIL.sub("", _VALUE_END.split(found["value"])[0]).strip(" *"),
        )
        if is_exact(value) and not entity and (scope := _SCOPE_AFTER.match(value)):
            entity, value = scope["entity"], scope["value"]
        if _is_name(name) and _is_value(value, introduced=bool(_ARTICLE.match(name) or _OWNED.match(name))):
            name = _ARTICLE.sub("", name)
            if owned := _OWNED.match(name) or _OWNED_AFTER.match(name):
                entity, name = f"{entity} {_ARTICLE.sub('', owned['entity'])}".strip(), owned["attribute"]
            return Assignment(_ARTICLE.sub("", entity).strip(), name.strip(), value)
    return None


def _is_name(name: str) -> bool:
    return (
        len(name.split()) <= 8 and not _NO_NAME.search(name) and any(map(str.isalpha, "".join(terms(name))))
    )


def _is_value(value: str, *, introduced: bool) -> bool:
    """An exact value speaks for itself; a word is a value only of "the X", "my X" or "Y's X"."""
    if not value or width(value) > 80 or (_NO_VALUE.match(value) and not value.istitle()):
        return False
    if is_exact(value) or _NUMBER_WORD.match(value):
        return len(value.split()) <= 8
    return introduced and len(value.split()) <= 4 and bool(_PROPER.search(value))
