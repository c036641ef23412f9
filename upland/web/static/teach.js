// Sending a batch, and finding out what became of it.

import { track } from "./activity.js";
import { call, get, newId } from "./api.js";
import { askForClass } from "./dialog.js";
import { byId, notes, pause } from "./elements.js";
import { asForm, onChoice, onDrop } from "./files.js";
import { spelled, status } from "./model.js";
import { count, leftOut, quoted, sentence, stage } from "./wording.js";

const ARCHIVE = /\.(zip|tm|csv|tsv|jsonl?|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz))$/i;
const POLL_SECONDS = 0.4;

export function setUp() {
  onDrop("teach-zone", teachChosen);
  onChoice("choose-photos", "photos", teachChosen);
  onChoice("choose-folder", "folder", teachChosen);
}

async function teachChosen(files) {
  const typed = byId("label").value;
  let label = typed.trim();
  if (
    !label &&
    files.length &&
    !files.some(({ path }) => path.includes("/") || ARCHIVE.test(path))
  ) {
    const text = `What is in ${files.length === 1 ? "this photo" : "these photos"}?`;
    if (!(label = await askForClass({ title: "Class name", text, action: "Teach" }))) return;
  }
  byId("label").value = ""; // Or it would also name the next folder that is dropped.
  if (!(await teach(files, label, "taught"))) byId("label").value ||= typed;
}

/** Resolves to whether the files were learned. The result goes in the element `list`. */
export function teach(files, typed, list) {
  const label = typed && spelled(typed);
  const form = asForm(files);
  if (label) form.append("label", label);
  const work = async (report) => {
    await call("POST", "token");
    const batch = newId();
    const sent = call("POST", `batches?batch=${batch}`, { body: form, seconds: Infinity });
    return result(await outcome(batch, sent, report), label);
  };
  const doing = `Teaching ${count(files.length, "file")}${label ? ` as ${quoted(label)}` : ""}`;
  return track(doing, work, { list, canRepeat: true });
}

/** A request can fail though its batch is learned, so only the batch's own state is believed. */
export async function outcome(batch, request, report) {
  let sent;
  let failure;
  const settled = request.then(
    (answer) => (sent = answer),
    (error) => (failure = error),
  );
  for (;;) {
    await (sent || failure ? pause(POLL_SECONDS) : Promise.race([settled, pause(POLL_SECONDS)]));
    if (sent?.state === "learned") return sent;
    if (failure?.status < 500) throw failure;
    const hasEnded = Boolean(sent || failure);
    const now = await get(`batches/${encodeURIComponent(batch)}`, { asks: false }).catch(
      (error) => error,
    );
    if (now.state === "learned" && hasEnded) return { ...now, not_images: sent?.not_images ?? [] };
    if (now.state === "failed" && hasEnded)
      throw Object.assign(new Error(sentence(now.error)), { status: 400 });
    if (hasEnded && (now.status === 404 || now.state === "arriving")) {
      throw Object.assign(new Error(`${failure?.message ?? ""} Nothing was learned.`.trim()), {
        status: failure?.status,
      });
    }
    if (now.progress) report(stage(now.progress));
    else if (now.state)
      report(status?.queue?.served === false ? "waiting for the service" : "in line");
    else if (now.status === 401) report("waiting for the page to be unlocked");
    else if (now.status !== 404) report("waiting for the server to answer again");
  }
}

export function result({ learned, new_classes, duplicates, skipped, warnings, not_images }, label) {
  const lines = [
    ...not_images.map((path) => `${path}: not an image`),
    ...leftOut(
      skipped,
      warnings.filter((text) => !text.endsWith("not an image, or a zip or tar file")),
    ),
  ];
  const left = skipped.length + not_images.length;
  const made = new_classes.length === 1 ? "New class" : `${new_classes.length} new classes`;
  const sentences = [
    learned
      ? `Learned ${count(learned, "image")}${label ? ` as ${quoted(label)}` : ""}.`
      : "Nothing was new.",
    new_classes.length &&
      new_classes.length <= 10 &&
      `${made}: ${new_classes.map(quoted).join(", ")}.`,
    duplicates && `${count(duplicates, "image was", "images were")} known already.`,
    left && `${count(left, "file was", "files were")} left out.`,
  ];
  return [
    sentences.filter(Boolean).join(" "),
    new_classes.length > 10 && notes(made, new_classes),
    notes(count(lines.length, "note"), lines),
  ];
}
