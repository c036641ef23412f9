// Pictures need the token, so they are fetched and not linked. None that has left the page is.

import { asBlob, get } from "./api.js";
import { element } from "./elements.js";
import { epoch, onStatus } from "./model.js";

const AT_ONCE = 4; // A browser has six connections, and other calls need some.
const CACHED = 600;

const cache = new Map();
const waiting = [];
const failed = [];
let loading = 0;
let failedAt;

export function picture(path, alt = "") {
  const frame = element(
    "span",
    { className: "picture" },
    element("img", { alt, draggable: false }),
  );
  if (cache.has(path)) showBlob(frame.firstChild, cache.get(path));
  else want({ path, frame });
  return frame;
}

export function pictureOf(blob, alt = "") {
  return element("span", { className: "picture" }, showBlob(element("img", { alt }), blob));
}

function showBlob(image, blob) {
  image.onload = image.onerror = () => URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(blob);
  return image;
}

function want(wish) {
  waiting.push(wish);
  queueMicrotask(next); // By then its frame is in the page.
}

async function next() {
  if (loading >= AT_ONCE || !waiting.length) return;
  const wish = waiting.shift();
  if (!wish.frame.isConnected) return queueMicrotask(next);
  loading++;
  try {
    const blob = await get(wish.path, { read: asBlob, asks: false });
    if (cache.set(wish.path, blob).size > CACHED) cache.delete(cache.keys().next().value);
    wish.frame.classList.remove("missing");
    showBlob(wish.frame.firstChild, blob);
  } catch {
    wish.frame.classList.add("missing");
    failed.push(wish);
    failedAt = epoch();
  }
  loading--;
  next();
}

onStatus(() => {
  if (failed.length && failedAt !== epoch()) failed.splice(0).forEach(want);
});
