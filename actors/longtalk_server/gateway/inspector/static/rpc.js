// The contract's calls, over JSON.

async function post(method, request) {
  const response = await fetch(new URL(`rpc/${method}`, location.origin + location.pathname), {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(request),
  });
  if (!response.ok) {
    throw Object.assign(new Error((await response.json()).error.message), { status: response.status });
  }
  return response;
}

export async function call(method, request) {
  return (await post(method, request)).json();
}

export async function list(method, field, request) {
  const items = [];
  let pageToken = "";
  do {
    const page = await call(method, { ...request, pageSize: 1000, pageToken });
    items.push(...page[field]);
    pageToken = page.nextPageToken;
  } while (pageToken);
  return items;
}

export async function* stream(method, request) {
  const reader = (await post(method, request)).body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const event of lines.map((line) => JSON.parse(line))) {
      if (event.error) throw new Error(event.error.message);
      yield event;
    }
  }
}
