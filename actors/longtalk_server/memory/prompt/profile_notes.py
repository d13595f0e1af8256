"""Writes the part of a prompt's head that quotes the user's other sessions, and tells when to renew it.

Renewing it costs a prefill of the whole prompt. So it stays frozen while all that it says still holds, and
nothing of weight is missing. Lesser news reaches a turn by recall.
"""

from collections.abc import Callable

from longtalk_server.domain.readings import Statement
from longtalk_server.memory.journal.profile import Profile
from longtalk_server.memory.prompt.notes import CLOSING
from longtalk_server.memory.prompt.snapshot import ProfileNotes
from longtalk_server.memory.prompt.thread_notes import WEIGHTY, ThreadNotes, bullet, is_clear
from longtalk_server.text.terms import content_words

PLAIN_WORDS = 3
OPENING = "[Notes from other conversations with this user]"


def profile_notes(
    profile: Profile | None, held: ProfileNotes, cap_tokens: int, count: Callable[[str], int]
) -> ProfileNotes:
    """Returns the notes that are `held` if they will still do, and otherwise new ones."""
    if profile is None:
        return ProfileNotes()
    standing = (
        item for item, _ in profile.standing() if is_clear(item) or _is_plain_fact(item.joined[0].statement)
    )
    items = dict.fromkeys((*profile.overtaken(), *standing))
    wanted = [said for item in items if (said := item.current)]
    (notes := ThreadNotes(wanted, count)).choose(cap_tokens - count(f"{OPENING}\n{CLOSING}"))
    missing = (said for said in notes.chosen if bullet(said) not in held.threads)
    if set(held.threads) <= set(map(bullet, wanted)) and not any(
        not held.threads or any(map(_cannot_wait, said)) for said in missing
    ):
        return held
    text = "\n".join([OPENING, *notes.lines, CLOSING]) if notes.chosen else ""
    sessions = sorted({each.session for said in notes.chosen for each in said} - {""})
    threads = tuple(map(bullet, notes.chosen))
    quoted = tuple((each.session, each.span) for said in notes.chosen for each in said)
    return ProfileNotes(text, threads, tuple(sessions), count(text), quoted)


def _is_plain_fact(said: Statement) -> bool:
    """The reader is less sure of a short fact, such as "I'm vegan", but it costs next to nothing."""
    return said.surely("fact") and said.about == "self" and len(content_words(said.text)) <= PLAIN_WORDS


def _cannot_wait(statement: Statement) -> bool:
    """A sentence of this session's is here only because another session has overtaken it."""
    return statement.act in ("rule", "forget") or statement.importance >= WEIGHTY or not statement.session
