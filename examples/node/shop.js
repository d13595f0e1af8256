// A shop's support service. It plays one customer's visit, keeps a CRM up to date, and hands over.
import { randomInt, randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const SYSTEM = "You are a kitchen shop's assistant. Answer in one sentence.";
const CUSTOMER = [
  "I want to order the kettle, please.",
  "Actually, make that the toaster.",
  "Never ring the doorbell, because the baby is asleep.",
  "My new phone number is 415 555 0199.",
];
const CREATE_ORDER = {
  name: "create_order",
  description: "Order an item, once the customer has confirmed it and the address.",
  parameters: JSON.stringify({
    type: "object",
    properties: { item: { type: "string" }, address: { type: "string" } },
    required: ["item", "address"],
  }),
};
const MOST_TOOL_ROUNDS = 4;
const MOST_RETRIES = 60;

const proto = fileURLToPath(new URL("../../protos/longtalk/v1/longtalk.proto", import.meta.url));
const { Longtalk } = grpc.loadPackageDefinition(loadSync(proto, { defaults: true, oneofs: true })).longtalk.v1;
const client = new Longtalk(process.env.LONGTALK_ADDRESS ?? "127.0.0.1:50051", grpc.credentials.createInsecure());
const metadata = new grpc.Metadata();
if (process.env.LONGTALK_API_KEY) metadata.set("authorization", `Bearer ${process.env.LONGTALK_API_KEY}`);
const call = (name, request) => promisify(client[name]).call(client, request, metadata);

// The shop's back end. A call that succeeds fills the slots that the schema maps to its fields.
function runTool({ id, name, arguments: given }) {
  let result = { error: "Call create_order with an item and an address." };
  try {
    const { item, address } = JSON.parse(given);
    if (name === "create_order" && item && address) result = { order_id: `ORD-${randomInt(1000, 10000)}` };
  } catch {} // The model is told, and may try again.
  return { role: "tool", toolCallId: id, content: JSON.stringify(result) };
}

// One turn of the chat, with the tool calls that the model makes on the way.
async function answer(session, content) {
  const shape = { options: { system: SYSTEM, tools: [CREATE_ORDER] }, sampling: { maxTokens: 64 } };
  let [messages, text] = [[{ role: "user", content }], ""];
  for (let round = 0; messages.length && round < MOST_TOOL_ROUNDS; round++) {
    const events = await client.Chat({ ...session, ...shape, messages }, metadata).toArray();
    text = events.map((event) => event.delta?.text ?? "").join("");
    messages = events.filter((event) => event.toolCall).map((event) => runTool(event.toolCall));
  }
  return text;
}

// The checkout form orders without the model. Logged as a tool's call, it fills the same slots.
function checkOut(session, item, address) {
  const order = { id: randomUUID(), name: "create_order", arguments: JSON.stringify({ item, address }) };
  return call("Append", { ...session, messages: [{ role: "assistant", toolCalls: [order] }, runTool(order)] });
}

// Each session's slots and constraints. A real one saves `cursor` in the transaction of each change.
class Crm extends EventEmitter {
  rows = new Map();
  cursor = "";

  async follow() {
    const { CANCELLED, UNAVAILABLE, INTERNAL, NOT_FOUND } = grpc.status;
    for (let retries = 0; ; await sleep(1000)) {
      try {
        for await (const { change, progress } of (this.stream = client.Watch({ cursor: this.cursor }, metadata))) {
          if (change) this.apply(change);
          [this.cursor, retries] = [(change ?? progress).cursor, 0];
          this.emit("change");
        }
      } catch (error) {
        if (error.code === CANCELLED) return;
        // Ray's proxy answers INTERNAL if the gateway dies, and NOT_FOUND until another is up.
        if (![UNAVAILABLE, INTERNAL, NOT_FOUND].includes(error.code) || ++retries > MOST_RETRIES) throw error;
      }
    }
  }

  apply({ userId, sessionId, change: kind, slot, constraint, erasure }) {
    const told = slot ?? constraint;
    if (told) {
      const key = JSON.stringify([userId, sessionId, told.id]);
      const asked = told.requested?.value ? ` (asked for: ${told.requested.value})` : "";
      const text = `${told.attribute || kind}: ${told.current?.value}${asked}`;
      if (told.current?.value) this.rows.set(key, { userId, sessionId, id: told.id, text });
      else this.rows.delete(key);
    } else if (erasure && !erasure.messageId && !erasure.notes) {
      for (const [key, row] of this.rows) {
        if (row.userId === userId && ["", row.sessionId].includes(sessionId)) this.rows.delete(key);
      }
    }
  }

  async onceOrdered({ userId, sessionId }) {
    for (const signal = AbortSignal.timeout(60_000); ; await once(this, "change", { signal })) {
      const rows = [...this.rows.values()].filter((row) => row.userId === userId && row.sessionId === sessionId);
      if (rows.some((row) => row.id === "order")) return rows.map((row) => row.text);
    }
  }
}

const crm = new Crm();
const following = crm.follow();
const session = { sessionId: "visit", userId: `customer-${randomUUID().slice(0, 8)}` };

// The account's number is verified, so nothing that is said in the chat can replace it.
await call("SetSlot", { ...session, attribute: "phone", value: "415 555 0134" });
for (const text of CUSTOMER) console.log(`Customer: ${text}\nAssistant: ${await answer(session, text)}`);
await checkOut(session, "toaster", "9 Oak Avenue, Springfield");

console.log(["\nThe CRM holds", ...(await crm.onceOrdered(session))].join("\n  "));
crm.stream.cancel();
await following;

const brief = await call("GetBrief", session);
console.log("\nFor the person who takes over");
for (const part of ["wanted", "state", "constraints", "promised", "open"]) {
  for (const line of brief[part]) console.log(`  ${part}: ${line.text} [${line.messageIds.join(", ") || line.speaker}]`);
}
client.close();
