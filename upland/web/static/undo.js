// Undo and redo. Each names its change first, and holds only for the version that it named.

import { correct } from "./activity.js";
import { get } from "./api.js";
import { confirm } from "./dialog.js";
import { byId } from "./elements.js";
import { onStatus, status } from "./model.js";
import { changeInWords, count, differences } from "./wording.js";

const SHOWN = 6;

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
  const { version, versions } = status;
  const wasUndo = versions.at(-1).change.startsWith("took back");
  const steps = undone.version === version ? undone.steps : wasUndo ? [version - 1] : [];
  return steps.filter((step) => versions.some((kept) => kept.version === step));
}

function draw() {
  byId("undo").disabled = status.undo === null;
  byId("undo").title = status.undo ? changeInWords(status.undo) : "";
  byId("redo").hidden = !redoable().length;
}

async function undo() {
  const [{ version, undo: change, undo_to }, steps] = [status, redoable()];
  const { versions } = await get("history").catch(() => ({ versions: [] }));
  const lines = differences(versions.find((kept) => kept.version === undo_to + 1)?.classes);
  const more =
    lines.length > SHOWN
      ? [`and ${count(lines.length - SHOWN, "more class", "more classes")}`]
      : [];
  const text = [changeInWords(change), ...lines.slice(0, SHOWN), ...more].join("\n");
  if (
    !(await confirm({ title: `Undo the change of version ${undo_to + 1}?`, text, action: "Undo" }))
  )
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
