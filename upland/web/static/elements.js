// Building elements. Strings become text nodes, so no name is ever read as markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export function bar(share) {
  const filled = element("span");
  filled.style.width = `${100 * share}%`;
  return element("span", { className: "bar" }, filled);
}

export function count(number, one, many = `${one}s`) {
  return `${number.toLocaleString("en")} ${number === 1 ? one : many}`;
}

/** Shows the text, or hides the element if there is none. */
export function tell(id, text) {
  if (byId(id).textContent !== text) byId(id).textContent = text;
  byId(id).hidden = !text;
}
