"""What the reader makes of a message: the act of each sentence, and how much it matters."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, get_args

from longtalk_server.domain.events import Message
from longtalk_server.domain.spans import Span

READER_VERSION = 6
"""Raise it with new weights or another way to split sentences. Every message is then read again."""

Act = Literal[
    "rule",  # A standing instruction.
    "fact",  # A lasting fact or preference.
    "value",  # A value or a decision in the work at hand.
    "revise",  # A change to something said before.
    "goal",  # An aim, or a matter left open.
    "result",  # A finding or an outcome.
    "end",  # A withdrawal or a completion.
    "forget",
    "agree",
    "offer",  # The assistant's proposal.
    "task",  # A request for one job.
    "ask",
    "guess",
    "past",
    "else",  # Someone else's affair.
    "refuse",
    "chat",
    "paste",  # Material, which is not the user's own words.
]
ACTS: tuple[Act, ...] = get_args(Act)

Intent = Literal[
    "",
    "forget",  # A request about memory that names what to forget.
    "forget_last",  # The same, for what the user has just said.
    "forget_all",
    "off_record",  # This message, or the one that it announces, is not to be kept.
    "off_record_last",
    "off_record_on",  # Nothing is to be kept until further notice.
    "on_record",
    "fiction",  # The user begins to speak as someone else, or in a made-up scene.
    "reality",
    "secret",  # It discloses a password, a code or another credential.
]
FORGETTING: frozenset[Intent] = frozenset({"forget", "forget_last", "forget_all"})
"""The intents that go with the act `forget`. Without one, that act is only probably about memory."""

Term = Literal[
    "",  # It holds until the user says otherwise.
    "passing",  # A state that will pass, or a plan for one day.
    "yearly",
    "job",  # A rule for the job at hand.
]

STANDING: frozenset[Act] = frozenset({"rule", "fact", "value", "revise"})
"""The acts that state what holds from then on."""
LASTING: frozenset[Act] = STANDING | {"goal", "result"}
"""The acts that still matter after their turn."""
CHANGES: frozenset[Act] = frozenset({"revise", "end"})
"""The acts that bear on an earlier sentence."""
SURE = 0.6
"""The confidence that an act needs before memory acts on it."""
WEIGHTY = 2.4
"""From this importance, a sentence touches health, safety or money."""
_JOINT_CHARS = 12
"""The reader leaves out the comma and the "and" between two parts of a sentence."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Statement:
    """One sentence, verbatim, as the reader saw it."""

    span: Span
    text: str
    speaker: str
    by_user: bool
    when: datetime
    act: Act
    confidence: float
    """For an act that lasts, the probability that the sentence lasts at all. Otherwise that of the act."""
    importance: float
    """The harm of forgetting the sentence, from 1 (nice to know) to 3 (health, safety or money)."""
    topic: bytes
    """A unit vector, in int8 and scaled by 127. Sentences about one thing lie close together."""
    changes: int | None = None
    """The message that the sentence revises or ends, if a generative model named one."""
    session: str = ""
    """The id of the session in which it was said, where that may be another than the one at hand."""
    intent: Intent = ""
    """What the sentence asks of memory. Only a user's own words have one, and only when it is certain."""
    about: str = ""
    """Whom the claim is about, if it says so: "self", a relation such as "son", or "named"."""
    realm: Literal["", "secret", "fiction", "off_record"] = ""
    """What keeps it from standing in a prompt's head, and from travelling to other sessions by itself."""
    tells: float = 1
    """The probability that it tells of the user's own life or work."""
    leans: bool = False
    """Whether it accepts or picks something from the reply before, and so says little alone."""
    term: Term = ""

    def surely(self, *acts: Act) -> bool:
        return self.act in acts and self.confidence >= SURE

    @property
    def lasts(self) -> bool:
        return self.surely(*LASTING)

    @property
    def is_aside(self) -> bool:
        """Whether the user says something of themselves that seems neither to last nor to ask anything."""
        is_doubtful = self.act in (*LASTING, "end") and self.confidence < SURE
        return self.about == "self" and not self.realm and (self.act == "chat" or is_doubtful)

    def replaces(self, request: "Statement") -> bool:
        """Whether this is the second half of "forget X, it's Y now"."""
        return self.act in ("revise", "value") and 0 <= self.span.start - request.span.end <= _JOINT_CHARS


@dataclass(frozen=True, slots=True)
class OffRecord:
    """A request under which messages are off the record."""

    request: str
    """The id of the message that made it."""
    until: Literal["reply", "next reply", "further notice"]


@dataclass(frozen=True, slots=True)
class Reading:
    """A message's statements: each sentence of a user's, and the offers and results in a reply."""

    seq: int
    parent: int | None
    statements: tuple[Statement, ...] = ()
    in_scene: bool = False
    """Whether a role-play is under way at the end of the message."""
    off_record: OffRecord | None = None
    confided: tuple[tuple[str, Span], ...] = ()
    """The path's newest claims that were made off the record, each with the id of its request."""
    commitments: tuple[Span, ...] = ()
    """The sentences in which a reply promises or confirms something."""
    refusals: tuple[Span, ...] = ()
    """Those in which it says that something cannot be done."""

    @property
    def lasts(self) -> bool:
        """Whether any sentence lasts, or bears on one that may."""
        return bool(self.commitments) or any(
            each.lasts or each.tells >= SURE or each.surely("end", "forget", "offer", "agree")
            for each in self.statements
        )

    @property
    def bears_on_profile(self) -> bool:
        return self.lasts or any(each.is_aside or each.realm == "secret" for each in self.statements)

    @property
    def is_apart(self) -> bool:
        """Whether it holds a secret or fiction, which recall must know of."""
        return self.in_scene or any(each.realm for each in self.statements)

    @property
    def agrees(self) -> bool:
        """Whether the message accepts what the one before it proposed, without reserve."""
        reserved = any(statement.act in ("refuse", "revise") for statement in self.statements)
        return not reserved and any(statement.surely("agree") for statement in self.statements)


InContext = tuple[Message | None, Message]
"""A message to be read, after the message that it follows."""
