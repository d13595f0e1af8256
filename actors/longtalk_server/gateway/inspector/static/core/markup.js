// Renders a message's Markdown. HTML in it stays text, and the result is sanitised all the same.

import { DOMPurify, MarkdownIt, cjkFriendly, hljs, temml, tex } from "../vendor/libraries.js";

const MOST_FORMULA_EMS = 20;
const MOST_INDENTS = 20;
const JSON_TOKENS = /"(?:[^"\\]|\\.)*"|\[\s*]|{\s*}|[{}[\],:]|\s+/g;

const [prose, typed] = [newParser(), newParser()];
const { escapeHtml } = prose.utils;

// People type paths, sums and names such as __init__ without escaping them, so those keep their marks.
typed.disable(["escape", "entity", "lheading"]);
for (const rule of ["em_open", "em_close", "strong_open", "strong_close"]) {
  typed.renderer.rules[rule] = (tokens, at, options, _, renderer) =>
    tokens[at].markup === "**" ? renderer.renderToken(tokens, at, options) : tokens[at].markup;
}

DOMPurify.addHook("afterSanitizeAttributes", (node) => {
  if (node.tagName === "A") Object.assign(node, { target: "_blank", rel: "noreferrer" });
  if (node.matches("pre, table")) node.tabIndex = 0; // They may scroll sideways.
});

function newParser() {
  const parser = new MarkdownIt({ html: false, linkify: true, breaks: true, highlight });
  parser.linkify.set({ fuzzyLink: false }); // Otherwise a file name such as setup.py becomes a link.
  parser.disable("reference"); // A link's definition would vanish from the text.
  parser.use(cjkFriendly).use(tex, { delimiters: "all", mathFence: true, render: formula });
  parser.inline.ruler.after("text", "double_dollars", doubleDollars);
  parser.renderer.rules.image = image;
  return parser;
}

/** Models also write $$…$$ within a line. */
function doubleDollars(state, isProbing) {
  const end = state.src.startsWith("$$", state.pos) ? state.src.indexOf("$$", state.pos + 3) : -1;
  if (end < 0 || end + 2 > state.posMax) return false;
  if (!isProbing) state.push("math_inline", "math", 0).content = state.src.slice(state.pos + 2, end);
  state.pos = end + 2;
  return true;
}

/** An image on the web becomes a link, since fetching it would tell its host who reads what. */
function image(tokens, at) {
  const [source, text] = [tokens[at].attrGet("src"), tokens[at].content].map(escapeHtml);
  if (source.startsWith("data:")) return `<img src="${source}" alt="${text}">`;
  return `<a href="${source}">Image: ${text || source}</a>`;
}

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

function isJson(text) {
  try {
    return /^\s*[[{]/.test(text) && Boolean(JSON.parse(text));
  } catch {
    return false;
  }
}

/** Indents JSON and undoes its \u escapes. Parsing it would round numbers, and reorder or drop keys. */
function indented(json) {
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, MOST_INDENTS))}`;
  return json.replace(JSON_TOKENS, (token) => {
    if (token[0] === '"') return JSON.stringify(JSON.parse(token));
    if (token === "{" || token === "[") return ++depth && token + line();
    if (token === "}" || token === "]") return depth-- && line() + token;
    return { ",": `,${line()}`, ":": ": " }[token] ?? token.replace(/\s/g, "");
  });
}

/** A tool's arguments or result is data, and so is never read as Markdown. */
export function dataHtml(text) {
  const code = isJson(text) ? highlight(indented(text), "json") : escapeHtml(text);
  return DOMPurify.sanitize(`<pre><code>${code}</code></pre>`);
}

const renderer = (parser) => (text) => (isJson(text) ? dataHtml(text) : DOMPurify.sanitize(parser.render(text)));

export const proseHtml = renderer(prose);
export const typedHtml = renderer(typed);
