// An agent's session: what its turns have saved, and what one prompt held of its files and steps.

import { html } from "../vendor/libraries.js";
import { here, toMessage } from "../core/address.js";
import { useView } from "../core/loading.js";
import { count } from "../core/words.js";
import { Group, Loaded, Sources } from "../parts/controls.js";
import { SavingsChart, SavingsFigures, summed } from "../parts/savings.js";

const SHOWN_COPIES = 4;
const FORMS = { whole: "whole", shortened: "shortened", "with later edits": "with the later edits applied, or a warning", folded: "as text in a note" };

const range = ({ first, last }) => (first === last ? `#${first}` : `#${first}–${last}`);

function Savings({ columns, isPartial }) {
  const linked = columns.map((each) => ({ ...each, label: range(each), href: here({ reply: each.last, at: each.last }) }));
  return columns.length > 0 && html`
    <${SavingsFigures} sums=${summed(columns)} />
    <${SavingsChart} columns=${linked} ends=${[`#${columns[0].first}`, `#${columns.at(-1).last}`]} perTurn />
    <p class="quiet hint">
      Saved tokens are those that the whole history would have added, estimated from its size.${isPartial && " The oldest turns are not counted."}
    </p>
  `;
}

const fileCard = ({ path, copies }) => html`
  <li key=${path}>
    <code><b>${path}</b></code>
    ${copies.slice(0, SHOWN_COPIES).map(({ number, tool, form, isEdit }) => html`
      <p class="row"><${Sources} numbers=${[number]} /><span>${tool}</span><span class="quiet">${isEdit ? "what it wrote" : "its result"}, ${FORMS[form]}</span></p>
    `)}
    ${copies.length > SHOWN_COPIES && html`<p class="quiet">and ${count(copies.length - SHOWN_COPIES)} earlier</p>`}
  </li>
`;

const foldedCard = (step) => html`
  <li>
    <p class="quote">
      ${step.last && html`<a href=${toMessage(step.last)}>${range(step)}</a> `}
      ${step.text ? html`<code>${step.text}</code>` : html`<span class="quiet">Steps that are left out</span>`}
    </p>
  </li>
`;

const Steps = ({ reply, isCut, files, folded, asked }) => reply ? html`
  <h2 class="row next">The prompt of the reply <${Sources} numbers=${[reply]} /></h2>
  ${!isCut && html`<p class="quiet hint">The session still fitted its budget, so it was sent unchanged.</p>`}
  <${Group} title="Working set" hint="The files that the prompt's steps read, wrote or named, the last used first." items=${files} card=${fileCard} first=${5} />
  <${Group} title="Folded steps" hint="Steps that the prompt told of in words, newest first." items=${folded} card=${foldedCard} />
  <${Group}
    title="Asked back" hint="What the model fetched with the recall tool before it replied."
    items=${asked} card=${(call) => html`<li><code>${call}</code></li>`}
  />
` : html`<p class="quiet empty">This server has generated no reply on this branch. Imported ones have no figures.</p>`;

export function AgentPanel({ prompt }) {
  const [savings, steps] = [useView("savings", { ...prompt, reply: "" }), useView("steps", prompt)];
  return html`
    <${Loaded} view=${savings}>${(data) => html`<${Savings} ...${data} />`}<//>
    <${Loaded} view=${steps}>${(data) => html`<${Steps} ...${data} />`}<//>
  `;
}
