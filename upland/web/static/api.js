// Calls to the server, and the token that they carry.

import { ask } from "./dialog.js";
import { byId } from "./elements.js";

// Unlike a cookie, this storage is not shared with other ports, nor sent along by itself.
const KEY = "upland-token";

export async function call(method, path, body, token = sessionStorage.getItem(KEY)) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  if (body && !(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const response = await fetch(path, { method, headers, body }).catch(() => {
    throw new Error("The server does not answer.");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  if (response.status === 401 && token === sessionStorage.getItem(KEY)) keep(null);
  const message = answer?.detail ?? `The server answered ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

/** A call that needs the token. It is checked first, so that no upload is sent in vain. */
export async function change(method, path, body) {
  if (!(await adopt(sessionStorage.getItem(KEY))) && !(await askForToken())) {
    throw new Error("Nothing was changed, because changes need the token.");
  }
  return call(method, path, body);
}

export function askForToken() {
  return ask({
    title: "Token",
    text: "Paste the token that “upland serve” printed, or the one in the file that “upland up” named.",
    action: "Unlock",
    type: "password",
    value: "",
    check: async (token) => {
      if (!(await adopt(token))) throw new Error("That is not this server’s token.");
    },
  });
}

/** Takes the token out of the link, so that it stays out of bookmarks. */
export async function readLink() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) history.replaceState(null, "", location.pathname);
  keep(sessionStorage.getItem(KEY));
  await adopt(token).catch(() => {});
}

async function adopt(token) {
  if (!token || /[^ -~]/.test(token)) return false;
  try {
    await call("POST", "token", undefined, token);
  } catch (error) {
    if (error.status === 401) return false;
    throw error;
  }
  keep(token);
  return true;
}

function keep(token) {
  if (token) sessionStorage.setItem(KEY, token);
  else sessionStorage.removeItem(KEY);
  byId("unlock").hidden = Boolean(token);
}
