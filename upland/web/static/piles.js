// The piles that the server holds: adding one, and choosing one to review.

import { track } from "./activity.js";
import { call, get, newId, slowly } from "./api.js";
import { confirm } from "./dialog.js";
import { button, element, fill, name, pause, quiet, tell } from "./elements.js";
import { asForm, onChoice, onDrop } from "./files.js";
import { count, quoted, stage } from "./wording.js";

export function setUp() {
  onDrop("pile-zone", add);
  onChoice("choose-pile-photos", "pile-photos", add);
  onChoice("choose-pile-folder", "pile-folder", add);
}

export async function show() {
  const found = await get("piles", { asks: false }).catch((error) => error);
  tell("piles-error", found.message ?? "");
  const piles = (found.piles ?? []).filter(({ files }) => files).toReversed();
  fill("pile-list", piles, () => piles.map(line));
}

function line(pile) {
  return element(
    "li",
    {},
    element("a", { className: "grow", href: `#/pile/${pile.pile}` }, name(pile.title)),
    quiet(count(pile.files, "image")),
    button("Discard", () => discard(pile), "small danger", pile.title),
  );
}

function add(files) {
  const [first, ...others] = new Set(files.map(({ path }) => path.split("/")[0]));
  const title = (others.length || !first ? count(files.length, "file") : first).slice(0, 200);
  const work = async (report, signal) => {
    const path = `piles/${newId()}`;
    const sent = slowly("PUT", `${path}?${new URLSearchParams({ title })}`, {
      body: asForm(files),
      signal,
    });
    while (!(await Promise.race([sent, pause(0.5)]))) {
      const { progress } = await get(path, { asks: false }).catch(() => ({}));
      if (progress) report(stage(progress));
    }
    const { pile, files: images } = await sent;
    if (location.hash === "#/review") location.hash = `#/pile/${pile}`;
    return `${quoted(title)} has arrived, with ${count(images, "image")}.`;
  };
  return track(`Sending ${quoted(title)}`, work, { canStop: true, canRepeat: true });
}

/** Resolves to whether it is gone. */
export async function discard({ pile, title }) {
  const text = "The server deletes its copy of the pile. What the model has learned of it stays.";
  if (!(await confirm({ title: `Discard ${quoted(title)}?`, text, action: "Discard" })))
    return false;
  return track("Discarding", async () => {
    await call("DELETE", `piles/${pile}`);
    return `Discarded ${quoted(title)}.`;
  });
}
