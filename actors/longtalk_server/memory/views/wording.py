"""The plain words for a prompt's parts, a passage's grounds and a turn's shortfalls.

The inspector and the commands both show these, and have none of their own.
"""

from collections.abc import Iterable

from longtalk_server.domain.events import Message, body, is_step
from longtalk_server.domain.spans import Span
from longtalk_server.memory.prompt.snapshot import ALONG, Considered, LeftOut
from longtalk_server.text.terms import terms, unescape

PARTS = {
    "system": ("instructions", "The system prompt, the tools and the chat template."),
    "profile": ("profile", "The journal of the user's other sessions."),
    "slots": ("notes", "Pins, set values, and the user's lasting sentences."),
    "summary": ("summary", "The rest of the journal of the older turns."),
    "window": ("window", "The recent turns that were kept at the last swap."),
    "tail": ("tail", "The messages since the last swap, word for word."),
    "recall": ("recall", "Older passages that the search found for this question."),
    "unknown": ("not recorded", "The record of this prompt has expired or was erased."),
}
"""The parts of a prompt in its order, each with its name and what it is."""

CAUSES = {
    LeftOut.SHOWN: "the prompt held the same passage already",
    LeftOut.NOT_NEEDED: "the question did not seem to be about the past",
    LeftOut.UNRELATED: "the match was too weak",
    LeftOut.OUTRANKED: "other passages matched much better for their length",
    LeftOut.NOT_ASKED_FOR: "it holds a secret or is part of a role-play, and the question did not ask for it",
    LeftOut.REPEATED: "a better match says the same",
    LeftOut.NO_ROOM: "no room was left for recall",
}
_MATCHES = {
    "keywords": "shares words with the question",
    "meaning": "is near the question in meaning",
    "message": "is in a message with the question's words",
    "exchange": "is in an exchange with the question's words",
    "answer": "answers a message that matches",
    "neighbour": "stands next to a match",
    "speaker": "is by the speaker whom the question names",
    "told": "was said by a person",
    "yours": "is the assistant's, whose words the question asks for",
    "date": "is from the time that the question names",
    "sharp": "shares nearly all of the question's words",
    "substance": "has substance",
    "echo": "only repeats the question's words",
    "empty": "only asks or chats",
    "key": "gives a value that the question names",
    "standing": "states a rule or fact that still holds",
    "position": "lies at the start, or on the day, that is asked about",
    "heading": "is the section that the question names",
    "referent": "names what the question seems to refer to",
    "attention": "is what the question seems to refer to",
    "first chat": "was told by the user in a chat so short that all they told is repeated",
    ALONG: "revises or answers a passage that matches",
    # Only the traces of earlier releases name these.
    "opening": "opens its message",
    "form": "holds the kind of figure or date that is asked for",
    "summary": "states a goal, decision or result, and a summary is asked for",
    "phrase": "shares a phrase with the question",
    "lead": "shares rare words with the best matches",
}
_LED_UP = "has words that led up to the question, or are related to its own"
_DEGRADED = {
    "tracker": "The tracker did not answer in time, so recall was by keyword alone.",
    "indexer": "The indexer did not answer in time, so the far past was searched by keyword alone.",
    "reader": "The reader did not answer in time, so a request to forget may not have been heeded yet.",
    "profile": "The user's profile was not used, or was not up to date.",
    "prompt_cut": "The upstream read only part of the prompt. Raise its context length, or lower the budget.",
    "message_cut": "The message was longer than the budget, so the model saw only parts of it.",
    "image_unseen": "The model does not see images, and got at most their descriptions.",
    "language": "The model cannot write this language.",
}
_CACHE_MISSES = {
    "cold": "This replica had no cache for the session, so the whole prompt was prefilled.",
    "evicted": "The session's cache had been evicted, so the prompt was prefilled again.",
    "diverged": "The prompt did not extend the cached one, so more than its end was prefilled.",
}


def readable(message: Message, span: Span | None = None) -> str:
    """Returns a message's words. A tool's JSON may spell its characters as codes, and those are undone."""
    text = body(message) or message.text
    text = text[span.start : span.end] if span else text
    return unescape(text) if is_step(message) else text


def cause_of(record: Considered) -> str:
    """Returns why a passage was left out, or nothing if it was recalled."""
    return CAUSES[record.cause] if record.cause else ""


def matches_of(
    record: Considered, question: str | None = None, source: Message | None = None
) -> list[tuple[str, float]]:
    """Returns what counted most for a passage, each with what it added to the score.

    A search also takes words and names from the turns before the question, which the record does not tell.
    """
    asked, words = set(terms(question or "")), _MATCHES
    if source and asked.isdisjoint(terms(source.name)):
        words = words | {"speaker": "is by a speaker who had just been named"}
    if source and asked.isdisjoint(terms(body(source))):
        words = words | dict.fromkeys(("keywords", "sharp", "message", "echo"), _LED_UP)
    return [(words.get(name, name), added) for name, added in record.matches]


def grounds_of(record: Considered, question: str | None, source: Message | None) -> str:
    """Says why a passage was found, and why it was left out if it was."""
    *first, last = list(dict.fromkeys(words for words, _ in matches_of(record, question, source))) or [""]
    found = f"It {', '.join(first)}, and {last}." if first else last and f"It {last}."
    return f"{found} It was left out, since {cause_of(record)}.".strip() if record.cause else found


def shortfalls_of(degraded: Iterable[str], pins_left_out: int) -> list[str]:
    """Returns a sentence for each thing that a turn had to do without."""
    lacking = [_DEGRADED.get(part, f"The turn did without the {part}.") for part in degraded]
    pins = "1 pin" if pins_left_out == 1 else f"{pins_left_out:,} pins"
    return [*lacking, f"The prompt's notes had no room for {pins}."] if pins_left_out else lacking


def cache_miss_of(cause: str) -> str:
    return _CACHE_MISSES.get(cause, cause)
