// The turns that this tab has asked for, one for each session.
//
// A turn goes on while another session is shown. Its request is kept in the tab's storage until it has
// finished, and sending it again is safe: the server joins the running turn, or restarts a failed one.

import { signal } from "../vendor/libraries.js";
import { call, stream } from "./api.js";
import { refresh } from "./loading.js";

const turns = signal({});

const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

function keep(key, text) {
  try {
    sessionStorage.setItem(key, text);
  } catch {
    sessionStorage.removeItem(key); // A text too long for the storage is still sent, but a reload loses it.
  }
}

export class Outbox {
  constructor(tenant, userId, sessionId) {
    this.scope = { userId, sessionId };
    this.key = JSON.stringify([tenant, userId, sessionId]);
  }

  /** The turn that is under way or has failed: `{ request, started, reply, error }`. */
  get turn() {
    return turns.value[this.key];
  }

  /** Whether a new turn must wait, since this one is running or holds text that was never stored. */
  get isBusy() {
    return Boolean(this.turn && !(this.turn.error && this.turn.started));
  }

  get draft() {
    return sessionStorage.getItem(`draft ${this.key}`) ?? "";
  }

  set draft(text) {
    keep(`draft ${this.key}`, text);
  }

  send(fields) {
    if (!this.isBusy) this.#run({ ...this.scope, ...fields, requestId: newId() });
  }

  retry() {
    if (this.turn?.error) this.#run(this.turn.request, this.turn.started);
  }

  /** Takes up what was under way when the page was reloaded. */
  resume() {
    const kept = !this.turn && JSON.parse(sessionStorage.getItem(`turn ${this.key}`));
    if (kept?.error) this.#update(kept);
    else if (kept) this.#run(kept.request, kept.started);
  }

  async stop() {
    this.#update({ isStopping: true });
    if (this.turn.started) await call("Cancel", { ...this.scope, requestId: this.turn.request.requestId });
  }

  drop() {
    sessionStorage.removeItem(`turn ${this.key}`);
    turns.value = { ...turns.value, [this.key]: undefined };
  }

  async #run(request, started) {
    const reply = { role: "assistant", text: "", reasoning: "", calls: [], images: [] };
    this.#keep({ request, started, reply, error: null, isStopping: false });
    try {
      let finished;
      for await (const event of stream("Chat", request)) {
        if (event.started) await this.#begin(event.started);
        reply.text += event.delta?.text ?? "";
        reply.reasoning += event.reasoning?.text ?? "";
        if (event.toolCall) reply.calls.push(event.toolCall);
        finished = event.finished;
        this.#update({ reply: { ...reply } });
      }
      if (!finished) throw new Error("The connection broke before the reply was finished.");
      await refresh();
      this.drop();
    } catch (error) {
      this.#update({ error: error.message });
      // Leaving the page breaks the stream too, and that turn is to be taken up again.
      await refresh();
      if (this.turn?.error) this.#keep({});
    }
  }

  async #begin(started) {
    this.#keep({ started });
    refresh();
    if (this.turn.isStopping) await this.stop();
  }

  #update(changes) {
    turns.value = { ...turns.value, [this.key]: { ...this.turn, ...changes } };
  }

  #keep(changes) {
    this.#update(changes);
    const { request, started, error } = this.turn;
    keep(`turn ${this.key}`, JSON.stringify({ request, started, error }));
  }
}
