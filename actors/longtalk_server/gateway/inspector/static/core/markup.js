// Renders a message's Markdown. HTML in it stays text, and the result is sanitised all the same.

import { DOMPurify, MarkdownIt, hljs, temml, tex } from "../vendor/libraries.js";

const MOST_FORMULA_EMS = 20;

const markdown = new MarkdownIt({ html: false, linkify: true, breaks: true, highlight });
const { escapeHtml } = markdown.utils;

markdown.linkify.set({ fuzzyLink: false }); // Otherwise a file name such as setup.py becomes a link.
markdown.use(tex, { delimiters: "all", mathFence: true, render: formula });

// An image on the web becomes a link, since fetching it would tell its host who reads what.
markdown.renderer.rules.image = (tokens, at) => {
  const [source, text] = [tokens[at].attrGet("src"), tokens[at].content].map(escapeHtml);
  if (source.startsWith("data:")) return `<img src="${source}" alt="${text}">`;
  return `<a href="${source}">Image: ${text || source}</a>`;
};

DOMPurify.addHook("afterSanitizeAttributes", (node) => {
  if (node.tagName === "A") Object.assign(node, { target: "_blank", rel: "noreferrer" });
  if (node.matches("pre, table")) node.tabIndex = 0; // They may scroll sideways.
});

function highlight(code, language) {
  return hljs.getLanguage(language) ? hljs.highlight(code, { language, ignoreIllegals: true }).value : "";
}

function formula(source, displayMode) {
  try {
    const maxSize = [MOST_FORMULA_EMS, 10 * MOST_FORMULA_EMS];
    return temml.renderToString(source, { displayMode, maxSize, throwOnError: true });
  } catch {
    return `<code>${escapeHtml(source)}</code>`;
  }
}

/** Returns JSON indented and without escapes, or null for other text. Numbers keep their digits. */
function indented(text) {
  const exact = (_, value, context) => (typeof value === "number" && JSON.rawJSON?.(context.source)) || value;
  try {
    return /^\s*[[{"]/.test(text) ? JSON.stringify(JSON.parse(text, exact), null, 2) : null;
  } catch {
    return null;
  }
}

const block = (inner) => `<pre><code>${inner}</code></pre>`;

/** A tool's arguments or result is data, and so is never read as Markdown. */
export function dataHtml(text) {
  const json = indented(text);
  return DOMPurify.sanitize(block(json ? highlight(json, "json") : escapeHtml(text)));
}

export function proseHtml(text) {
  const isData = /^\s*[[{]/.test(text) && indented(text);
  return isData ? dataHtml(text) : DOMPurify.sanitize(markdown.render(text));
}
