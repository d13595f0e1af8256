"""A shop's support service. It plays one customer's visit, keeps a CRM up to date, and hands over."""

import asyncio
import json
import random
from contextlib import aclosing
from uuid import uuid4

import longtalk

SYSTEM = "You are a kitchen shop's assistant. Answer in one sentence."
CUSTOMER = [
    "I want to order the kettle, please.",
    "Actually, make that the toaster.",
    "Never ring the doorbell, because the baby is asleep.",
    "My new phone number is 415 555 0199.",
]
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "create_order",
            "description": "Order an item, once the customer has confirmed it and the address.",
            "parameters": {
                "type": "object",
                "properties": {"item": {"type": "string"}, "address": {"type": "string"}},
                "required": ["item", "address"],
            },
        },
    }
]
MOST_TOOL_ROUNDS = 4


def run_tool(call_id: str, name: str, arguments: str) -> dict[str, str]:
    """The shop's back end. A call that succeeds fills the slots that the schema maps to its fields."""
    try:
        order = json.loads(arguments)
        if name != "create_order" or not (order["item"] and order["address"]):
            raise ValueError
        result = {"order_id": f"ORD-{random.randrange(1000, 10000)}"}
    except (ValueError, KeyError, TypeError):
        result = {"error": "Call create_order with an item and an address."}
    return {"role": "tool", "tool_call_id": call_id, "content": json.dumps(result)}


async def answer(session: longtalk.AsyncSession, text: str) -> str:
    """One turn of the chat, with the tool calls that the model makes on the way."""
    messages = [{"role": "user", "content": text}]
    for _ in range(MOST_TOOL_ROUNDS):
        reply = await session.ask(messages, system=SYSTEM, tools=TOOLS, max_tokens=64)
        if not (messages := [run_tool(call.id, call.name, call.arguments) for call in reply.tool_calls]):
            break
    return reply.text


async def check_out(session: longtalk.AsyncSession, item: str, address: str) -> None:
    """The checkout form orders without the model. Logged as a tool's call, it fills the same slots."""
    call_id, function = uuid4().hex, {"name": "create_order"}
    function["arguments"] = json.dumps({"item": item, "address": address})
    call = {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]}
    await session.append([call, run_tool(call_id, **function)])


class Crm:
    """Each session's slots and constraints. A real one saves `cursor` in the transaction of each change."""

    def __init__(self) -> None:
        self.records: dict[tuple[str, str], dict[str, str]] = {}
        self.cursor = ""
        self.changed = asyncio.Condition()

    async def follow(self, client: longtalk.AsyncClient) -> None:
        async with aclosing(client.watch(self.cursor)) as changes:  # It reconnects by itself.
            async for change in changes:
                async with self.changed:
                    self.apply(change)
                    self.cursor = change.cursor
                    self.changed.notify_all()

    def apply(self, change: longtalk.Change) -> None:
        kind = change.WhichOneof("change")
        if kind in ("slot", "constraint"):
            told = getattr(change, kind)
            record = self.records.setdefault((change.user_id, change.session_id), {})
            record.pop(told.id, None)
            if told.current.value:
                asked = f" (asked for: {told.requested.value})" if told.requested.value else ""
                record[told.id] = f"{told.attribute or kind}: {told.current.value}{asked}"
        elif kind == "erasure" and not (change.erasure.message_id or change.erasure.notes):
            for user_id, session_id in list(self.records):
                if user_id == change.user_id and change.session_id in ("", session_id):
                    del self.records[user_id, session_id]

    async def once_ordered(self, user_id: str, session_id: str) -> list[str]:
        async with self.changed:
            await self.changed.wait_for(lambda: "order" in self.records.get((user_id, session_id), ()))
            return list(self.records[user_id, session_id].values())


async def main() -> None:
    crm, user_id = Crm(), f"customer-{uuid4().hex[:8]}"
    async with longtalk.AsyncClient() as client, asyncio.TaskGroup() as tasks:
        following = tasks.create_task(crm.follow(client))
        session = client.session("visit", user_id=user_id)

        # The account's number is verified, so nothing that is said in the chat can replace it.
        await session.set_slot("phone", "415 555 0134")
        for text in CUSTOMER:
            print(f"Customer: {text}\nAssistant: {await answer(session, text)}")
        await check_out(session, "toaster", "9 Oak Avenue, Springfield")

        record = await asyncio.wait_for(crm.once_ordered(user_id, session.id), 60)
        print("\nThe CRM holds", *record, sep="\n  ")
        following.cancel()

        brief = await session.brief()
        print("\nFor the person who takes over")
        for part in "wanted", "state", "constraints", "promised", "open":
            for line in getattr(brief, part):
                print(f"  {part}: {line.text} [{', '.join(line.message_ids) or line.speaker}]")


if __name__ == "__main__":
    asyncio.run(main())
