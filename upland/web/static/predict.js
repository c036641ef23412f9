// Asking about photos, and showing the answers.

import { call } from "./api.js";
import { bar, byId, count, element } from "./elements.js";
import { asForm } from "./files.js";

const TOP = 4;
const SHOWN = 24;

let latest = 0;

export async function predict(files) {
  const turn = ++latest;
  const show = (...parts) => turn === latest && byId("answers").replaceChildren(...parts);
  const notice = (text, kind = "") => element("p", { className: `notice ${kind}` }, text);
  show(notice("Looking…", "busy"));
  try {
    const sent = files.slice(0, SHOWN);
    const { predictions, skipped, warnings } = await call("POST", `predict?top=${TOP}`, asForm(sent));
    const left = files.length - sent.length + Math.max(0, predictions.length - SHOWN);
    const fileOf = ({ path }) => sent.find((given) => given.path === path)?.file;
    show(
      ...predictions.slice(0, SHOWN).map((prediction) => answer(prediction, fileOf(prediction))),
      ...skipped.slice(0, SHOWN).map(({ path, reason }) => notice(`Skipped ${path}: ${reason}`)),
      ...warnings.map((warning) => notice(warning)),
      ...(left ? [notice(`${count(left, "more file is", "more files are")} not shown.`)] : []),
    );
  } catch (error) {
    show(notice(error.message, "bad"));
  }
}

function answer({ path, label, unknown, top }, file) {
  const choice = ({ label, probability }) =>
    element(
      "li",
      {},
      element("bdi", {}, label),
      element("span", { className: "quiet" }, `${(100 * probability).toFixed(1)}%`),
      bar(probability),
    );
  return element(
    "article",
    { className: unknown ? "answer unknown" : "answer" },
    file && preview(file),
    element(
      "div",
      {},
      element("p", { className: "quiet" }, path),
      element("h3", {}, unknown ? "Unknown" : label),
      unknown && element("p", { className: "notice" }, "Unlike every class. The nearest are:"),
      element("ol", {}, ...top.map(choice)),
    ),
  );
}

function preview(file) {
  const image = element("img", { alt: "", src: URL.createObjectURL(file) });
  image.onload = image.onerror = ({ type }) => {
    URL.revokeObjectURL(image.src);
    if (type === "error") image.remove(); // The server reads formats that browsers do not.
  };
  return image;
}
