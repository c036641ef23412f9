// Calls to the server. An error has a `status` if the server gave one.

import { dropToken, storedToken, unlock } from "./token.js";
import { sentence } from "./wording.js";

const PATIENCE_SECONDS = 30;

/**
 * Gives what `read` makes of the response. The call fails after so many `seconds` of silence, and
 * `read` can say that it has heard something. If the token is lacking, a call that `asks` does so.
 */
export async function call(method, path, options = {}) {
  const { body, signal, seconds = PATIENCE_SECONDS, asks = true, read = asJson } = options;
  const token = options.token ?? storedToken();
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const isJson = body && !(body instanceof FormData);
  if (isJson) headers["Content-Type"] = "application/json";
  const silence = watchdog(seconds);
  let response;
  try {
    response = await fetch(path, {
      method,
      headers,
      body: isJson ? JSON.stringify(body) : body,
      signal: AbortSignal.any([silence.signal, signal].filter(Boolean)),
    });
    if (response.ok) return await read(response, silence.heard);
  } catch (error) {
    throw error.status || signal?.aborted ? error : new Error("The server does not answer.");
  } finally {
    silence.end();
  }
  if (response.status === 401) {
    dropToken(token);
    if (asks && (await unlock())) return call(method, path, options);
    throw refusal("this needs the server’s token", 401);
  }
  const detail = (await asJson(response).catch(() => null))?.detail;
  throw refusal(detail ?? `the server answered ${response.status}`, response.status);
}

export const get = (path, options) => call("GET", path, options);

/** For work that may take minutes. The token is checked first, so that no upload is in vain. */
export async function slowly(method, path, options) {
  await call("POST", "token", { signal: options?.signal });
  return call(method, path, { seconds: Infinity, ...options });
}

/** A `read` that hands each line of JSON to `take` as it comes. */
export const eachLine = (take) => async (response, heard) => {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece; !(piece = await reader.read()).done; heard()) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines.map((text) => JSON.parse(text))) {
      if (line.detail) throw refusal(line.detail, 500);
      take(line);
    }
  }
};

export const asBlob = (response) => response.blob();

/** For a batch or a pile. `randomUUID` is not there without HTTPS. */
export function newId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Gives a function that aborts the last run, and gives the signal for the next. */
export function oneAtATime() {
  let last;
  return () => {
    last?.abort();
    return (last = new AbortController()).signal;
  };
}

const asJson = (response) => (response.status === 204 ? null : response.json());
const refusal = (detail, status) => Object.assign(new Error(sentence(detail)), { status });

function watchdog(seconds) {
  const controller = new AbortController();
  let timer;
  const end = () => clearTimeout(timer);
  const heard = () => {
    end();
    if (seconds < Infinity) timer = setTimeout(() => controller.abort(), 1000 * seconds);
  };
  heard();
  return { signal: controller.signal, heard, end };
}
