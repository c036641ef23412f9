// All classes, each with one of its pictures.

import { get } from "./api.js";
import { diagnose, stopDiagnosing, suspects } from "./diagnosis.js";
import { byId, element, name, quiet, tell } from "./elements.js";
import { Grid } from "./grid.js";
import { classNames, epoch, status } from "./model.js";
import { picture } from "./pictures.js";
import { count } from "./wording.js";

let grid;
let covers = new Map();
let doubted = new Map();
let fetched;

export const linkTo = (label) => `#/class/${encodeURIComponent(label)}`;

export function leave() {
  stopDiagnosing();
  fetched = null;
}

export function setUp() {
  const choose = (label) => (location.hash = linkTo(label));
  grid = new Grid("class-grid", { width: 150, caption: 48, tile, choose });
  byId("filter").oninput = () => draw({ fromTheTop: true });
}

export async function show() {
  diagnose(draw);
  if (fetched === epoch()) return;
  fetched = epoch();
  draw();
  const found = await get("images/covers", { asks: false }).catch(() => ({ covers: {} }));
  covers = new Map(Object.entries(found.covers));
  draw();
}

function draw(options) {
  const [names, wanted] = [classNames(), byId("filter").value.normalize().toLowerCase()];
  const shown = names.filter((label) => label.toLowerCase().includes(wanted));
  const images = Object.values(status.classes).reduce((sum, number) => sum + number, 0);
  const none = names.length ? "No class has that name." : "None yet. Teach the first one.";
  tell(
    "totals",
    images ? `${count(names.length, "class", "classes")}, ${count(images, "image")}` : "",
  );
  tell("no-classes", shown.length ? "" : none);
  doubted = suspects();
  grid.show(shown, options);
}

function tile(label) {
  const doubts = doubted.get(label)?.size;
  return [
    covers.has(label)
      ? picture(`images/${covers.get(label)}`)
      : element("span", { className: "picture missing" }),
    doubts && element("span", { className: "flag" }, `${doubts} to check`),
    name(label),
    quiet(count(status.classes[label] ?? 0, "image")),
  ];
}
