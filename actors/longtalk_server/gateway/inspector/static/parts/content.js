// What a message says: its reasoning, text, images and tool calls.

import { html, useMemo } from "../vendor/libraries.js";
import { dataHtml, proseHtml, typedHtml } from "../core/markup.js";

/** Some servers leave a model's reasoning at the start of its text. */
const THINKING = /^\s*<think>([^]*?)(?:<\/think>|$)/;

function Markup({ text, toHtml }) {
  const __html = useMemo(() => toHtml(text), [text, toHtml]);
  return html`<div class="markup" dangerouslySetInnerHTML=${{ __html }} />`;
}

function Picture({ source, link, description }) {
  const onWeb = /^https?:/i.test(link) && html`<a href=${link} target="_blank" rel="noreferrer">${link}</a>`;
  return html`
    <figure>
      ${source
        ? html`<img src=${source} alt=${description ? "" : "An image with no description"} loading="lazy" />`
        : html`<p>An image that is not stored here: ${onWeb || link}</p>`}
      ${description && html`<figcaption class="quiet">As a model described it: ${description}</figcaption>`}
    </figure>
  `;
}

/** With `isVerbatim`, every character is shown as it was written. */
export function Content({ message: { role, text, reasoning, images, calls, callId }, isVerbatim }) {
  const [thinking = "", thought] = (role === "assistant" && !isVerbatim && text.match(THINKING)) || [];
  const shown = (said, toHtml) =>
    said && (isVerbatim ? html`<pre class="verbatim">${said}</pre>` : html`<${Markup} text=${said} toHtml=${toHtml} />`);
  return html`
    ${(reasoning || thought?.trim()) && html`
      <details class="reasoning"><summary>Reasoning</summary>${shown(reasoning || thought, proseHtml)}</details>
    `}
    ${callId && html`<p class="quiet">The result of the call <code>${callId}</code></p>`}
    ${shown(text.slice(thinking.length), { tool: dataHtml, user: typedHtml }[role] ?? proseHtml)}
    ${images.map((image) => html`<${Picture} ...${image} />`)}
    ${calls.map((call) => html`
      <div class="call">
        <p class="row"><span>Calls <b>${call.name}</b></span><code class="quiet">${call.id}</code></p>
        ${shown(call.arguments, dataHtml)}
      </div>
    `)}
  `;
}
