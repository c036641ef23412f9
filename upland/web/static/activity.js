// The changes made from this page, and what became of each.

import { slowly } from "./api.js";
import { button, byId, element, notes } from "./elements.js";
import { epoch, onStatus, refresh } from "./model.js";
import { changeInWords, count, leftOut } from "./wording.js";

const KEPT = 4;
const SHOWN_SECONDS = 6;

let running = 0;

window.addEventListener("beforeunload", (event) => running && event.preventDefault());

/**
 * Shows `doing` while `work` runs, then what that gives or throws. `work` gets a function to say
 * how far it has come, and a signal if it `canStop`. Resolves to whether it worked.
 */
export async function track(doing, work, { list = "activity", canStop, canRepeat } = {}) {
  const text = element("span", { className: "grow" }, `${doing}…`);
  const stopping = new AbortController();
  const stop = canStop && button("Stop", () => stopping.abort(), "small");
  const line = element("li", { className: "notice busy" }, text, stop);
  const close = button("Dismiss", () => line.remove(), "small");
  const ended = byId(list).querySelectorAll(":scope > :not(.busy, .holds)");
  ended.forEach((old, place) => (old.matches(".bad") || place >= KEPT - 1) && old.remove());
  byId(list).prepend(line);
  line.scrollIntoView({ block: "nearest" });
  running++;
  try {
    const shown = await work((now) => (text.textContent = `${doing}: ${now}…`), stopping.signal);
    text.replaceChildren(...[shown].flat().filter(Boolean));
    line.className = text.querySelector("details") ? "notice" : "notice good";
    line.replaceChildren(text, close);
    if (list === "activity" && line.matches(".good"))
      setTimeout(() => line.remove(), 1000 * SHOWN_SECONDS);
    return true;
  } catch (error) {
    if (stopping.signal.aborted) line.remove();
    const again = () => {
      line.remove();
      track(doing, work, { list, canStop, canRepeat });
    };
    text.textContent = `${doing}: ${error.message}`;
    line.className = "notice bad";
    // What may be the only copy of some images stays until the user has decided.
    const holds = canRepeat && error.status !== 400 && (error.status !== 401 || list === "filmed");
    line.classList.toggle("holds", Boolean(holds));
    line.replaceChildren(text, ...(holds ? [button("Try again", again, "small")] : []), close);
    return false;
  } finally {
    running--;
    await refresh();
    if (!canRepeat) line.epoch = epoch();
  }
}

/** A correction, told in the server's own words. Resolves to its receipt, if it worked. */
export async function correct(doing, path, body) {
  let receipt;
  await track(doing, async () => {
    try {
      receipt = await slowly("POST", path, { body });
    } catch (error) {
      if (!error.status || error.status === 503)
        error.message += " History shows whether it was done.";
      throw error;
    }
    const lines = leftOut([], receipt.warnings);
    const done = receipt.change ? changeInWords(receipt.change) : "Nothing had to change.";
    return [done, notes(count(lines.length, "note"), lines)];
  });
  return receipt;
}

// An error that is not about files goes once the model, the connection or the token has changed.
onStatus(() => {
  for (const line of document.querySelectorAll("li.bad")) {
    if (line.epoch && line.epoch !== epoch()) line.remove();
  }
});
