"""Memory policy: plain synchronous code, with no I/O and no clock.

`SessionMemory` builds prompts for one path of a session, and `compact` is the summariser's job.
"""

from longtalk_server.memory.audit import Audit, Missed, audit
from longtalk_server.memory.catalogue import Distant
from longtalk_server.memory.chunks import CHUNKER_VERSION, Span, body, chunk, embeddable
from longtalk_server.memory.compaction import FORMAT, Compaction, Digest, Item, compact, embeddable_items
from longtalk_server.memory.concepts import Concepts
from longtalk_server.memory.directives import Pinned
from longtalk_server.memory.facts import Fact
from longtalk_server.memory.focus import Focus, Vectors
from longtalk_server.memory.policy import Policy, SlotSpec, Tier
from longtalk_server.memory.prompt import Considered, Prompt, Snapshot, Trace, explain_message, render
from longtalk_server.memory.session import SessionMemory
from longtalk_server.memory.summary import Line
from longtalk_server.memory.views import Hit, Slot, Tiers
from longtalk_server.memory.writing import CompactionError, Writer

__all__ = [
    "CHUNKER_VERSION",
    "FORMAT",
    "Audit",
    "Compaction",
    "CompactionError",
    "Concepts",
    "Considered",
    "Digest",
    "Distant",
    "Fact",
    "Focus",
    "Hit",
    "Item",
    "Line",
    "Missed",
    "Pinned",
    "Policy",
    "Prompt",
    "SessionMemory",
    "Slot",
    "SlotSpec",
    "Snapshot",
    "Span",
    "Tier",
    "Tiers",
    "Trace",
    "Vectors",
    "Writer",
    "audit",
    "body",
    "chunk",
    "compact",
    "embeddable",
    "embeddable_items",
    "explain_message",
    "render",
]
