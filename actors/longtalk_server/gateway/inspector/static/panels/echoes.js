// What still repeats text that was erased from the session.

import { html } from "../vendor/libraries.js";
import { change } from "../core/loading.js";
import { beyondReach, plural } from "../core/words.js";
import { Action, Cards, Loaded, Sources, confirmed, notify } from "../parts/controls.js";

export function EchoesPanel({ echoes, scope }) {
  async function erase({ id, session, text }) {
    if (!(await confirmed("Erase", "this too?", text))) return;
    const place = session ? { sessionId: session } : { notes: true };
    const request = { userId: scope.userId, ...place, target: "ERASE_TARGET_MESSAGE", messageId: id };
    notify(beyondReach(await change("Erase", request)));
  }
  const card = (echo) => html`
    <li key=${echo.id}>
      <p class="row">
        ${echo.session !== scope.sessionId && html`<b>${echo.session || "a note on the profile"}</b>`}
        ${echo.session && echo.number && html`<${Sources} numbers=${[echo.number]} session=${echo.session} />`}
        <span class="quiet">${echo.kind}, repeats the erased #${echo.erased}</span>
        <${Action} class="danger" run=${() => erase(echo)}>Erase<//>
      </p>
      <p class="quote">${echo.text}</p>
    </li>
  `;
  return html`
    <h2>Echoes of erased text</h2>
    <p class="quiet hint">These repeat something that was erased, on any branch and in any session of the user's.</p>
    <${Loaded} view=${echoes}>${({ rows, unsearched }) => html`
      <${Cards} items=${rows} first=${20}>${card}<//>
      ${!rows.length && html`<p class="quiet empty">No echo is left.</p>`}
      ${unsearched > 0 && html`<p class="warning">${plural(unsearched, "session")} had too much text to search.</p>`}
    `}<//>
  `;
}
