// The model as the server last described it: classes, queue and versions.

import { call } from "./api.js";
import { bar, byId, count, element, tell } from "./elements.js";

const drawn = new Map();
let actions;
let status;
let asked = 0;
let answered = 0;
let failure = "";

/** `given` are what the buttons do: rename, forget, retry and discard. */
export function setUp(given) {
  actions = given;
  byId("filter").oninput = () => status && draw();
}

export async function refresh() {
  const turn = ++asked;
  let problem = "";
  try {
    const found = await call("GET", "status");
    if (turn < answered) return;
    [status, answered] = [found, turn];
    draw();
  } catch (error) {
    problem = error.status === 401 ? "Enter the token to use this server." : error.message;
  }
  if (problem !== failure) tell("trouble", (failure = problem));
}

export const shownVersion = () => status?.version;

function draw() {
  const { model, version, backbone, settings, versions, queue, waiting } = status;
  const classes = Object.entries(status.classes).sort(([a], [b]) => a.localeCompare(b));
  const images = classes.reduce((sum, [, number]) => sum + number, 0);
  const name = queue ? model : model.split(/[\\/]/).pop();
  tell("model", [name, settings.learner, backbone].filter(Boolean).join(" · "));
  tell("version", `Version ${version}`);
  tell("totals", images ? `${classes.length}, from ${count(images, "image")}` : "");
  tell("queue", waiting ? `${count(waiting, "batch", "batches")} waiting` : "Empty");
  byId("queue").classList.toggle("warn", waiting > 0);
  byId("unserved").hidden = !queue || queue.served;
  byId("undo").disabled = status.undo === null;

  const wanted = byId("filter").value.normalize().toLowerCase();
  const shown = classes.filter(([label]) => label.toLowerCase().includes(wanted));
  const most = classes.reduce((most, [, number]) => Math.max(most, number), 1);
  const none = classes.length ? "No class has that name." : "None yet. Teach the first one.";
  fill("known", classes, () => classes.map(([value]) => element("option", { value })));
  fill("classes", [shown, most, none], () =>
    shown.length
      ? shown.map(([label, number]) => classLine(label, number, most))
      : [element("li", { className: "quiet" }, none)],
  );
  fill("failed", queue?.failed, () => Object.entries(queue?.failed ?? {}).map(failedLine));
  fill("versions", versions, () => versions.toReversed().map(versionLine));
}

/** A list is redrawn only when it changes, or it would lose the keyboard's focus every second. */
function fill(id, facts, lines) {
  const [list, key] = [byId(id), JSON.stringify(facts ?? null)];
  if (drawn.get(id) === key) return;
  drawn.set(id, key);
  const focused = list.contains(document.activeElement) && document.activeElement.ariaLabel;
  list.replaceChildren(...lines());
  if (!focused) return;
  const same = [...list.querySelectorAll("button")].find((found) => found.ariaLabel === focused);
  (same ?? byId("classes-title")).focus();
}

function classLine(label, images, most) {
  return element(
    "li",
    {},
    element("bdi", { className: "grow" }, label),
    bar(images / most),
    element("span", { className: "quiet count", title: count(images, "image") }, `${images}`),
    button("Rename", label, () => actions.rename(label)),
    button("Forget", label, () => actions.forget(label, images), "danger"),
  );
}

function failedLine([batch, reason]) {
  return element(
    "li",
    {},
    element("span", { className: "grow", title: batch }, `Failed: ${reason}`),
    button("Retry", `batch ${batch}`, () => actions.retry(batch)),
    button("Discard", `batch ${batch}`, () => actions.discard(batch), "danger"),
  );
}

function versionLine({ version, change }, place) {
  return element(
    "li",
    {},
    element("span", { className: "number" }, `v${version}`),
    element("span", { className: "grow" }, change),
    place === 0 && element("span", { className: "pill" }, "In use"),
  );
}

function button(text, subject, onclick, kind = "") {
  const properties = { className: `small ${kind}`, ariaLabel: `${text} ${subject}`, onclick };
  return element("button", { type: "button", ...properties }, text);
}
