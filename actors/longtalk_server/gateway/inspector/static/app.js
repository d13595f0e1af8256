// The page's state, and what its controls do. The address holds the user and the session.

import { call, list, stream } from "./rpc.js";
import { drawTimeline, el, legend, memoryView, messageView, tiersByMessage, whyView } from "./views.js";

const SHOWN_MESSAGES = 100;
const $ = (selector) => document.querySelector(selector);

let scope, messages, tiers, shownFrom, runningId;

/** Shows whatever goes wrong in a handler. */
const guarded = (handler) => async (...args) => {
  $("#problem").hidden = true;
  try {
    await handler(...args);
  } catch (error) {
    Object.assign($("#problem"), { hidden: false, textContent: error.message });
  }
};

const unlessMissing = (error) => {
  if (error.status !== 404) throw error;
};

async function change(method, request) {
  const response = await call(method, { ...scope, ...request });
  await refresh();
  return response;
}

const actions = {
  explain: guarded(explain),
  pin: guarded((target) => change("Pin", target)),
  unpin: guarded((pinId) => change("Unpin", { pinId })),
  note: guarded(async () => {
    const text = prompt("A note to keep in every prompt");
    if (text) await change("Pin", { text });
  }),
  correct: guarded(async ({ entity, attribute, value }) => {
    const given = prompt(`The right value for ${entity} ${attribute}. Leave it blank to empty the slot.`, value);
    if (given !== null) await change("SetSlot", { entity, attribute, value: given.trim() || null });
  }),
  erase: guarded(async (messageId) => {
    if (!confirm("Erase this message, and everything derived from it, for good?")) return;
    const receipt = await change("Erase", { target: "ERASE_TARGET_MESSAGE", messageId });
    if (receipt.echoingMessageIds.length) {
      $("#why").replaceChildren(el("h3", {}, "Erased. These messages echo it"), ...sources(receipt.echoingMessageIds));
    }
  }),
};

function sources(ids) {
  const places = ids.map((id) => messages.findIndex((message) => message.id === id)).filter((at) => at >= 0);
  return places.map((at) => el("button", { className: "source", onclick: () => reveal(at) }, `#${at + 1}`));
}

function reveal(at) {
  if (at < shownFrom) showMessages(at);
  const item = document.getElementById(`m-${messages[at].id}`);
  $("#messages .revealed")?.classList.remove("revealed");
  item.classList.add("revealed");
  item.scrollIntoView({ block: "center" });
}

function showMessages(from) {
  shownFrom = Math.max(from, 0);
  const earlier = el("button", { onclick: () => reveal(Math.max(shownFrom - SHOWN_MESSAGES, 0)) }, "Show earlier messages");
  const items = messages.slice(shownFrom).map((message) => messageView(message, tiers.get(message.id), actions));
  $("#messages").replaceChildren(...(shownFrom ? [el("li", { className: "earlier" }, earlier)] : []), ...items);
}

async function explain(replyId) {
  $("#why").replaceChildren(...whyView(await call("Explain", { ...scope, replyId }), sources));
}

async function listSessions() {
  const item = ({ sessionId, messageCount }) => {
    const href = `#${new URLSearchParams({ user: scope.userId, session: sessionId })}`;
    const className = sessionId === scope.sessionId ? "current" : "";
    return el("li", {}, el("a", { href, className }, el("span", {}, sessionId), el("small", {}, `${messageCount}`)));
  };
  const sessions = await list("ListSessions", "sessions", { userId: scope.userId });
  $("#sessions").replaceChildren(...sessions.map(item));
}

async function refresh() {
  const asked = scope;
  await listSessions();
  const found = asked.sessionId &&
    (await Promise.all([list("ListMessages", "messages", asked), call("GetMemory", asked)]).catch(unlessMissing));
  if (asked !== scope) return;
  [messages, tiers] = found ? [found[0], tiersByMessage(found[1])] : [[], new Map()];
  $("#count").textContent = found ? `${messages.length.toLocaleString("en")} messages` : "";
  $("#erase-session").hidden = $("#timeline").hidden = !found;
  $("#memory").replaceChildren(...(found ? memoryView(found[1], sources, actions) : []));
  $("#why").replaceChildren();
  showMessages(messages.length - SHOWN_MESSAGES);
  drawTimeline($("canvas"), messages, tiers);
  $("#messages").lastChild?.scrollIntoView();
  if (found) await explain("").catch(unlessMissing);
}

async function open() {
  const address = new URLSearchParams(location.hash.slice(1));
  scope = { userId: address.get("user") ?? "", sessionId: address.get("session") ?? "" };
  $("#scope").elements.user.value = scope.userId;
  $("#scope").elements.session.value = "";
  $("#title").textContent = scope.sessionId || "Choose a session";
  $("#compose").hidden = !scope.sessionId;
  await refresh();
}

async function send() {
  const box = $("#compose textarea");
  const text = box.value;
  const reply = el("p", {});
  $("#messages").append(el("li", { className: "user" }, el("p", {}, text)), el("li", { className: "assistant" }, reply));
  runningId = `${Date.now()}-${Math.random()}`;
  $("#compose button").textContent = "Stop";
  try {
    for await (const event of stream("Chat", { ...scope, text, requestId: runningId })) {
      if (event.started) Object.assign(box, { value: "", required: false });
      if (event.delta) reply.append(event.delta.text);
      reply.scrollIntoView({ block: "end" });
    }
  } finally {
    runningId = null;
    box.required = true;
    $("#compose button").textContent = "Send";
    await refresh();
  }
}

$("#compose").onsubmit = guarded(async (event) => {
  event.preventDefault();
  await (runningId ? call("Cancel", { ...scope, requestId: runningId }) : send());
});
$("#compose textarea").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || runningId) return;
  event.preventDefault();
  $("#compose").requestSubmit();
};
$("#scope").onsubmit = (event) => {
  event.preventDefault();
  location.hash = new URLSearchParams(new FormData(event.target));
};
$("#erase-session").onclick = guarded(async () => {
  if (!confirm(`Erase the session ${scope.sessionId} for good?`)) return;
  await call("Erase", { ...scope, target: "ERASE_TARGET_SESSION" });
  location.hash = new URLSearchParams({ user: scope.userId });
});
$("canvas").onclick = (event) => reveal(Math.floor((event.offsetX / event.target.clientWidth) * messages.length));
$("#timeline .legend").append(...legend());
onresize = () => drawTimeline($("canvas"), messages, tiers);
onhashchange = guarded(open);
onhashchange();
