// The server's diagnosis, fetched once a version for the views that show it.

import { get, oneAtATime } from "./api.js";
import { epoch, status } from "./model.js";

const next = oneAtATime();
let asked;
let listener;

/** The latest, which may be of an earlier version while a newer one `isComing`. */
export const diagnosis = { found: null, error: "", isComing: false };

export async function diagnose(draw) {
  listener = draw;
  if (asked === epoch()) return;
  asked = epoch();
  const signal = next();
  const isPossible = Object.keys(status.classes).length > 1;
  const error = isPossible
    ? ""
    : "Teach two classes or more, and this will show how well they are told apart.";
  Object.assign(diagnosis, { isComing: isPossible, error });
  if (!isPossible) return void (diagnosis.found = null);
  const found = await get("diagnose", { signal, seconds: Infinity, asks: false }).catch((e) => e);
  if (signal.aborted) return;
  const hasFailed = found instanceof Error;
  Object.assign(diagnosis, {
    found: hasFailed ? null : found,
    error: hasFailed ? found.message : "",
  });
  diagnosis.isComing = false;
  listener();
}

/** So that the server does not work for a view that is closed. */
export function stopDiagnosing() {
  if (diagnosis.isComing) asked = null;
  diagnosis.isComing = false;
  next();
}

/** By class, and then by image, the class that it looks like. */
export function suspects() {
  const classes = Map.groupBy(diagnosis.found?.suspects ?? [], ({ label }) => label);
  const byId = (own) => new Map(own.map(({ id, suggested }) => [id, suggested]));
  return new Map([...classes].map(([label, own]) => [label, byId(own)]));
}
