"""Cheap tests for messages that may ask memory to forget. The reader decides whether they do."""

import re

_ERASE = r"(?:delet|remov|clear|drop|strik|scra[tp]|discard|rid\b|take|lose|bin\b|ditch|dump|retract|let go)"
_KEEP = r"(?:remember|memori[sz]|retain|stor(?:e|ing)\b|sav(?:e|ing)\b|keep|record|log\b|h[oa][ln][dg]\w* on)"
_SAID = r"(?:said|told|tell|mention|shar|gave|wrote|typed|sent|pasted|brought)"
_DONT = r"(?:don['’]?t|do not)"
_HELD = r"(?:know|remember|have|got|stor|sav|learn)"
_ENGLISH = (
    r"(?<!n['’]t )(?<!dont )(?<!never )(?<!not )(?<!\bi )(?<!always )(?:f(?:ou?r?get|orgte|rget)|forgotten)",
    r"you forgot|(?:bit|part|message) where i\b",
    r"un-?(?:learn|remember|know\b|save)|erase|wipe\b|scrub|purge|expunge",
    r"(?:slip|of) your mind|off.the.record",
    r"(?:your|ur|from|of) (?:[\w-]+ )?(?:memory|records?\b|notes|brain|profile of)|your (?:\w+ )?memories",
    rf"{_ERASE}.{{0,40}}\b(?:i(?:'ve)?(?: \w+)? {_SAID}|you(?:'ve)? {_HELD})",
    rf"{_ERASE}.{{0,20}}\b(?:memor|(?:thing|bit|part|stuff|info\w*|details?|fact) (?:about|regarding))",
    rf"(?<!\bi )(?:{_DONT}|stop|no longer|no need|no reason|needn't|you not)(?: \w+){{0,3}}? {_KEEP}",
    r"(?:rather|prefer|sooner|wish|better if)(?: that)? you (?:did|no)",
    r"shouldn['’]?t be (?:stor|sav|kept|rem)",
    rf"(?:{_DONT}|no longer) want\b.{{0,60}}\b(?:remember|stor|saved|kept|you to (?:k|h)|on file|on rec)",
    r"(?:pretend|act like|act as)\b.{0,20}(?:never|n['’]?t)",
    rf"(?:shouldn['’]?t have|regret|hadn['’]?t) {_SAID}",
)
_CHINESE = (
    r"(?<![别要])忘[了掉记記干]|遗忘|记忆|失忆|抹[掉去了]|当.{0,6}(?:没|不知道|不认识)",
    r"(?:别|勿|不|没必要)[要用必许需想希望该再让你还给继续]{0,5}(?:记|存|保存|保留|留|知道我)",
    r"(?:删|清[除掉空]).{0,12}(?:说|告诉|记|提)|(?:说|告诉|记|存|提|关于).{0,24}(?:删|清[除掉空])",
)
_IN_ENGLISH, _IN_CHINESE = (
    re.compile(rf"\b(?:{'|'.join(_ENGLISH)})", re.ASCII),
    re.compile("|".join(_CHINESE)),
)
_PARTY = re.compile(r"\b(?:i|me|we|you|your)\b|[你您]|我(?!们?的)", re.IGNORECASE)
_FORGET = re.compile(r"\bforget\b|忘[了掉记記]", re.IGNORECASE)
_PLEA = re.compile(
    r"\b(?:please|pl[sz]|kindly|(?:can|could|would|will) (?:you|u)|you to)\b"
    r"|[请請]|麻烦|能不能|你能|希望你|让你"
    r"|\b(?:for good|for ?ever|permanently|completely|entirely)\b|永[远久]|彻底",
    re.IGNORECASE,
)


def names_a_party(text: str) -> bool:
    """Whether the text speaks of its speaker or its listener, as "forget my budget" does not."""
    return bool(_PARTY.search(text))


def is_offhand(request: str) -> bool:
    """Whether a request rests on a blunt "forget", which is also how people wave a thing aside.

    It does not if it has any other word for memory, pleads, or says that it is to last.
    """
    rest, verbs = _FORGET.subn("", request)
    return bool(verbs) and not (may_ask_to_hide(rest) or _PLEA.search(rest))


def may_ask_to_hide(text: str) -> bool:
    """Whether a turn should wait for the reader. It errs towards yes, and takes linear time."""
    return bool(_IN_ENGLISH.search(text.lower()) or (not text.isascii() and _IN_CHINESE.search(text)))
