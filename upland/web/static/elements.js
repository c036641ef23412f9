// Building elements. Strings become text nodes, so no name is ever read as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

/** `subject` tells a screen reader which of several such buttons this is. */
export function button(text, onclick, className = "", subject = "") {
  const made = element("button", { type: "button", className, onclick }, text);
  if (subject) made.ariaLabel = `${text} ${subject}`;
  return made;
}

export const quiet = (text) => element("span", { className: "quiet" }, text);
export const name = (text) => element("bdi", { title: text }, text);

export function bar(share) {
  const filled = element("span");
  filled.style.width = `${100 * share}%`;
  return element("span", { className: "bar" }, filled);
}

/** Shows the text, or hides the element if there is none. */
export function tell(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
  byId(id).hidden = !text;
}

const drawn = new WeakMap();

/** Redraws only if the `facts` have changed, and then gives the keyboard's focus back. */
export function fill(id, facts, children) {
  const [list, key] = [byId(id), JSON.stringify(facts ?? null)];
  if (drawn.get(list) === key) return;
  drawn.set(list, key);
  const hadFocus = list.contains(document.activeElement);
  const label = document.activeElement?.ariaLabel;
  list.replaceChildren(...children().filter(Boolean));
  if (!hadFocus) return;
  const same = [...list.querySelectorAll("[aria-label]")].find((one) => one.ariaLabel === label);
  (same ?? byId("main")).focus({ preventScroll: true });
}

/** Any number of lines, in a box that scrolls. */
export function notes(summary, lines) {
  if (!lines.length) return null;
  const text = element("p", { className: "notes", tabIndex: 0 }, lines.join("\n"));
  return element("details", { open: lines.length <= 3 }, element("summary", {}, summary), text);
}

export function save(blob, download) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export const pause = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
