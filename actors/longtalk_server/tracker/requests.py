"""Parts a request to forget from whatever else its sentence says, as in "forget X, it's Y now"."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np

from longtalk_server.domain.readings import Statement
from longtalk_server.domain.vectors import Vectors
from longtalk_server.text.cues import is_offhand, may_ask_to_hide
from longtalk_server.text.identifiers import names_identifier

StretchRole = Literal["request", "replacement", "other"]
ROLES: tuple[StretchRole, ...] = get_args(StretchRole)
MAX_JOINTS = 12
CUT_COST = 2.0
"""How much likelier, in nats, a cut must make the tokens' roles."""

_JOINT = re.compile(
    r"(?: ?[,;，；—–] ?+(?<!\d,)| --? | (?=(?:and|but|then|so|it['’]?s)\b)|(?<=[^\x00-\x7f]) )"
    r"(?:(?:oh|and|but|then|so|also|because) |然后|另外|但是|不过|还有|顺便)*+",
    re.IGNORECASE,
)
_NEXT_MATTER = re.compile(r"\W*(?:and )?(?:then|also|next)\b|\W*(?:然后|另外|还有|顺便|再)", re.IGNORECASE)


class Stretch(NamedTuple):
    start: int
    end: int
    role: StretchRole


def may_set_aside(sentence: str, parts: Sequence[Stretch], following: Statement | None) -> bool:
    """Whether a request has the shape of "forget my bad knee, which trail is best?".

    To tell whether the work bears on the fact takes knowledge of the world, which no small model has. So an
    offhand request that leads straight to other talk is never certain, unless its target is an identifier.
    """
    asked = next((each for each in parts if each.role == "request"), Stretch(0, len(sentence), "request"))
    request = sentence[asked.start : asked.end]
    if not is_offhand(request) or names_identifier(request):
        return False
    if any(each.role == "replacement" for each in parts):
        return False
    if asked.end < len(sentence):
        rest = sentence[asked.end :]
    elif following and following.act in ("ask", "task"):
        rest = following.text
    else:
        return False
    return not (_NEXT_MATTER.match(rest) or (may_ask_to_hide(rest) and not is_offhand(rest)))


def parts_of(text: str, offsets: Sequence[tuple[int, int]], chances: Vectors) -> tuple[Stretch, ...]:
    """Returns the likeliest parts in order, or none if the whole text is the request.

    `chances` holds each token's log probability of each role. The request is one stretch between joints.
    """
    joints = [joint.span() for joint in _JOINT.finditer(text) if joint.start() and joint.end() < len(text)]
    del joints[MAX_JOINTS:]
    ends = np.array([end for _, end in offsets])

    def fits(start: int, end: int) -> Vectors:
        totals: Vectors = chances[(ends > start) & (ends <= end)].sum(axis=0)
        return totals

    best, found = -np.inf, list[Stretch]()
    for before, start in [(0, 0), *joints]:
        for end, after in [(len(text), len(text)), *(joint for joint in joints if joint[0] > start)]:
            parts, score = [Stretch(start, end, "request")], fits(start, end)[0]
            # A joint that is cut out counts as what fits it best, so that cutting gains nothing there.
            score += fits(before, start).max() + fits(end, after).max()
            for rest in (0, before), (after, len(text)):
                if rest[0] < rest[1]:
                    role = 1 + int(fits(*rest)[1:].argmax())
                    parts.append(Stretch(*rest, ROLES[role]))
                    score += fits(*rest)[role] - CUT_COST
            if score > best:
                best, found = score, parts
    return tuple(sorted(found)) if len(found) > 1 else ()
