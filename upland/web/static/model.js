// The model as the server last described it. Whatever shows a part of it listens here.

import { get } from "./api.js";
import { byId, element, fill, tell } from "./elements.js";
import { storedToken } from "./token.js";

const PATIENCE_SECONDS = 15;

const listeners = [];
let asked = 0;
let answered = 0;
let outages = 0;
let trouble = "";

export let status = null;

/** Differs whenever something that was fetched, or that failed, is worth fetching again. */
export const epoch = () => JSON.stringify([status?.versions, outages, Boolean(storedToken())]);

export const onStatus = (listener) => listeners.push(listener);

export async function refresh() {
  const turn = ++asked;
  const found = await get("status", { asks: false, seconds: PATIENCE_SECONDS }).catch((e) => e);
  if (turn < answered) return;
  answered = turn;
  if (found instanceof Error) {
    trouble = found.status === 401 ? "Enter the token to use this server." : found.message;
    return tell("trouble", trouble);
  }
  if (trouble) outages++;
  tell("trouble", (trouble = ""));
  status = found;
  draw();
  for (const listener of listeners) listener();
}

export const classNames = () =>
  Object.keys(status?.classes ?? {}).sort(new Intl.Collator().compare);

export const hasClass = (label) => Object.hasOwn(status?.classes ?? {}, label);

/** The server refuses a name that differs from a known one only in case or spacing. */
export function spelled(label) {
  const key = (text) => text.normalize().toLowerCase().replace(/\s+/g, " ");
  return Object.keys(status?.classes ?? {}).find((known) => key(known) === key(label)) ?? label;
}

function draw() {
  const { model, version, answering, queue } = status;
  tell("model", queue ? model.split("model=").pop() : model.split("/").pop());
  byId("model").title = [model, status.settings.learner, status.backbone]
    .filter(Boolean)
    .join("\n");
  tell("version", `Version ${version}`);
  const isPinned = answering !== null && answering !== version;
  tell(
    "pinned",
    isPinned ? `This server answers from version ${answering}, whatever it is taught.` : "",
  );
  fill("known", Object.keys(status.classes), () =>
    classNames().map((value) => element("option", { value })),
  );
}
