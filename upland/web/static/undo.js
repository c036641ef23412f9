// Undo and redo. Each names its change first, and holds only for the version that it named.

import { correct } from "./activity.js";
import { confirm } from "./dialog.js";
import { byId } from "./elements.js";
import { onStatus, status } from "./model.js";
import { changeInWords } from "./wording.js";

// The versions that this page has undone, and the one that it left the model at.
const undone = { steps: [], version: null };
let isBusy = false;

export function setUp() {
  byId("undo").onclick = alone(undo);
  byId("redo").onclick = alone(redo);
  onStatus(draw);
}

const alone = (action) => async (event) => {
  if (isBusy || event.detail > 1) return;
  isBusy = true;
  await action();
  isBusy = false;
  draw();
};

/** After a reload, or an undo from elsewhere, the last one can still be redone. */
function redoable() {
  if (undone.version === status.version) return undone.steps;
  const [before, now] = status.versions.slice(-2);
  return now?.change.startsWith("took back") && before.version === now.version - 1
    ? [before.version]
    : [];
}

function draw() {
  byId("undo").disabled = status.undo === null;
  byId("undo").title = status.undo ? changeInWords(status.undo) : "";
  byId("redo").hidden = !redoable().length;
}

async function undo() {
  const [{ version, undo: change }, steps] = [status, redoable()];
  if (!(await confirm({ title: "Undo this change?", text: changeInWords(change), action: "Undo" })))
    return;
  const receipt = await correct("Undoing", "undo", { expect: version });
  if (receipt) Object.assign(undone, { steps: [...steps, version], version: receipt.version });
}

async function redo() {
  const steps = redoable();
  const receipt = await correct("Redoing", "restore", {
    version: steps.at(-1),
    expect: status.version,
  });
  if (receipt) Object.assign(undone, { steps: steps.slice(0, -1), version: receipt.version });
}
