// A grid of any number of tiles, of which only those in sight exist. Arrow keys move in it.

import { byId, element } from "./elements.js";

const GAP = 8;
const SPARE_ROWS = 1;

export class Grid {
  #items = [];
  #tiles = new Map();
  #columns = 1;
  #step = 0;
  active = 0;

  /** `tile` draws an item, `mark` brings a tile up to date, and `choose` is a click or a key. */
  constructor(id, { width, caption, tile, mark, choose }) {
    Object.assign(this, { box: byId(id), width, caption, tile, mark, choose });
    this.sheet = this.box.appendChild(element("div", { className: "sheet" }));
    this.box.onscroll = () => this.#draw();
    this.box.addEventListener("keydown", (event) => this.#press(event));
    new ResizeObserver(() => this.#layOut()).observe(this.box);
  }

  show(items, { fromTheTop = false } = {}) {
    this.#items = items;
    this.active = fromTheTop ? 0 : Math.max(0, Math.min(this.active, items.length - 1));
    if (fromTheTop) this.box.scrollTop = 0;
    this.#layOut();
  }

  update() {
    this.box.removeAttribute("aria-activedescendant");
    for (const [place, tile] of this.#tiles) {
      tile.classList.toggle("active", place === this.active);
      if (place === this.active) this.box.setAttribute("aria-activedescendant", tile.id);
      this.mark?.(tile, this.#items[place]);
    }
  }

  #layOut() {
    const room = this.sheet.clientWidth + GAP;
    this.#columns = Math.max(2, Math.floor(room / (this.width + GAP)));
    this.side = room / this.#columns - GAP;
    this.#step = this.side + this.caption + GAP;
    this.sheet.style.height = `${Math.ceil(this.#items.length / this.#columns) * this.#step}px`;
    this.sheet.replaceChildren();
    this.#tiles.clear();
    this.#draw();
  }

  #draw() {
    const { scrollTop, clientHeight } = this.box;
    if (!clientHeight) return;
    const first = Math.max(0, Math.floor(scrollTop / this.#step) - SPARE_ROWS) * this.#columns;
    const rows = Math.ceil((scrollTop + clientHeight) / this.#step) + SPARE_ROWS;
    const end = Math.min(this.#items.length, rows * this.#columns);
    for (const [place, tile] of this.#tiles) {
      if (place >= first && place < end) continue;
      tile.remove();
      this.#tiles.delete(place);
    }
    for (let place = first; place < end; place++) {
      if (!this.#tiles.has(place))
        this.#tiles.set(place, this.sheet.appendChild(this.#made(place)));
    }
    this.update();
  }

  #made(place) {
    const about = { role: "option", ariaPosInSet: place + 1, ariaSetSize: this.#items.length };
    const id = `${this.box.id}-${place}`;
    const tile = element(
      "div",
      { className: "tile", id, ...about },
      ...this.tile(this.#items[place]),
    );
    Object.assign(tile.style, {
      width: `${this.side}px`,
      left: `${(place % this.#columns) * (this.side + GAP)}px`,
      top: `${Math.floor(place / this.#columns) * this.#step}px`,
    });
    tile.onclick = (event) => this.#chosen(place, event);
    return tile;
  }

  #chosen(place, event) {
    this.active = place;
    this.choose(this.#items[place], place, event);
    this.update();
  }

  #press(event) {
    const [columns, { clientHeight, scrollTop }] = [this.#columns, this.box];
    const page = columns * Math.max(1, Math.floor(clientHeight / this.#step));
    const move = {
      ArrowLeft: -1,
      ArrowRight: 1,
      ArrowUp: -columns,
      ArrowDown: columns,
      PageUp: -page,
      PageDown: page,
      Home: -Infinity,
      End: Infinity,
    }[event.key];
    if (!this.#items.length || event.altKey || !(move || [" ", "Enter"].includes(event.key)))
      return;
    event.preventDefault();
    if (!move) return this.#chosen(this.active, event);
    this.active = Math.max(0, Math.min(this.#items.length - 1, this.active + move));
    const top = Math.floor(this.active / columns) * this.#step;
    this.box.scrollTop = Math.min(top, Math.max(scrollTop, top + this.#step - clientHeight));
    this.#draw();
  }
}
