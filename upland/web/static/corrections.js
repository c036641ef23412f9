// Renaming, forgetting and undoing, and dealing with failed batches.

import { track } from "./activity.js";
import { change } from "./api.js";
import { ask } from "./dialog.js";
import { count, tell } from "./elements.js";
import { refresh, shownVersion } from "./overview.js";

export async function rename(old) {
  const name = await ask({
    title: `Rename “${old}”`,
    text: "Giving it the name of another class merges the two.",
    action: "Rename",
    value: old,
  });
  if (!name || name === old) return;
  const send = () => change("POST", "rename", { old, new: name });
  await track(`Renaming “${old}”`, send, () => `renamed “${old}” to “${name}”`);
}

export async function forget(label, images) {
  const answer = await ask({
    title: `Forget “${label}”?`,
    text: `The model loses the class and its ${count(images, "image")}. Undo brings them back.`,
    action: "Forget",
  });
  if (answer === null) return;
  const send = () => change("POST", "forget", { label });
  await track(`Forgetting “${label}”`, send, () => `forgot “${label}”`);
}

/** The server refuses if the model has changed since this page last drew it. */
export function undo() {
  const expect = shownVersion();
  return track("Undoing", () => change("POST", "undo", { expect }), (receipt) => receipt.change);
}

export const retry = (batch) => handleFailed("POST", `batches/${encodeURIComponent(batch)}/retry`);
export const discard = (batch) => handleFailed("DELETE", `batches/${encodeURIComponent(batch)}`);

const handleFailed = (method, path) =>
  change(method, path).then(refresh, (error) => tell("trouble", error.message));
