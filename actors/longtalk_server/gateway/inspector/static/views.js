// Turns responses into elements. Text only ever becomes a text node, so nobody's HTML is run.

export const TIERS = ["window", "slots", "summary", "triples", "archive"];
const FOCUS_LEVELS = ["question", "method", "detail"];
const SHOWN_RECALLED = 2;

export function el(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

const span = (className, ...children) => el("span", { className }, ...children);
const button = (label, onclick, className = "") => el("button", { onclick, className, type: "button" }, label);
const number = (value) => Math.round(value).toLocaleString("en");
const badge = (tier, ...more) => span(`tier ${tier}`, tier, ...more);
const nameOf = (fact) => `${fact.entity} ${fact.attribute}`.trim();

/** For each message id, the tiers that hold it besides the archive, which holds them all. */
export function tiersByMessage(memory) {
  const cited = (items) => items.flatMap((item) => item.messageIds);
  const facts = [...memory.constraints, ...memory.slots].map((slot) => slot.current);
  const held = {
    window: memory.windowMessageIds,
    slots: [...cited(facts), ...memory.pins.map((pin) => pin.messageId)],
    summary: cited(memory.summary),
    triples: cited(memory.triples),
  };
  const tiers = new Map();
  for (const [tier, ids] of Object.entries(held)) {
    for (const id of new Set(ids)) tiers.set(id, [...(tiers.get(id) ?? []), tier]);
  }
  return tiers;
}

export const legend = () => TIERS.map((tier) => badge(tier));

/** A row for each tier, and a column for each message. */
export function drawTimeline(canvas, messages, tiers) {
  const { width, height } = canvas.getBoundingClientRect();
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const [column, row] = [width / messages.length, height / TIERS.length];
  TIERS.forEach((tier, level) => {
    pen.fillStyle = getComputedStyle(canvas).getPropertyValue(`--${tier}`);
    messages.forEach((message, index) => {
      const held = tier === "archive" ? message.status !== "MESSAGE_STATUS_ERASED" : tiers.get(message.id)?.includes(tier);
      if (held) pen.fillRect(index * column, level * row, column > 6 ? column - 1 : Math.max(column, 2), row - 2);
    });
  });
}

export function messageView(message, tiers, actions) {
  const status = message.status.replace("MESSAGE_STATUS_", "").toLowerCase();
  const calls = message.toolCalls.map((call) => el("code", {}, `${call.name}(${call.arguments})`));
  const controls = status !== "erased" && span(
    "controls",
    message.role === "assistant" && button("Why", () => actions.explain(message.id)),
    button("Pin", () => actions.pin({ messageId: message.id })),
    button("Erase", () => actions.erase(message.id), "danger"),
  );
  return el(
    "li", { id: `m-${message.id}`, className: `${message.role} ${status}` },
    el(
      "header", {},
      el("b", {}, message.name || message.role),
      span("quiet", (message.time || message.receiveTime).slice(0, 16).replace("T", " ")),
      status === "complete" ? "" : span("quiet", status),
      status === "erased" ? [] : (tiers ?? ["archive"]).map((tier) => badge(tier)),
      controls,
    ),
    el("p", {}, message.content, calls),
  );
}

export function whyView(why, sources) {
  const tokens = Object.entries(why.tokens).filter(([, count]) => count).sort(([, a], [, b]) => b - a);
  const share = ([tier, count]) => {
    const part = span(tier);
    part.style.flexGrow = count;
    return part;
  };
  const figure = (value, label) => el("div", {}, el("b", {}, value), span("quiet", label));
  const candidate = (each) => el(
    "li", {},
    el("div", {}, badge(each.tier), span("quiet", ` score ${each.score.toFixed(2)} `), sources([each.messageId])),
    el("p", {}, each.text || (each.otherSessionId ? `From the session ${each.otherSessionId}` : "A summary")),
    el("p", { className: "quiet" }, each.reason),
  );
  const [recalled, left] = [true, false].map((wanted) => why.candidates.filter((each) => each.recalled === wanted));
  const folded = (title, items) =>
    items.length && el("details", {}, el("summary", {}, `${title} (${items.length})`), el("ul", {}, items.map(candidate)));
  const { finished } = why;
  return [
    el("h3", {}, "This reply ", sources([why.replyId])),
    finished && el(
      "div", { className: "figures" },
      figure(`${number(finished.timings.firstTokenMs)} ms`, "first token"),
      figure(number(finished.promptTokens), "prompt tokens"),
      figure(`${number((100 * finished.cachedTokens) / (finished.promptTokens || 1))}%`, "cached"),
    ),
    el("div", { className: "shares" }, tokens.map(share)),
    el("p", { className: "legend" }, tokens.map(([tier, count]) => badge(tier, ` ${number(count)}`))),
    el("h3", {}, recalled.length ? "Recalled" : "Nothing was recalled"),
    el("ul", { className: "recalled" }, recalled.slice(0, SHOWN_RECALLED).map(candidate)),
    folded("Also recalled", recalled.slice(SHOWN_RECALLED)),
    folded("Left out", left),
    el(
      "details", {}, el("summary", {}, "The prompt, as sent"),
      why.prompt.map((message) => el("pre", {}, el("b", {}, `${message.role}\n`), message.content)),
    ),
  ].filter(Boolean);
}

export function memoryView(memory, sources, actions) {
  const group = (title, items, ...more) =>
    items.length || more.length ? [el("h3", {}, title, ...more), el("ul", {}, items)] : [];
  const pin = (each) => el("li", {}, each.text, " ", sources([each.messageId]), button("Unpin", () => actions.unpin(each.id)));
  const fact = (each) => [nameOf(each) && span("quiet", `${nameOf(each)} `), el("b", {}, each.value || "(empty)"), " ", sources(each.messageIds)];
  const slot = ({ current, superseded }) => el(
    "li", {}, fact(current),
    current.attribute && button("Correct", () => actions.correct(current)),
    superseded.toReversed().map((old) => el("div", { className: "quiet" }, el("s", {}, old.value), ` ${old.date} `, sources(old.messageIds))),
  );
  const line = (each) => el("li", {}, span("quiet", `${each.speaker} `), each.text, " ", sources(each.messageIds));
  const level = (text, at) => el("li", {}, span("quiet", `${FOCUS_LEVELS[at]} `), text);
  return [
    group("Focus", memory.focus.map(level)),
    group("Slots", memory.slots.toReversed().map(slot)),
    group("Constraints", memory.constraints.map(slot)),
    group("Pins", memory.pins.map(pin), button("Add a note", actions.note)),
    group("Summary", memory.summary.map(line)),
    group("Newest triples", memory.triples.slice(-20).map((each) => el("li", {}, fact(each)))),
  ].flat();
}
