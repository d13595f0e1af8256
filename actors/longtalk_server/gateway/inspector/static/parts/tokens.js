// A prompt's tokens by tier, as a bar and as a legend.

import { html } from "../vendor/libraries.js";
import { TIERS, count } from "../core/words.js";

const tiersOf = (tokens) => Object.keys(TIERS).filter((tier) => tokens[tier]);

export const Shares = ({ tokens }) =>
  tiersOf(tokens).map((tier) => html`<span class=${tier} style=${{ flexGrow: Math.max(tokens[tier], 0) }} />`);

export const Tier = ({ tier, children }) =>
  html`<span class="tier ${tier}" title=${TIERS[tier][1]}>${TIERS[tier][0]} ${children}</span>`;

export const TokenBar = ({ tokens }) => html`
  <div class="shares"><${Shares} tokens=${tokens} /></div>
  <details class="makeup">
    <summary class="legend">
      ${tiersOf(tokens).map((tier) => html`<${Tier} tier=${tier}><b>${count(tokens[tier])}</b><//>`)}
    </summary>
    <dl>${tiersOf(tokens).map((tier) => html`<dt>${TIERS[tier][0]}</dt><dd>${TIERS[tier][1]}</dd>`)}</dl>
  </details>
`;
