// Shows the view that the address names, and keeps it fresh.

import { track } from "./activity.js";
import * as answers from "./answers.js";
import { asBlob, get } from "./api.js";
import * as camera from "./camera.js";
import * as classes from "./classes.js";
import { byId, pause, save } from "./elements.js";
import { withPaths } from "./files.js";
import * as gallery from "./gallery.js";
import * as history from "./history.js";
import { onStatus, refresh, status } from "./model.js";
import * as piles from "./piles.js";
import * as quality from "./quality.js";
import * as queue from "./queue.js";
import * as review from "./review.js";
import * as teach from "./teach.js";
import { readLink, storedToken, unlock } from "./token.js";
import * as undo from "./undo.js";

const REFRESH_SECONDS = 1;

// By the id of its element. `show` is called at each refresh, and `leave` when another is opened.
const VIEWS = {
  teach: { module: answers },
  review: { module: piles, isPrivate: true },
  pile: { module: review, isPrivate: true, tab: "review" },
  camera: { module: camera },
  classes: { module: classes, isPrivate: true },
  class: { module: gallery, isPrivate: true, tab: "classes" },
  quality: { module: quality, isPrivate: true },
  history: { module: history },
};

let [view, subject, route] = ["teach", "", ""];

async function navigate() {
  await readLink(route);
  route = location.hash;
  const [id, rest = ""] = route.slice(2).split("/");
  const next = Object.hasOwn(VIEWS, id) ? id : "teach";
  if (next !== view) VIEWS[view].module.leave?.();
  [view, subject] = [next, new URLSearchParams(`=${rest.replaceAll("+", "%2B")}`).get("")];
  const hadFocus = byId("main").contains(document.activeElement);
  for (const each of Object.keys(VIEWS)) byId(each).hidden = each !== view;
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.hash === `#/${VIEWS[view].tab ?? view}` ? "page" : null;
  }
  if (hadFocus)
    (byId(view).querySelector("[role=listbox]") ?? byId("main")).focus({ preventScroll: true });
  show();
  if (VIEWS[view].isPrivate && !storedToken()) await unlock();
  await refresh();
}

const show = () => status && VIEWS[view].module.show?.(subject);

for (const module of [teach, queue, undo, ...Object.values(VIEWS).map(({ module }) => module)])
  module.setUp();
onStatus(show);
byId("unlock").onclick = () => unlock().then(refresh);
window.onhashchange = navigate;
document.onpaste = ({ clipboardData: { files } }) => {
  if (files.length && view === "teach") answers.tryFiles(withPaths(files));
};

// A plain link would not carry the token.
byId("openapi").onclick = (event) => {
  event.preventDefault();
  track("Fetching the description", async () => {
    save(await get("openapi.json", { read: asBlob }), "openapi.json");
    return "Saved openapi.json.";
  });
};

// Also keeps a drop that misses the cards from replacing the page with the photo.
window.ondragover = window.ondrop = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};

navigate();
for (;;) {
  await pause(REFRESH_SECONDS);
  if (!document.hidden) await refresh();
}
