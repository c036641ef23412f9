// The server's token: from the link, or from the user.

import { call } from "./api.js";
import { ask } from "./dialog.js";
import { byId, tell } from "./elements.js";

// Unlike a cookie, this storage is not shared with other ports, nor sent along by itself.
const KEY = "upland-token";

let asking;

export const storedToken = () => sessionStorage.getItem(KEY);

export function dropToken(wrong) {
  if (wrong === storedToken()) keep(null);
}

/** Whether the page has the token after asking. Calls that need it at once share one question. */
export async function unlock() {
  if (storedToken()) return true;
  asking ??= question();
  await asking.answer;
  asking = null;
  return Boolean(storedToken());
}

function question() {
  const needless = new AbortController();
  const answer = ask({
    title: "Token",
    text: "Paste the link to this page, or its token. Whoever started the server has both.",
    action: "Unlock",
    type: "password",
    value: "",
    signal: needless.signal,
    check: async (text) => {
      if (!(await adopt(inLink(text) ?? text))) throw new Error("That is not this server’s token.");
    },
  });
  return { answer, needless };
}

/** Takes the token out of the address, so that it stays out of bookmarks. */
export async function readLink(route) {
  keep(storedToken());
  const token = inLink(location.hash);
  if (token === null) return;
  history.replaceState(null, "", location.pathname + route);
  const isRight = await adopt(token).catch(() => keep(token) ?? true); // The next call will tell.
  if (isRight) asking?.needless.abort();
  else
    tell(
      "wrong-link",
      "The link’s token is not this server’s. A server that restarts can get a new one.",
    );
}

function inLink(text) {
  const found = text.match(/#(token=\S*)/);
  return found && new URLSearchParams(found[1].replaceAll("+", "%2B")).get("token");
}

async function adopt(token) {
  if (!token || /[^ -~]/.test(token)) return false;
  try {
    await call("POST", "token", { token, asks: false });
  } catch (error) {
    if (error.status === 401) return false;
    throw error;
  }
  keep(token);
  return true;
}

function keep(token) {
  if (token) {
    sessionStorage.setItem(KEY, token);
    tell("wrong-link", "");
  } else sessionStorage.removeItem(KEY);
  byId("unlock").hidden = Boolean(token);
}
