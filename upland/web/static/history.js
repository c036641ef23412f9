// The kept versions: what each changed, and restoring or tagging one.

import { correct } from "./activity.js";
import { get } from "./api.js";
import { ask, confirm } from "./dialog.js";
import { button, byId, element, fill, name, notes, quiet, tell } from "./elements.js";
import { epoch, status } from "./model.js";
import { changeInWords, count, differences, quoted } from "./wording.js";

let fetched;

export function setUp() {
  byId("prune").onclick = prune;
}

export async function show() {
  if (fetched === epoch()) return;
  const own = (fetched = epoch());
  const found = await get("history", { asks: false }).catch((error) => error);
  if (own !== fetched) return;
  tell("history-error", found.message ?? "");
  const versions = found.versions?.toReversed() ?? [];
  fill("versions", versions, () => versions.map((kept) => line(kept, versions[0].version)));
}

function line({ version, change, time, tags, classes }, current) {
  const changes = differences(classes);
  const when =
    time && new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
  const tagged = (tag) =>
    element(
      "span",
      { className: "pill" },
      name(tag),
      button("×", () => untag(tag), "small", `remove the tag ${tag}`),
    );
  return element(
    "li",
    {},
    element("span", { className: "number" }, `v${version}`),
    element(
      "div",
      { className: "grow" },
      element("p", { className: "change" }, changeInWords(change), " ", when && quiet(when)),
      notes(count(changes.length, "class", "classes"), changes),
    ),
    element(
      "span",
      { className: "row" },
      ...tags.map(tagged),
      button("Tag", () => tag(version), "small", `version ${version}`),
      version === current
        ? element("span", { className: "pill" }, "In use")
        : button("Restore", () => restore(version, current), "small", `version ${version}`),
    ),
  );
}

async function restore(version, expect) {
  const text = "The model becomes what it was then. The later versions stay in the history.";
  if (!(await confirm({ title: `Restore version ${version}?`, text, action: "Restore" }))) return;
  await correct("Restoring", "restore", { version, expect });
}

async function tag(version) {
  const text = "A tagged version is kept for good. Use letters and digits, without spaces.";
  const name = await ask({ title: `Tag version ${version}`, text, action: "Tag", value: "" });
  if (!name) return;
  const holder = status.versions.find(
    (kept) => kept.tags.includes(name) && kept.version !== version,
  );
  const moving = holder && {
    title: `Move ${quoted(name)}?`,
    text: `It is on version ${holder.version}. Whatever answers from it will follow.`,
    action: "Move",
  };
  if (holder && !(await confirm(moving))) return;
  await correct("Tagging", "tag", { name, version, action: holder ? "move" : "add" });
}

async function untag(name) {
  const text =
    "Its version may then be dropped, and a server that answers from the tag stops answering.";
  if (!(await confirm({ title: `Remove the tag ${quoted(name)}?`, text, action: "Remove" })))
    return;
  await correct("Removing the tag", "tag", { name, action: "remove" });
}

async function prune() {
  const text =
    "Only the current version and the tagged ones stay. Removed pictures are erased for good. This cannot be undone.";
  if (await confirm({ title: "Erase earlier versions?", text, action: "Erase" }))
    await correct("Erasing", "prune");
}
