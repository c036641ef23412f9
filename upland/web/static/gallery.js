// One class's pictures: choosing some, and moving or removing them.

import { correct } from "./activity.js";
import { get, oneAtATime } from "./api.js";
import { linkTo } from "./classes.js";
import { diagnose, diagnosis, stopDiagnosing, suspects } from "./diagnosis.js";
import { askForClass, confirm } from "./dialog.js";
import { byId, element, quiet, tell } from "./elements.js";
import { Grid } from "./grid.js";
import { epoch, hasClass, spelled, status } from "./model.js";
import { picture } from "./pictures.js";
import { count, number, quoted } from "./wording.js";

const next = oneAtATime();
const chosen = new Set();
let grid;
let label;
let fetched;
let images = [];
let shown = [];
let doubts = new Map();
let anchor = 0;

export function leave() {
  stopDiagnosing();
  fetched = null;
}

export function setUp() {
  const mark = (tile, { id }) => (tile.ariaSelected = chosen.has(id));
  grid = new Grid("gallery", { width: 120, caption: 24, tile, mark, choose });
  const actions = { "choose-all": chooseAll, move, remove, rename, forget };
  for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;
  byId("only-suspects").onchange = () => draw({ fromTheTop: true });
  byId("gallery").onkeydown = (event) => {
    const key = (event.ctrlKey || event.metaKey ? "Control+" : "") + event.key.toLowerCase();
    const action = { "Control+a": chooseAll, m: move, delete: remove, backspace: remove }[key];
    if (!action) return;
    event.preventDefault();
    action();
  };
}

export async function show(wanted) {
  diagnose(draw);
  if (wanted === label && fetched === epoch()) return;
  if (wanted !== label) {
    [label, images, byId("only-suspects").checked] = [wanted, [], false];
    draw({ fromTheTop: true });
  }
  fetched = epoch();
  const signal = next();
  try {
    if (!hasClass(label)) throw new Error("The model has no such class now.");
    ({ images } = await get(`images?${new URLSearchParams({ label })}`, { signal, asks: false }));
    tell(
      "gallery-note",
      status.pictures ? "" : "This model keeps no pictures, so only their names are shown.",
    );
  } catch (error) {
    if (signal.aborted) return;
    images = [];
    tell("gallery-note", error.message);
  }
  draw();
}

function draw(options) {
  doubts = suspects().get(label) ?? new Map();
  const doubted = images.filter(({ id }) => doubts.has(id));
  if (!doubted.length) byId("only-suspects").checked = false;
  shown = byId("only-suspects").checked ? doubted : images;
  // What is chosen but out of sight must not be moved or removed.
  const ids = new Set(shown.map(({ id }) => id));
  for (const id of chosen) if (!ids.has(id)) chosen.delete(id);
  tell("class-name", label);
  tell(
    "class-size",
    count(images.length, "image") + (diagnosis.isComing ? ", checking their labels…" : ""),
  );
  tell("suspect-count", `Only the ${number(doubted.length)} to check`);
  byId("suspect-filter").hidden = !doubted.length;
  byId("rename").disabled = byId("forget").disabled = !hasClass(label);
  grid.show(shown, options);
  drawChoice();
}

function drawChoice() {
  tell("chosen", `${number(chosen.size)} selected`);
  tell("choose-all", chosen.size ? "Select none" : "Select all");
  byId("move").disabled = byId("remove").disabled = !chosen.size;
  grid.update();
}

function tile({ id, source }) {
  const caption = quiet(source.split(/\/|::/).pop());
  const flag = doubts.has(id) && element("span", { className: "flag" }, `${doubts.get(id)}?`);
  if (flag) flag.title = `Looks like ${quoted(doubts.get(id))}`;
  caption.title = source;
  return [picture(`images/${id}`), flag, caption];
}

/** With Shift, all from the last one that was chosen. */
function choose({ id }, place, { shiftKey }) {
  if (shiftKey)
    shown
      .slice(Math.min(anchor, place), Math.max(anchor, place) + 1)
      .forEach((each) => chosen.add(each.id));
  else if (!chosen.delete(id)) chosen.add(id);
  anchor = place;
  drawChoice();
}

function chooseAll() {
  if (chosen.size) chosen.clear();
  else shown.forEach(({ id }) => chosen.add(id));
  drawChoice();
}

async function move() {
  const ids = [...chosen];
  const [likely, ...others] = new Set(ids.map((id) => doubts.get(id)));
  const some = count(ids.length, "image");
  const text = "To a known class, or a new one.";
  const value = (!others.length && likely) || "";
  const typed =
    ids.length && (await askForClass({ title: `Move ${some}`, text, action: "Move", value }));
  if (!typed || spelled(typed) === label) return;
  await correct(`Moving ${some}`, "relabel", {
    images: ids.map((id) => ({ id, label: spelled(typed) })),
  });
}

async function remove() {
  const [ids, from, some] = [[...chosen], label, count(chosen.size, "image")];
  const text = `The model forgets that it saw this as ${quoted(from)}. Undo takes that back.`;
  if (!ids.length || !(await confirm({ title: `Remove ${some}?`, text, action: "Remove" }))) return;
  await correct(`Removing ${some}`, "forget", { label: from, images: ids });
}

async function rename() {
  const old = label;
  const text = "Giving it the name of another class merges the two.";
  const typed = await askForClass({
    title: `Rename ${quoted(old)}`,
    text,
    action: "Rename",
    value: old,
  });
  if (!typed || typed === old) return;
  const target = spelled(typed) === old ? typed : spelled(typed);
  const merging = {
    title: `Merge ${quoted(old)} into ${quoted(target)}?`,
    text: "Their images become one class. Undo parts them again.",
    action: "Merge",
  };
  if (hasClass(target) && !(await confirm(merging))) return;
  const doing = `${hasClass(target) ? "Merging" : "Renaming"} ${quoted(old)}`;
  if (await correct(doing, "rename", { old, new: target })) follow(old, linkTo(target.normalize()));
}

async function forget() {
  const old = label;
  const text = `The model loses the class and its ${count(status.classes[old], "image")}. Undo brings them back.`;
  if (!(await confirm({ title: `Forget ${quoted(old)}?`, text, action: "Forget" }))) return;
  if (await correct(`Forgetting ${quoted(old)}`, "forget", { label: old }))
    follow(old, "#/classes");
}

/** Unless the user has gone elsewhere meanwhile. */
function follow(old, link) {
  if (label === old && !byId("class").hidden) location.replace(link);
}
