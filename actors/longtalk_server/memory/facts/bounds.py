"""Lets grammar settle where a slot's free text begins, as in "change the address to 7 Mill Lane".

The slot reader doubts the bounds of words that it has never seen. The value would then be filed under its own
name, beside the slot that it was meant for.
"""

from collections.abc import Mapping, Sequence

from longtalk_server.domain.readings import Reading
from longtalk_server.memory.facts.stances import Stance
from longtalk_server.memory.facts.values import stated_values
from longtalk_server.memory.facts.wording import Contender, cues_of
from longtalk_server.text.concepts import Concepts

Judged = Sequence[tuple[Contender, Mapping[Stance, float]]]
PLAUSIBLE = 0.01
"""Grammar settles only bounds to which the slot reader gives this chance."""


def with_bounds_settled(judged: Judged, reading: Reading, concepts: Concepts) -> Judged:
    """Of the stretches that open with a value given to a slot by name, the likeliest is taken as no miss.

    Whether it is set, refused or only mentioned is still for the slot reader to say. A value needs a figure,
    since "my address is wrong" has the same grammar.
    """
    settled = list(judged)
    free = [at for at, (each, odds) in enumerate(judged) if each.is_free and odds["misses"] <= 1 - PLAUSIBLE]
    given = (fact for said in reading.statements for fact in stated_values(said, concepts)) if free else ()
    for fact in (each for each in given if any(map(str.isdigit, each.value))):
        opening = [
            at
            for at in free
            if cues_of((each := judged[at][0]).spec).fullmatch(fact.title)
            and fact.span.start <= each.start < fact.span.end
            and each.value.startswith(fact.value)
        ]
        if opening:
            at = min(opening, key=lambda at: judged[at][1]["misses"])
            contender, odds = judged[at]
            given_bounds = {stance: chance / (1 - odds["misses"]) for stance, chance in odds.items()}
            settled[at] = contender, given_bounds | {"misses": 0}
    return settled
