// Sending a batch.

import { track } from "./activity.js";
import { change } from "./api.js";
import { ask } from "./dialog.js";
import { byId, count } from "./elements.js";
import { asForm } from "./files.js";

const ARCHIVE = /\.(zip|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz))$/i;

export async function teach(files) {
  let label = byId("label").value.trim();
  if (!label && files.length && !files.some(({ path }) => path.includes("/") || ARCHIVE.test(path))) {
    label = await ask({
      title: "Class name",
      text: `What is in ${files.length === 1 ? "this photo" : "these photos"}?`,
      action: "Teach",
      value: "",
    });
    if (!label) return;
  }
  byId("label").value = ""; // Or it would also name the next folder that is dropped.
  const form = asForm(files);
  if (label) form.append("label", label);
  const as = label ? ` as “${label}”` : "";
  await track(
    `Learning ${count(files.length, "file")}${as}`,
    () => change("POST", "batches?wait=true", form),
    ({ learned, duplicates, skipped }) =>
      [
        `learned ${count(learned, "image")}${as}`,
        duplicates && count(duplicates, "duplicate"),
        skipped.length && `${skipped.length} skipped`,
      ]
        .filter(Boolean)
        .join(", "),
  );
}
