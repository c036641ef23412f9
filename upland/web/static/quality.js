// How good the model is, and what would make it better.

import { track } from "./activity.js";
import { asBlob, slowly } from "./api.js";
import { linkTo } from "./classes.js";
import { diagnose, diagnosis, stopDiagnosing, suspects } from "./diagnosis.js";
import { bar, byId, element, fill, name, notes, quiet, save, tell } from "./elements.js";
import * as improve from "./improve.js";
import { status } from "./model.js";
import { count, number, percent, plain } from "./wording.js";

const SHOWN = 8;
const FEW_IMAGES = 5;
const WEAK = 0.9;

export const leave = stopDiagnosing;

export function setUp() {
  improve.setUp();
  byId("export").onclick = () => track("Exporting", exported, { canStop: true });
}

async function exported(_, signal) {
  const blob = await slowly("GET", "export", { read: asBlob, signal });
  const file = blob.type === "application/zip" ? "model.zip" : "model.onnx";
  save(blob, file);
  return `Saved ${file}, ${number(Math.ceil(blob.size / 1e6))} MB.`;
}

export function show() {
  diagnose(draw);
  draw();
  improve.show();
}

const link = (label) => element("a", { href: linkTo(label) }, name(label));

function draw() {
  const { found, error, isComing } = diagnosis;
  byId("export").disabled = !Object.keys(status.classes).length;
  tell("quality-note", error || (isComing ? "Estimating…" : ""));
  byId("findings").hidden = byId("estimate").hidden = !found;
  if (!found) return;
  tell("accuracy", percent(found.accuracy));
  tell(
    "accuracy-basis",
    `± ${percent(found.margin)} for version ${found.version}, from ${count(found.images, "image")} scored as if they had not been learned. New places and cameras can score lower.`,
  );
  fill("quality-notes", found.warnings, () => [
    notes(count(found.warnings.length, "note"), found.warnings.map(plain)),
  ]);
  const scores = Object.entries(found.classes).sort(([, a], [, b]) => a.accuracy - b.accuracy);
  fill("by-class", scores, () =>
    scores.map(([label, { accuracy, images }]) =>
      element(
        "li",
        {},
        element("span", { className: "grow" }, link(label)),
        quiet(count(images, "image")),
        bar(accuracy),
        element("span", { className: "figure" }, percent(accuracy)),
      ),
    ),
  );
  fill("confusions", found.confusions, () =>
    or(
      "No class is taken for another.",
      found.confusions
        .slice(0, 100)
        .map(({ label, predicted, images }) =>
          element(
            "li",
            {},
            element("span", { className: "grow" }, link(label), " taken for ", link(predicted)),
            quiet(count(images, "time")),
          ),
        ),
    ),
  );
  fill("advice", [found, status.classes], () =>
    or(
      "Nothing stands out. Review a pile of new photos to find what is missing.",
      advice(found, scores).map((parts) =>
        element("li", {}, element("span", { className: "grow" }, ...parts)),
      ),
    ),
  );
}

const or = (text, lines) => (lines.length ? lines : [element("li", { className: "quiet" }, text)]);

/** Wrong labels first, since more photos do not mend those. */
function advice({ confusions, classes }, scores) {
  const doubted = [...suspects()].sort(([, a], [, b]) => b.size - a.size).slice(0, SHOWN / 2);
  const weak = scores
    .filter(([, { accuracy }]) => accuracy < WEAK)
    .slice(0, SHOWN)
    .map(([label]) => label);
  const small = Object.entries(status.classes).filter(
    ([label, images]) =>
      !weak.includes(label) && (images < FEW_IMAGES || !Object.hasOwn(classes, label)),
  );
  const rival = (label) => confusions.find((each) => each.label === label)?.predicted;
  return [
    ...doubted.map(([label, own]) => [`Check ${count(own.size, "label")} in `, link(label), "."]),
    ...weak.map((label) => [
      "Add photos of ",
      link(label),
      ...(rival(label) ? [" that show how it differs from ", link(rival(label))] : []),
      ".",
    ]),
    ...small
      .sort(([, a], [, b]) => a - b)
      .slice(0, SHOWN)
      .map(([label, images]) => [
        "Add photos of ",
        link(label),
        ` from other occasions; it has ${number(images)}.`,
      ]),
  ];
}
