// The server's views, and the contract's calls as JSON.

// A URL that was opened with a key in it may not be fetched from, so the key is left out.
const urlOf = (path) => new URL(path, location.origin + location.pathname);

const UNREACHABLE = "The server cannot be reached.";

async function post(path, fields) {
  const response = await fetch(urlOf(path), {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(fields),
  }).catch(() => Promise.reject(new Error(UNREACHABLE)));
  if (response.ok) return response;
  if (response.status === 401) throw new Error("The API key is no longer accepted. Reload the page to sign in.");
  const refusal = await response.json().catch(() => ({}));
  const message = refusal.error?.message ?? `The server answered with status ${response.status}.`;
  const isFinal = [400, 404, 410].includes(response.status); // Trying again would not help.
  throw Object.assign(new Error(message), { status: response.status, isFinal });
}

export const view = async (name, fields) => (await post(`views/${name}`, fields)).json();

export const call = async (method, request) => (await post(`rpc/${method}`, request)).json();

export async function* stream(method, request) {
  const reader = (await post(`rpc/${method}`, request)).body.pipeThrough(new TextDecoderStream()).getReader();
  const next = () => reader.read().catch(() => Promise.reject(new Error(UNREACHABLE)));
  let rest = "";
  for (let read = await next(); !read.done; read = await next()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const event of lines.map((line) => JSON.parse(line))) {
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}

/** Has the browser replace the key that it keeps. Only XMLHttpRequest can answer the server's challenge. */
export function signOut() {
  return new Promise((_, reject) => {
    const request = new XMLHttpRequest();
    request.open("GET", urlOf("sign-out"), true, "signed", "out");
    request.onloadend = () => {
      if (request.status !== 204) return reject(new Error("Signing out failed. Close the browser instead."));
      sessionStorage.clear();
      location.replace(urlOf("signed-out.html"));
    };
    request.send();
  });
}
