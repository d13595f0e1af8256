"""What tools have done in a session, and what of that still stands.

A later call that changes the same id replaces the fields that it gives again. So an order shows as it is
now, and each field stays with the message that set it. A call that adds something replaces nothing.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from longtalk_server.domain.chat import ToolCall
from longtalk_server.domain.events import Message, as_chat
from longtalk_server.domain.hides import says_anything, without_marks
from longtalk_server.memory.agent.identifiers import identifiers
from longtalk_server.memory.agent.pairing import pair, split_steps
from longtalk_server.memory.facts import tools
from longtalk_server.text.secrets import has_secret, labels_secret
from longtalk_server.text.terms import content_words

_MOST_CHARS = 16_000
_DEPTH = 3
_SHORT_RESULT = 8
_CHANGE = re.compile(
    r"(?<![a-z])(?:update|change|modify|set|edit|amend|patch|move|reschedule|cancel)(?![a-z])|改|更新|取消"
)
_ERROR = re.compile(
    r"\W*(?:\w*error|\w*exception|fail|denied|invalid|traceback|错误|.{0,8}失败)", re.IGNORECASE
)


@dataclass(slots=True, eq=False)
class Action:
    """A call and its result. Its fields are text, and hold nothing that is hidden or looks like a secret."""

    name: str
    call: Message
    result: Message | None
    """None while the call is unanswered."""
    given: dict[str, str]
    returned: dict[str, str]
    """A result that is no record stands under the empty name."""
    has_failed: bool
    ids: tuple[str, ...] = ()
    """The values of its fields that are ids, those of the arguments first."""
    replaced: dict[str, str] = field(default_factory=dict)
    """The fields that a later call has changed."""

    @property
    def subject(self) -> str:
        """The id of what it was called on, if any."""
        return next((each for each in self.ids if each in self.given.values()), "")

    @property
    def is_lookup(self) -> bool:
        """Whether it only read or thought, to judge by its name or by a result that says nothing."""
        is_silent = self.result is not None and not self.result.text.strip()
        return bool(tools.LOOKUP.search(self.name)) or (is_silent and not self.ids)

    @property
    def is_change(self) -> bool:
        return bool(self.subject and _CHANGE.search(self.name))

    @property
    def words(self) -> frozenset[str]:
        return content_words(" ".join((self.name, *self.given.values())))

    @property
    def is_done(self) -> bool:
        return self.result is not None and not self.has_failed and not self.is_lookup

    @property
    def fields(self) -> dict[str, str]:
        """What still holds of the arguments, and of the result's news. A long one gives its first id."""
        news = {
            name: value
            for name, value in self.returned.items()
            if value not in (*self.given.values(), "true")
        }
        if len(self.returned) > _SHORT_RESULT:
            first = next(iter(self.returned))
            news = {
                name: value
                for name, value in news.items()
                if name == "status" or (name == first and value in self.ids)
            }
        return {name: value for name, value in (self.given | news).items() if name not in self.replaced}

    def is_retried_by(self, later: "Action") -> bool:
        return later.name == self.name and later.subject == self.subject


def actions_in(messages: Sequence[Message]) -> list[Action]:
    """Returns every call in order, lookups and failures too."""
    actions = [each for step in split_steps(messages) if step[0].tool_calls for each in _actions(step)]
    known = {each.text for each in identifiers(messages)} if actions else set()
    by_id = defaultdict[str, list[Action]](list)
    for action in actions:
        named = (*action.given.values(), *action.returned.values())
        action.ids = tuple(dict.fromkeys(value for value in named if value in known))
        if action.is_done and action.is_change:
            for earlier in by_id[action.subject]:
                _replace_fields(earlier, action)
        for each in action.ids if action.is_done else ():
            by_id[each].append(action)
    return actions


def _replace_fields(earlier: Action, later: Action) -> None:
    """A day that was both an argument and, under another name, a result goes in both places."""
    before, after = earlier.returned | earlier.given, later.returned | later.given
    changed = {name for name in before.keys() & after.keys() if before[name] != after[name]}
    stale = {before[name] for name in changed if name in later.given}
    earlier.replaced |= {name: before[name] for name in changed}
    earlier.replaced |= {
        name: value for name, value in earlier.returned.items() if value in stale and name not in after
    }


def _actions(step: Sequence[Message]) -> Iterator[Action]:
    pairing = pair([as_chat(each) for each in step])
    results = {
        chat.tool_call_id: message
        for at, (chat, message) in enumerate(zip(pairing.messages, step, strict=True))
        if at and at not in pairing.strays
    }
    return (_action(call, step[0], results.get(call.id)) for call in pairing.messages[0].tool_calls)


def _action(call: ToolCall, message: Message, result: Message | None) -> Action:
    text = result.text if result else ""
    returned = _parsed(text)
    has_failed = tools.has_failed(returned) if isinstance(returned, dict) else bool(_ERROR.match(text))
    return Action(
        call.name,
        message,
        result,
        _fields(_parsed(call.arguments), with_lists=True),
        _fields(returned),
        has_failed,
    )


def _parsed(text: str) -> object:
    try:
        return json.loads(text[:_MOST_CHARS], parse_float=str, parse_int=str)
    except (ValueError, RecursionError):
        return text[:_MOST_CHARS]


def _fields(record: object, *, with_lists: bool = False) -> dict[str, str]:
    """A result's lists are left out, since they are mostly the whole record given back."""
    named = record if isinstance(record, dict) else {"": record}
    wanted = ((name, value) for name, value in named.items() if with_lists or not isinstance(value, list))
    return {name: text for name, value in wanted if (text := _written(name, value, _DEPTH))}


def _written(name: str, value: object, depth: int) -> str:
    """Returns nothing for what is hidden or secret."""
    if labels_secret(name) or value is None or depth < 0:
        return ""
    if isinstance(value, dict):
        return " ".join(filter(None, (_written(*each, depth - 1) for each in value.items())))
    if isinstance(value, list):
        return " / ".join(filter(None, (_written(name, each, depth - 1) for each in value)))
    text = " ".join((json.dumps(value) if isinstance(value, bool) else str(value)).split())
    return text if says_anything(text) and without_marks(text) == text and not has_secret(text) else ""
