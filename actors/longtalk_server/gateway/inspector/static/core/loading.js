// Keeps what is on the screen in step with the server.

import { useEffect, useState } from "../vendor/libraries.js";
import { call, view } from "./api.js";

const loaders = new Set();

/** Loads everything on the screen again. */
export const refresh = () => Promise.all([...loaders].map((load) => load()));

/** Makes a call that writes, and shows its effect before it returns. */
export async function change(method, request) {
  const response = await call(method, request);
  await refresh();
  return response;
}

/**
 * Returns `{ data, error, isLoading }` for what `fetch` gives, or nothing while `key` is null.
 * The last key's data stays until the next one's arrives, but never stands beside the next one's error.
 */
export function useLoaded(key, fetch) {
  const [loaded, setLoaded] = useState({});
  useEffect(() => {
    if (key === null) return setLoaded({});
    let newest;
    async function load() {
      const mine = (newest = fetch());
      const result = await mine.then((data) => ({ data }), (error) => ({ error }));
      const stillHolds = (last) => last.key === key && !result.error?.isFinal;
      if (mine === newest) setLoaded((last) => ({ key, data: stillHolds(last) ? last.data : null, ...result }));
    }
    loaders.add(load);
    load();
    return () => {
      loaders.delete(load);
      newest = null;
    };
  }, [key]);
  return key === null ? {} : { data: loaded.data, error: loaded.error, isLoading: loaded.key !== key };
}

export const useView = (name, fields) =>
  useLoaded(fields ? JSON.stringify([name, fields]) : null, () => view(name, fields));
