// Why an image got its answer, and correcting that.

import { correct, track } from "./activity.js";
import { get, oneAtATime, slowly } from "./api.js";
import { linkTo } from "./classes.js";
import { byId, element, name, quiet, tell } from "./elements.js";
import { asForm } from "./files.js";
import { spelled } from "./model.js";
import { picture, pictureOf } from "./pictures.js";
import { teach } from "./teach.js";
import { verdict } from "./verdict.js";
import { percent, quoted } from "./wording.js";

const DARKEST = 200; // of 255

const next = oneAtATime();

/** `blob` is a picture to show, `given` the file to send, and `ids` those that it may be learned by. */
export async function why({ ids = [], blob, given }) {
  const [dialog, signal] = [byId("why"), next()];
  const explain = (heatMap) =>
    slowly("POST", `explain?heat_map=${heatMap}`, { body: asForm([given]), signal });
  const frame = pictureOf(blob, "The image");
  byId("why-picture").replaceChildren(frame);
  for (const part of ["why-verdict", "why-nearest"]) byId(part).replaceChildren();
  byId("why-label").value = "";
  byId("why-close").onclick = () => dialog.close();
  byId("why-form").onsubmit = (event) => {
    event.preventDefault();
    const label = spelled(byId("why-label").value.trim());
    if (!label) return;
    dialog.close();
    setRight(ids, given, label);
  };
  dialog.onclose = next;
  dialog.showModal();
  // A phone's keyboard would cover the pictures.
  if (matchMedia("(pointer: coarse)").matches) byId("why-close").focus();
  try {
    tell("why-note", "Looking…");
    const found = await explain(false);
    byId("why-verdict").append(verdict(found));
    if (!found.unknown && !byId("why-label").value) {
      byId("why-label").value = found.label;
      byId("why-label").setSelectionRange(0, found.label.length);
    }
    byId("why-nearest").append(
      ...[...Map.groupBy(found.neighbours, ({ label }) => label)].map(nearest),
    );
    tell("why-note", "Looking for the evidence. That takes as long as fifty answers…");
    const { heat_map, label } = await explain(true);
    frame.append(shade(heat_map));
    tell("why-note", `The bright parts speak most for ${quoted(label)}.`);
  } catch (error) {
    if (!signal.aborted) tell("why-note", error.message);
  }
}

/** An image that was learned is moved. Taught again, it would have both labels. */
async function setRight(ids, given, label) {
  const lookUp = (id) => get(`images?id=${id}`).then(({ images }) => images);
  const images = await Promise.all(ids.map(lookUp)).then(
    (each) => each.flat(),
    (error) => error,
  );
  if (images instanceof Error) return track("Teaching", () => Promise.reject(images));
  const wrong = images.filter((image) => image.label !== label).map(({ id }) => ({ id, label }));
  if (wrong.length)
    return correct(`Moving the image to ${quoted(label)}`, "relabel", { images: wrong });
  if (images.length)
    return track("Teaching", async () => `It has learned this image as ${quoted(label)} already.`);
  return teach([given], label);
}

function nearest([label, images]) {
  const link = element(
    "a",
    { href: linkTo(label), onclick: () => byId("why").close() },
    name(label),
  );
  const figure = ({ id, source, similarity }) =>
    element(
      "figure",
      { title: source },
      picture(`images/${id}`, source),
      quiet(`${percent(Math.max(0, similarity))} alike`),
    );
  return element("li", {}, link, element("div", { className: "strip" }, ...images.map(figure)));
}

/** The browser smooths the few cells as it stretches them over the picture. */
function shade(rows) {
  const canvas = element("canvas", {
    className: "heat",
    width: rows[0].length,
    height: rows.length,
  });
  const pixels = rows.flat().flatMap((heat) => [8, 12, 24, DARKEST * (1 - heat)]);
  canvas
    .getContext("2d")
    .putImageData(new ImageData(new Uint8ClampedArray(pixels), canvas.width), 0, 0);
  return canvas;
}
