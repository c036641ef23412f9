// Labelling a pile, a group at a time.

import { track } from "./activity.js";
import { call, get, slowly } from "./api.js";
import { askForClass } from "./dialog.js";
import { button, byId, element, fill, name, notes, quiet, save, tell } from "./elements.js";
import { spelled } from "./model.js";
import { picture } from "./pictures.js";
import { discard } from "./piles.js";
import { count, leftOut, number, percent, sentence, stage } from "./wording.js";

const REACTION_MILLISECONDS = 400;

const apart = new Set(); // Images that the user has taken out of their group.
const rejected = new Map(); // By image, a label that the rest of its group got.
// By image, the last request that may have been answered before its label arrived.
const labelled = new Map();
let pile;
let state = null;
let groups = [];
let current = 0;
let asked = 0;
let shown = 0;
let changedAt = 0;
let isPolling = false;

export function setUp() {
  byId("pile-download").onclick = download;
  byId("pile-discard").onclick = async () => (await discard(state)) && location.replace("#/review");
  document.addEventListener("keydown", press);
}

export async function show(wanted) {
  if (wanted !== pile) {
    [pile, state, groups, current] = [wanted, null, [], 0];
    shown = ++asked;
    draw();
  }
  if (isPolling) return;
  isPolling = true;
  await take(get(`piles/${encodeURIComponent(pile)}`, { asks: false })).catch((error) => {
    tell("pile-error", error.message);
    if (error.status === 404) [state, groups] = [null, []];
    draw();
  });
  isPolling = false;
}

async function take(request) {
  const own = ++asked;
  const found = await request;
  if (own < shown) return;
  shown = own;
  for (const [id, last] of labelled) if (last < own) labelled.delete(id);
  const before = groups[current];
  state = found;
  regroup();
  const first = groups.findIndex(({ images }) =>
    images.some(({ id }) => id === before?.images[0].id),
  );
  current = first >= 0 ? first : before ? Math.min(current, Math.max(0, groups.length - 1)) : 0;
  if (JSON.stringify(before) !== JSON.stringify(groups[current])) changedAt = performance.now();
  const refused = state.refusal && `Some labels were not learned. ${sentence(state.refusal)}`;
  tell("pile-error", state.error ? sentence(state.error) : (refused ?? ""));
  draw();
}

function regroup() {
  groups = state.groups.flatMap(({ label, images }) => {
    const open = images.filter(({ id }) => !labelled.has(id));
    const isRejected = ({ id }) => label && rejected.get(id) === label;
    const alone = open.filter(isRejected).map((image) => ({ label: null, images: [image] }));
    const rest = open.filter((image) => !isRejected(image));
    return rest.length ? [{ label, images: rest }, ...alone] : alone;
  });
}

function counts({ images, files, labelled, waiting }) {
  const learning = waiting ? `, learning ${number(waiting)}…` : "";
  return images ? `${number(labelled)} of ${count(files, "image")} labelled${learning}` : "";
}

function whyNoGroups({ finished, waiting, progress }) {
  if (finished) return "Nothing is left that is worth asking about. Download the sorted pile.";
  if (waiting) return "Learning your labels, to choose what to ask next…";
  return progress ? `${stage(progress)}…` : "Choosing what to ask…";
}

function draw() {
  const { title = "", images, skipped = [], warnings = [] } = state ?? {};
  tell("pile-title", title);
  tell("pile-counts", state ? counts(state) : "");
  tell("pile-note", state && !groups.length && !state.error ? whyNoGroups(state) : "");
  byId("pile-download").disabled = !images;
  byId("pile-discard").disabled = !state;
  byId("pile-keys").hidden = !groups.length;
  const lines = leftOut(skipped, warnings);
  fill("pile-notes", lines, () => [notes(count(lines.length, "note"), lines)]);
  fill("groups", [pile, groups], () => groups.map(card));
  const cards = [...byId("groups").children];
  cards.forEach((one, place) => (one.ariaCurrent = place === current));
  if ([byId("main"), document.body].includes(document.activeElement)) cards[current]?.focus();
}

function card(group, place) {
  const { label, images } = group;
  const thumbnail = ({ id, path }) => {
    const made = element(
      "button",
      {
        type: "button",
        className: "thumbnail",
        title: path,
        ariaLabel: path,
        ariaPressed: !apart.has(id),
      },
      picture(`piles/${pile}/images/${id}`),
    );
    made.onclick = () => {
      made.ariaPressed = apart.delete(id) || !apart.add(id);
    };
    return made;
  };
  const act = (action) => (event) => event.detail > 1 || action(group);
  const made = element(
    "article",
    { className: label ? "group" : "group unknown", tabIndex: -1 },
    element("h3", {}, label ? name(label) : "What is this?", " ", quiet(number(images.length))),
    element("div", { className: "thumbnails" }, ...images.map(thumbnail)),
    element(
      "div",
      { className: "row" },
      label && button("Accept", act(accept), "primary", images[0].path),
      button(label ? "Correct" : "Name", act(rename), label ? "" : "primary", images[0].path),
      button("Skip", act(skip), "", images[0].path),
    ),
  );
  made.addEventListener("focusin", () => {
    current = place;
    [...byId("groups").children].forEach((one) => (one.ariaCurrent = one === made));
  });
  return made;
}

function press(event) {
  const { key, target } = event;
  const isElsewhere =
    byId("pile").hidden || document.querySelector("dialog[open]") || target.matches("input");
  if (isElsewhere || event.ctrlKey || event.metaKey || event.altKey || !groups.length) return;
  const move = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[key];
  const action = { enter: accept, c: rename, s: skip }[key.toLowerCase()];
  if (
    !(move || action) ||
    (key === "Enter" && target.matches("a, summary, button:not(.thumbnail)"))
  )
    return;
  event.preventDefault();
  if (move)
    byId("groups").children[Math.max(0, Math.min(groups.length - 1, current + move))].focus();
  else if (!event.repeat) action(groups[current]);
}

function accept(group) {
  // A guess that has only just changed is not the one that the user meant to accept.
  if (performance.now() - changedAt < REACTION_MILLISECONDS) {
    return byId("groups").children[current].animate({ opacity: [0.3, 1] }, REACTION_MILLISECONDS);
  }
  return group.label ? send(group, group.label) : rename(group);
}

async function rename(group) {
  const text = `For ${count(idsOf(group).length, "image")}: a known class, or a new one.`;
  const typed = await askForClass({ title: "Class name", text, action: "Teach" });
  if (typed) await send(group, spelled(typed));
}

const skip = (group) => send(group, null);

const idsOf = ({ images }) => images.map(({ id }) => id).filter((id) => !apart.has(id));

async function send(group, label) {
  const images = idsOf(group);
  if (!images.length) return;
  for (const { id } of group.images) if (apart.delete(id)) rejected.set(id, label);
  images.forEach((id) => labelled.set(id, Infinity));
  regroup();
  current = Math.max(0, Math.min(current, groups.length - 1));
  draw();
  try {
    await take(call("POST", `piles/${pile}/labels`, { body: { images, label } }));
    images.forEach((id) => labelled.set(id, asked));
  } catch (error) {
    images.forEach((id) => labelled.delete(id));
    track("Labelling", () => Promise.reject(error));
  }
}

function download() {
  const work = async (_, signal) => {
    const read = async (response) => [
      await response.blob(),
      JSON.parse(response.headers.get("Upland-Sorted")),
    ];
    const [blob, { sorted, unsure, accuracy }] = await slowly("GET", `piles/${pile}/sorted`, {
      read,
      signal,
    });
    save(blob, "sorted.zip");
    const right =
      accuracy === null
        ? ""
        : ` About ${percent(accuracy)} of the model’s own choices should be right.`;
    return `Sorted ${count(sorted, "image")} into classes; ${number(unsure)} unsure.${right}`;
  };
  return track("Sorting the pile", work, { canStop: true });
}
