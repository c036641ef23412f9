// Batches that wait, and those that failed.

import { track } from "./activity.js";
import { call } from "./api.js";
import { button, byId, element, fill, tell } from "./elements.js";
import { onStatus, status } from "./model.js";
import { outcome, result } from "./teach.js";
import { count, sentence } from "./wording.js";

const inHand = new Set();

export const setUp = () => onStatus(draw);

function draw() {
  const { queue, waiting } = status;
  tell(
    "queue",
    queue && waiting ? `${count(waiting, "batch is", "batches are")} waiting to be learned.` : "",
  );
  byId("unserved").hidden = !queue || queue.served;
  const failed = Object.entries(queue?.failed ?? {}).filter(([batch]) => !inHand.has(batch));
  fill("failed", failed, () => failed.map(failedLine));
}

function failedLine([batch, reason]) {
  const path = `batches/${encodeURIComponent(batch)}`;
  const retry = async (report) =>
    result(await outcome(batch, call("POST", `${path}/retry`), report));
  const discard = async () => {
    await call("DELETE", path).catch((error) => {
      if (error.status !== 404) throw error; // Or someone else has discarded it.
    });
    return "Discarded the batch.";
  };
  const once = (doing, work) => async (event) => {
    // The second half of a double click could hit the next line, once that has moved up.
    if (inHand.has(batch) || event.detail > 1) return;
    inHand.add(batch);
    draw();
    await track(doing, work);
    inHand.delete(batch);
  };
  return element(
    "li",
    { className: "notice bad" },
    element("span", { className: "grow", title: batch }, `A batch failed. ${sentence(reason)}`),
    button("Retry", once("Retrying", retry), "small", `batch ${batch}`),
    button("Discard", once("Discarding", discard), "small", `batch ${batch}`),
  );
}
