// The server's terms and figures, as a person reads them.

/** The parts of a prompt, in its order: each with its name, and what it is. */
export const TIERS = {
  system: ["instructions", "The system prompt, the tools and the chat template."],
  profile: ["profile", "The journal of the user's other sessions."],
  slots: ["notes", "Pins, set values, and the user's lasting sentences."],
  summary: ["summary", "The rest of the journal of the older turns."],
  window: ["window", "The recent turns that were kept at the last swap."],
  tail: ["tail", "The messages since the last swap, word for word."],
  recall: ["recall", "Older passages that the search found for this question."],
  unknown: ["not recorded", "The record of this prompt has expired or was erased."],
};

export const SWAP = "The start of the prompt was rebuilt before this turn.";

const DEGRADED = {
  tracker: "The tracker did not answer in time, so recall was by keyword alone.",
  indexer: "The indexer did not answer in time, so the far past was searched by keyword alone.",
  profile: "The user's profile was not used, or was not up to date.",
  prompt_cut: "The upstream read only part of the prompt. Raise its context length, or lower the budget.",
  message_cut: "The message was longer than the budget, so the model saw only parts of it.",
  image_unseen: "The model does not see images, and got at most their descriptions.",
};

const CACHE_MISSES = {
  cold: "This replica had no cache for the session, so the whole prompt was prefilled.",
  evicted: "The session's cache had been evicted, so the prompt was prefilled again.",
  diverged: "The prompt did not extend the cached one, so more than its end was prefilled.",
};

export const count = (value) => Math.round(value).toLocaleString("en");
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const duration = (ms) => (ms == null ? "none" : ms < 1000 ? `${count(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);
export const total = (tokens) => Object.values(tokens).reduce((sum, each) => sum + each, 0);
export const userName = (user) => user || "(no user)";
export const sentence = (text) => text[0].toUpperCase() + text.slice(1);

export const cacheMiss = (turn) => turn.cacheMiss && (CACHE_MISSES[turn.cacheMiss] ?? turn.cacheMiss);

/** Returns a sentence for each thing that a turn had to do without. */
export function shortfalls(turn) {
  return [
    ...(turn.degraded ?? []).map((part) => DEGRADED[part] ?? `The turn did without the ${part}.`),
    turn.pinsLeftOut && `${plural(turn.pinsLeftOut, "pin")} did not fit the prompt.`,
    turn.failed && "The reply failed.",
  ].filter(Boolean);
}

const clock = new Intl.DateTimeFormat(undefined, {
  ...{ year: "numeric", month: "short", day: "numeric" },
  ...{ hour: "2-digit", minute: "2-digit", timeZoneName: "short" },
});

/** Every time is given in the reader's zone, and names it. */
export const localTime = (time) => clock.format(new Date(time));

/** Returns the time by its author's clock, if that is set otherwise than the reader's. */
export function authorsTime(time) {
  const [, sign, hours, minutes] = time.match(/([+-])(\d\d):(\d\d)$/) ?? [, "+", "00", "00"];
  const isSame = Number(`${sign}1`) * (60 * hours + Number(minutes)) === -new Date(time).getTimezoneOffset();
  return isSame ? "" : `${time.slice(0, 16).replace("T", " ")} UTC${sign}${hours}:${minutes}`;
}

/** Words what an erasure's receipt says is beyond its reach, or gives "" if nothing is. */
export function beyondReach({ quotingSessionIds: quoting, upstreamMayRetain }) {
  return [
    quoting.length && `Replies in these sessions may repeat the erased one: ${quoting.join(", ")}.`,
    upstreamMayRetain && "The server sends prompts to an upstream, whose caches and logs are beyond its reach.",
  ].filter(Boolean).join(" ");
}
