// The changes made from this page, and what became of each.

import { byId, count, element } from "./elements.js";
import { refresh } from "./overview.js";

const KEPT = 4;
const KEPT_NOTES = 200;

/** Shows `doing` while `work` runs, then what `done` makes of its receipt, or the error. */
export async function track(doing, work, done) {
  const line = element("li", { className: "notice busy" }, `${doing}…`);
  byId("activity").prepend(line);
  try {
    const receipt = await work();
    const skipped = receipt.skipped.map(({ path, reason }) => `Skipped ${path}: ${reason}`);
    const notes = [...receipt.warnings, ...skipped];
    line.className = notes.length ? "notice" : "notice good";
    line.replaceChildren(`Version ${receipt.version}: ${done(receipt)}.`);
    if (notes.length) line.append(details(notes));
  } catch (error) {
    line.className = "notice bad";
    line.replaceChildren(error.message);
  }
  for (const old of [...byId("activity").children].slice(KEPT)) {
    if (old !== line && !old.classList.contains("busy")) old.remove();
  }
  await refresh();
  if (line.classList.contains("bad")) line.scrollIntoView({ block: "nearest" });
}

function details(notes) {
  return element(
    "details",
    { open: notes.length <= 3 },
    element("summary", {}, count(notes.length, "note")),
    ...notes.slice(0, KEPT_NOTES).map((note) => element("p", {}, note)),
  );
}
