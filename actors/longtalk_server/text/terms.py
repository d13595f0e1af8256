"""English and Chinese text as sentences and as search terms.

English words are stemmed. Chinese is indexed as single characters and overlapping pairs, which
needs no dictionary and so never splits a new term of art in the wrong place.
"""

import re
import unicodedata
from functools import lru_cache
from itertools import pairwise

import Stemmer  # type: ignore[import-not-found]

HAN = "\u3400-\u9fff\u3040-\u30ff"

_HAS_HAN = re.compile(f"[{HAN}]")
_TOKEN = re.compile(rf"[{HAN}]+|[^\W_{HAN}]+(?:(?:[-_./'’]|(?<=\d),(?=\d{{3}}))[^\W_{HAN}]+)*")
# The A of "Model A" is a name. In full width, it is not taken for the article.
_LABEL_A = re.compile(rf"A(?:(?<=[\w,] A)|(?<=[{HAN}]A)|(?=[{HAN}]))(?![A-Za-z\d_-])")
_JOINER = re.compile(r"[-_/]|\.(?!\d)")
_CLITIC = re.compile(r"(?:n['’]t|['’](?:s|m|d|re|ve|ll))$")
_BRITISH = re.compile(
    r"(?<=\w{3}[iy])s(?=(?:e|ed|es|er|ers|ing|ation|ations)$)|(?<=\w{3}o)u(?=r(?:s|ed|ites?)?$)"
)

_FUNCTION_WORDS = """
a about after again all also am an and any are as at be because been before being both but by ca can could
did do does doing done during each ever for from had has have having he her here hers him his how i if in
into is it its just let may me might more most much my myself no nor not now of off on once only or other
our ours out over own please really same shall she should so some such than that the their them then there
these they this those through to too until up us very was we were what when where which while who whom whose
why will with wo would you your yours
"""
_STOP_WORDS = frozenset(_FUNCTION_WORDS.split())
_STOP_HAN = re.compile(
    "什么|怎么样|怎么|多少|哪里|哪儿|那个|这个|来着|一下|请问|我们|你们|他们|[的了吗呢啊呀吧哦嘛啦是我你您他她它这那哪啥很也都就]"
)
_SMALL_TALK = re.compile(
    r"\b(?:ok(?:ay)?|yes|yeah|yep|no|nope|sure|thanks?|thx|hi|hello|hey|bye|goodbye|good|great|nice|cool|fine"
    r"|awesome|wow|lol|(?:ha)+|hm+|oh|noted|got|understood|right|alright|welcome|morning|evening|night|see"
    r"|later|sounds|perfect|lot|today|going|well|cheers|makes sense)\b"
    r"|[你您]好|好的|好吧|谢谢|多谢|感谢|不客气|不用客气|不用谢|再见|拜拜|收到|明白|知道了|没问题|早上好"
    r"|晚安|辛苦|非常|[嗯哈好行对]",
    re.IGNORECASE,
)
_IRREGULAR_FORMS = """
become became, begin began begun, break broke broken, bring brought, build built, buy bought, catch caught,
child children, choose chose chosen, come came, draw drew drawn, drive drove driven, eat ate eaten, feel
felt, find found, fly flew flown, get got gotten, give gave given, go went gone, grow grew grown, hear
heard, hold held, keep kept, know knew known, lose lost, make made, meet met, pay paid, person people, ride
rode, run ran, say said, see saw seen, sell sold, send sent, sing sang sung, speak spoke spoken, spend
spent, swim swam, take took taken, teach taught, tell told, think thought, throw threw thrown, wear wore
worn, win won, write wrote written
"""
_IRREGULAR = {form: forms.split()[0] for forms in _IRREGULAR_FORMS.split(",") for form in forms.split()}
_stemmer = Stemmer.Stemmer("english", 0)


def is_chinese(text: str) -> bool:
    return len(_HAS_HAN.findall(text)) * 6 > len(text)


def width(text: str) -> int:
    """A length in which a Chinese character counts three, which is about what it says."""
    return len(text.encode(errors="replace"))


def terms(text: str) -> list[str]:
    """The text's search terms, in order. "QX-204" gives itself and both of its parts."""
    found: list[str] = []
    for token in _TOKEN.findall(_LABEL_A.sub("Ａ", unicodedata.normalize("NFKC", text))):
        if _HAS_HAN.match(token):
            for run in _STOP_HAN.split(token):
                found += run
                found += map("".join, pairwise(run))
        else:
            found += _word_terms(token)
    return found


@lru_cache(maxsize=50_000)
def _word_terms(token: str) -> tuple[str, ...]:
    word = _CLITIC.sub("", token[:64].casefold()).replace(",", "")
    parts = _JOINER.split(word)
    stems = tuple(_stem(part) for part in parts if part and part not in _STOP_WORDS)
    return (word, *stems) if len(parts) > 1 else stems


def _stem(word: str) -> str:
    return str(_stemmer.stemWord(_IRREGULAR.get(word) or _BRITISH.sub(_american, word)))


def _american(letter: re.Match[str]) -> str:
    return "z" if letter[0] == "s" else ""


def is_character(term: str) -> bool:
    """Whether the term is one Chinese character, which says less than a pair or a word."""
    return len(term) == 1 and bool(_HAS_HAN.match(term))


def drop_small_talk(text: str) -> str:
    return _SMALL_TALK.sub(" ", text)


def is_small_talk(text: str) -> bool:
    """Greetings, thanks, acknowledgements and emoji, with nothing else."""
    return len(text) < 200 and not terms(drop_small_talk(text))


def squeeze(text: str) -> str:
    """A form in which texts that differ only in case, width or spacing are equal."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())
