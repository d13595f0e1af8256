"""English and Chinese text as search terms.

English words are stemmed. Chinese is divided into words, and its function words are dropped. What is
left is indexed as words, as single characters and as overlapping pairs. The pairs find a new term of
art, which the dictionary would divide in the wrong place.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import Stemmer  # type: ignore[import-not-found]

from longtalk_server.text.segmenting import HAN as HAN
from longtalk_server.text.segmenting import blank_words, chinese_words

_HAS_HAN = re.compile(f"[{HAN}]")
_TOKEN = re.compile(
    rf"[{HAN}]+|[^\W_{HAN}]+(?:(?:[-_./'’]|(?<=\d),(?=\d{{3}}))[^\W_{HAN}]+)*"
    r"(?:(?<=[A-Za-z])\+\+(?![A-Za-z])|(?<=(?<![A-Za-z\d])[A-Za-z])#(?![A-Za-z\d]))?"
)
_ESCAPES = re.compile(r"(?:\\{1,4}u[\da-fA-F]{4})+")
# The A of "Model A" is a name. In full width, it is not taken for the article.
_LABEL_A = re.compile(rf"A(?:(?<=[\w,] A)|(?<=[{HAN}]A)|(?=[{HAN}]))(?![A-Za-z\d_-])")
_MODAL = re.compile(
    r"\bMay(?= (?:I|we|you|he|she|it|they|the|this|that|all|your|my|our|be|have|not|need|as)\b)"
    r"|(?<![a-z,] )\bWill(?= (?!(?:is|was|has|had|and|does|did|says|said|[a-z]+[^e]ed)\b)[A-Za-z])"
)
_MONTH_OF_MAY = re.compile(r"\b(?:in|of|since|until|by|early|late|mid|last|next)[ -]may\b|\bmay \d")
_JOINER = re.compile(r"[-_/]|\.(?!\d)")
_CLITIC = re.compile(r"(?:n['’]t|['’](?:s|m|d|re|ve|ll))$", re.IGNORECASE)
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
_NAMES = ("May", "Will")
_STOP_HAN = re.compile(
    "什么|怎么样|怎么|多少|哪里|哪儿|那个|这个|来着|一下|请问|我们|你们|他们|[的了吗呢啊呀吧哦嘛啦是我你您他她它这那哪啥很也都就]"
)
_SMALL_TALK = re.compile(
    r"(?<!\w)(?=\w)(?i:ok(?:ay)?|yes|yeah|yep|no|nope|sure|thanks?|thx|hi|hello|hey|bye|goodbye|good|great"
    r"|nice|cool|fine|awesome|wow|lol|(?:ha)+|hm+|oh|noted|got|understood|right|alright|welcome|morning"
    r"|evening|night|see|later|sounds|perfect|lot|today|going|well|cheers|makes sense)\b"
    rf"|(?=[{HAN}])(?:[你您]好|好的|好吧|谢谢|多谢|感谢|不客气|不用客气|不用谢|再见|拜拜|收到|明白|知道了"
    r"|没问题|早上好|晚安|辛苦|非常|[嗯哈好行对])"
)
_LONG_WORD = re.compile(r" ([a-z]{6,})[ .,]")
"""It is too long to be a part of a phrase of small talk."""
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
    """Returns the length in UTF-8 bytes, since a Chinese character says about as much as three letters."""
    return len(text.encode(errors="replace"))


def terms(text: str) -> list[str]:
    """The text's search terms, in order. "QX-204" gives itself and both of its parts."""
    text = case_names(_LABEL_A.sub("Ａ", unicodedata.normalize("NFKC", unescape(text))))
    shouts = text.isupper() and text.isascii() and text.count(" ") > 1
    found: list[str] = []
    for token in _TOKEN.findall(text.lower() if shouts else text):
        found += _chinese_terms(token) if _HAS_HAN.match(token) else _word_terms(token)
    return found


def unescape(text: str) -> str:
    r"""Returns the text with JSON's \uXXXX escapes replaced by the characters that they stand for."""
    return _ESCAPES.sub(_unescaped, text) if "\\u" in text else text


def _unescaped(escapes: re.Match[str]) -> str:
    return bytes.fromhex(re.sub(r"\\+u", "", escapes[0])).decode("utf-16-be", errors="replace")


def case_names(text: str) -> str:
    """Returns the text with "May" and "Will" capitalised only where they are names rather than verbs."""
    if "May" in text or "Will" in text:
        text = _MODAL.sub(lambda found: found[0].lower(), text)
    return _MONTH_OF_MAY.sub(lambda found: found[0].replace("may", "May"), text) if "may" in text else text


def _chinese_terms(run: str) -> Iterator[str]:
    for phrase in blank_words(_STOP_HAN, run).split():
        yield from phrase
        yield from map("".join, pairwise(phrase))
        if len(phrase) > 2:
            yield from (word.text for word in chinese_words(phrase) if len(word.text) > 2)


@lru_cache(maxsize=50_000)
def _word_terms(token: str) -> tuple[str, ...]:
    word = _CLITIC.sub("", token[:64]).replace(",", "")
    parts = _JOINER.split(word)
    stems = tuple(_stem(part.casefold()) for part in parts if part and not _is_function_word(part))
    return (word.casefold(), *stems) if len(parts) > 1 else stems


def _is_function_word(word: str) -> bool:
    """Capitals make a name of a function word, as in IT, US, WHO and May."""
    return word.casefold() in _STOP_WORDS and word not in _NAMES and not (len(word) > 1 and word.isupper())


def _stem(word: str) -> str:
    return str(_stemmer.stemWord(_IRREGULAR.get(word) or _BRITISH.sub(_american, word)))


def _american(letter: re.Match[str]) -> str:
    return "z" if letter[0] == "s" else ""


def is_character(term: str) -> bool:
    """Whether the term is one Chinese character, which says less than a pair or a word."""
    return len(term) == 1 and bool(_HAS_HAN.match(term))


def is_long_word(term: str) -> bool:
    """Whether the term is a Chinese word of three or more characters, whose pairs are terms too."""
    return len(term) > 2 and bool(_HAS_HAN.match(term))


def drop_small_talk(text: str) -> str:
    return blank_words(_SMALL_TALK, text)


def content_words(text: str) -> frozenset[str]:
    """The text's terms, less small talk and single Chinese characters."""
    return frozenset(term for term in terms(drop_small_talk(text)) if not is_character(term))


def is_small_talk(text: str) -> bool:
    """Whether the text holds nothing but greetings, thanks, acknowledgements and emoji."""
    if len(text) >= 200 or any(_tells(found[1]) for found in _LONG_WORD.finditer(text)):
        return False  # Most sentences are told apart by their first long word.
    return not terms(drop_small_talk(text))


def _tells(word: str) -> bool:
    return bool(_word_terms(word)) and not _SMALL_TALK.fullmatch(word)


def squeeze(text: str) -> str:
    """A form in which texts that differ only in case, width or spacing are equal."""
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())
