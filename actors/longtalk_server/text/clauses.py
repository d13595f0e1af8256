"""Finds the independent claims of a sentence, as in "I'm 34, live in Leeds and have two cats".

A cut needs a claim on both sides. Lists, addresses, conditions and consequences therefore stay whole.
"""

import re
from itertools import pairwise

_REACH = 80
"""How many characters on each side of a joint are looked at, which keeps the time linear."""

_VERBS = """
bought come cook drink drive earn eat enjoy got grew hate keep know like live love make need own pay play
prefer rent run sleep smoke speak study studie suffer take teach teache use want wear weigh work go goe went
"""
_VERB = (
    rf"(?:(?:{'|'.join(_VERBS.split())})s?|am|is|are|was|were|ha(?:ve|s|d)(?:n['’]?t)?"
    r"|do(?:es)?(?:n['’]?t| not)|can(?:['’]?t|not)?|will|won['’]t"
    r"|moved|started|joined|stopped|turned|lived|worked|studied)\b"
)
_STATE = r"(?:allergic|married|divorced|single|pregnant|retired|diabetic|vegan|vegetarian|based|born|aged)\b"
_ADVERB = r"(?:(?:also|now|still|just|never|always|only|currently|usually|really|recently) )?"
_PRONOUN = r"(?:I|im|ive|we|s?he|they|you)(?:['’]\w+)? \w"
_JOINT = re.compile(
    r"(?:[,;] (?:and |but |plus )?| (?:and|but) )|[，；](?:而且|并且|另外|但是|不过)?|,(?=[^\x00-\x7f])"
)
_OWN_SUBJECT = re.compile(
    rf"{_ADVERB}(?:{_PRONOUN}|(?:my|our|your|his|her|their|the)(?: [\w'’-]+){{1,3}}? {_VERB})", re.IGNORECASE
)
_SHARED_SUBJECT = re.compile(rf"{_ADVERB}(?:{_VERB} \w|{_STATE})", re.IGNORECASE)
_CLAIM = re.compile(rf"\b(?:{_PRONOUN}|{_VERB}|{_STATE})|\w['’]s \d", re.IGNORECASE)
_INFINITIVE = re.compile(rf"\b(?:to|can|can['’]t|will|should|must|don['’]t) {_VERB}", re.IGNORECASE)
_LEADS_UP = re.compile(
    r"\W*(?:(?:if|when|whenever|since|because|as|given|although|though|unless|while|after|before|now that"
    r"|just so|got it|you know|I mean|I see|to be)\b"
    r"|如果|要是|假如|因为|由于|既然|虽然|只要|除非|考虑到|鉴于|对了|好了|算了|是的|不对|不是$)",
    re.IGNORECASE,
)
_CHINESE_CLAIM = re.compile(
    r"[是有在住养爱吃喝做叫姓信开].|喜欢|讨厌|过敏|上班|工作|结婚|离婚|怀孕|单身|月薪|年薪|身高|体重|岁"
)
_PAUSE = re.compile(r"[,;] | [-–—] |[，；]|(?<=[^\x00-\x7f]) (?![ -~])| (?=(?:so|because|as|since|but) )")
_FOLLOWS = re.compile(r"所以|因此|因为|就|才|请|别|不然|否则|一[吃碰喝]|吃了|帮我|尤其|特别是|也就是")
_CLAIMS_FORM = re.compile(
    r"(?:my|our|his|her|their|its|the)(?: [\w'’-]+){1,3}? [a-z]+[^\Ws]s (?!of\b)\w|[一-鿿]{4}", re.IGNORECASE
)
_PLACE = re.compile(r"[省市区县镇村路街巷弄楼栋室]\W*$|\d(?:号|单元)")


def clauses(text: str, *, loosely: bool = False) -> list[tuple[int, int]]:
    """Returns the bounds of each claim, without the words that join them. A simple sentence is one claim.

    `loosely` also cuts before what only has a claim's form, for a caller that judges each piece itself.
    """
    found, start = list[tuple[int, int]](), 0
    for (_, joint_start), (joint_end, end) in pairwise(between_joints(text)):
        before = text[start : min(joint_start, start + _REACH)]
        after = text[joint_end : min(end, joint_end + _REACH)]
        if _stand_apart(before, after) or (loosely and _may_stand_apart(before, after)):
            found.append((start, joint_start))
            start = joint_end
    return [*found, (start, len(text))]


def between_joints(text: str) -> list[tuple[int, int]]:
    """Returns the bounds of what lies between commas, "and" and "but"."""
    edges = [0, *(edge for joint in _JOINT.finditer(text) for edge in joint.span()), len(text)]
    return [*zip(edges[::2], edges[1::2], strict=True)]


def stretches(text: str) -> list[str]:
    """Cuts at every pause and before every reason or consequence, whether or not the pieces stand alone."""
    return [each for each in _PAUSE.split(text) if each.strip()]


def _holds_claim(text: str) -> bool:
    return bool(_CLAIM.search(text) or _CHINESE_CLAIM.search(text))


def _may_stand_apart(before: str, after: str) -> bool:
    is_tied = _LEADS_UP.match(before) or _FOLLOWS.match(after) or _PLACE.search(after)
    return not is_tied and bool(_holds_claim(before) and _CLAIMS_FORM.match(after))


def _stand_apart(before: str, after: str) -> bool:
    main = re.split(r", |，", before, maxsplit=1)[1:] if _LEADS_UP.match(before) else [before]
    if not main or not _holds_claim(main[0]):
        return False
    if _CHINESE_CLAIM.search(after):
        return not _FOLLOWS.match(after)
    return bool(
        _OWN_SUBJECT.match(after) or (_SHARED_SUBJECT.match(after) and not _INFINITIVE.search(before))
    )
