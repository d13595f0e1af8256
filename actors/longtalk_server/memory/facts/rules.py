"""Tells a clause that binds the conversation from one that only sounds like it.

"Never call after nine" is a constraint. "Never had the chance" and "a must-read" are not, and
"my colleague must avoid nuts" binds somebody else.
"""

import re
from typing import Literal

from longtalk_server.memory.facts.statements import bare
from longtalk_server.text.terms import terms


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_FEELING = r"(?:\w{2,}ing|\w+ful|so|such|too|very|really|an?|good|great|nice|glad|happy|fun|hard|tough|proud)"
# After "always", "never" or "don't", these words tell a story or cheer someone on.
_NO_ORDER = (
    rf"(?:{_FEELING}|\w+[^e\W]ed|\w{{3,}}[^p\W]ly|had|been|got|was|were|saw|seen|heard|knew|thought|felt"
    r"|did|done|went|here|there|the|on|in|up|to|have|you|mind|love|remember|forget|worry|know|think|give up"
    r"|hesitate|quit|(?:let|stop|miss|lose)(?! the\b)|get (?:me|down|\w+ed)|be (?:afraid|shy|\w+ed))\b"
)
_HARD = _any(
    r"(?<!\bit )(?<!\bthat )(?<!\ba )\bmust(?:n['’]t)? "
    rf"(?!(?:say|admit|feel|have (?:been|felt|\w+ed)|be {_FEELING})\b)",
    r"\bit must (?:not|never|stay|be (?:under|below|above|at|in|within|\d|\w+e[dn]\b))",
    rf"^(?:you (?:should |can )?)?(?:always|never|don['’]t|do not) (?!{_NO_ORDER})\w",
    r"^(?:only (?:use|reply|answer|write|send|call|contact)|make sure|under no|keep .{1,40} (?:under"
    r"|below) \S*\d)",
    r"\bat the latest\b|\bno (?:later|earlier) than\b|^no \w+(?: \w+)?,? (?:ever|allowed)\b",
    r"\b(?:should never|(?:is|are) not allowed|is (?:required|mandatory|forbidden))\b",
    r"\b(?:cannot|can['’]t|not) (?:exceed|go (?:over|above|below))\b",
    r"\b(?:has|have|needs?) to (?:be|stay) (?:under|below|above|within|at (?:most|least))\b",
    r"\ballergic to\b|\bi(?:['’]m| am) (?:vegan|vegetarian)|\b(?:can['’]t|cannot) (?:eat|drink|spend|use"
    r"|accept)\b",
    r"必须|务必|一定要|只能用|只可以|只用|禁止|严禁|不允许|不许|千万别|过敏",
    r"不得(?![不了])|不准(?!确)|(?<!要)不要(?![紧客担])|(?<!能)不能(?![不说])|^别(?![的人客担])",
)
_CHOICE = _any(
    r"^(?:use|ship|send|deliver|avoid|stop using|reply|answer|respond|stick to|go with|switch to)\b",
    r"^write (?!(?:an?|me|us|some)\b)",  # "Write a poem" is a task, and "write in French" a choice.
    r"^(?:call me|keep (?:the|all|answers|replies|it (?:short|brief|under)))\b",
    r"^(?:i|we)(?:['’](?:d|ve|ll)| would| have| will)? (?:prefer|decided|agreed|go with|rather)\b",
    r"^(?:我们?)?(?:决定|选择|采用|使用|改用|用(?![户起了过])|最好|希望)",
)
_SOMEONE_ELSE = _any(
    r"^(?:he|she|they)\b",
    r"^(?:my|our|his|her|a) (?:\w+ )?(?:colleague|coworker|friend|boss|wife|husband|partner|son|daughter"
    r"|mother|mom|father|dad|sister|brother|neighbou?r|roommate|kid|child)",
    r"^(?:[他她]|我?的?(?:同事|朋友|老板|上司|同学|室友|邻居|妻子|丈夫|老[婆公]|儿子|女儿|孩子"
    r"|[妈爸哥姐弟妹]))",
)
_REASON = _any(r",? (?:because|since)\b", r", (?:it|that|they|as|so)\b", r"，(?:因为|太|那样)")
_STANCE = _any(
    r"\b(?:must(?:n['’]t)?|always|never|don['’]t|avoid|stop|longer|any ?more)\b",
    r"必须|务必|一定要|禁止|不要|不能|不再|绝对|千万|别|再",
)


def ruling(clause: str) -> Literal["constraint", "decision", "triple"] | None:
    """Whether the clause binds the conversation, states a choice, or only tells of another's rule."""
    clause = bare(clause)
    if _HARD.search(clause) and _subject(clause):
        return "triple" if _SOMEONE_ELSE.match(clause) else "constraint"
    return "decision" if _CHOICE.match(clause) and _subject(clause) else None


def rule_key(text: str) -> str:
    """What a rule is about, whether it demands or forbids it."""
    return " ".join(_subject(text)) + "|rule"


def _subject(clause: str) -> list[str]:
    """A reason that trails the rule is no part of its subject."""
    clause = bare(clause)
    trigger = _HARD.search(clause) or _CHOICE.match(clause)
    if trigger and (reason := _REASON.search(clause, trigger.end())):
        clause = clause[: reason.start()]
    return sorted(set(terms(_STANCE.sub(" ", clause))))
