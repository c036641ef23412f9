// Trying photos, and showing the answers.

import { call, eachLine, oneAtATime } from "./api.js";
import { button, byId, element, fill, notes, quiet, tell } from "./elements.js";
import { asForm, onChoice, onDrop } from "./files.js";
import { epoch, hasClass, status } from "./model.js";
import { pictureOf } from "./pictures.js";
import { verdict } from "./verdict.js";
import { why } from "./why.js";
import { count, leftOut, number } from "./wording.js";

const TOP = 3;
const AT_ONCE = 3;
const ASKED_AGAIN = 24; // When the model changes, so many are tried again unasked.
const PATIENCE_SECONDS = 45;
const SLOW_BYTES_A_SECOND = 200_000;

const next = oneAtATime();
let run = null;

export function setUp() {
  onDrop("try-zone", tryFiles);
  onChoice("choose-query", "query", tryFiles);
  byId("try-again").onclick = () => tryFiles(run.files);
  byId("try-stop").onclick = next;
}

export function show() {
  if (!run || run.epoch === epoch() || !status) return;
  run.epoch = epoch();
  if (Math.max(run.files.length, run.answers) <= ASKED_AGAIN)
    return tryFiles(run.files, { isAgain: !run.isBusy });
  const names = status.answering === null ? byId("answers").querySelectorAll("bdi") : [];
  for (const gone of [...names].filter(({ textContent }) => !hasClass(textContent))) {
    if (!gone.isConnected) continue;
    const part = gone.closest("li, .answer");
    if (part.matches(".answer")) run.removed++;
    part.remove();
  }
  summarise();
}

/** Each file is a request of its own, so that its answers, or its error, are its alone. */
export async function tryFiles(files, { isAgain = false } = {}) {
  const signal = next();
  const own = (run = {
    files,
    epoch: epoch(),
    done: 0,
    answers: 0,
    removed: 0,
    problems: [],
    isBusy: true,
  });
  const line = files.values();
  if (byId("answers").contains(document.activeElement))
    byId("choose-query").focus({ preventScroll: true });
  byId("answers").replaceChildren();
  summarise();
  if (!isAgain) byId("try").scrollIntoView({ block: "nearest" });
  const work = async () => {
    for (const given of line) {
      if (signal.aborted || own.error) return;
      await tryFile(given, own, { signal, asks: !isAgain });
      if (own === run && !isAgain && own.done === 1)
        byId("answers").scrollIntoView({ block: "nearest" });
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  own.isBusy = false;
  summarise();
}

async function tryFile(given, own, options) {
  const place = byId("answers").appendChild(element("div", { className: "contents" }));
  const take = (line) => {
    if (line.version !== undefined) {
      own.version = Math.min(line.version, own.version ?? Infinity);
      own.problems.push(...leftOut([], line.warnings));
    } else if (line.reason) own.problems.push(...leftOut([line], []));
    else {
      const isArchive = line.path.startsWith(`${given.path}::`);
      place.append(card(line, isArchive ? null : given));
      own.answers++;
    }
    summarise();
  };
  try {
    const seconds = PATIENCE_SECONDS + given.file.size / SLOW_BYTES_A_SECOND;
    const body = asForm([given]);
    await call("POST", `predict?top=${TOP}&stream=true`, {
      body,
      seconds,
      read: eachLine(take),
      ...options,
    });
    own.done++;
  } catch (error) {
    const [, cause] = error.message.match(/^No images found: (.*)\.$/s) ?? [];
    if (cause || error.status === 413) {
      own.problems.push(
        cause?.includes(given.path)
          ? cause
          : `${given.path}: ${cause ? "not an image" : error.message}`,
      );
      own.done++;
    } else if (!options.signal.aborted) own.error = error.message;
  }
  summarise();
}

function summarise() {
  const { files, done, answers, removed, problems, error, version, isBusy } = run;
  const isStale =
    version !== undefined && version !== (status?.answering ?? status?.version ?? version);
  const parts = [
    isBusy &&
      (files.length > 1
        ? `Looking, ${number(done)} of ${count(files.length, "file")}…`
        : "Looking…"),
    answers && `${count(answers, "answer")} from version ${version}.`,
    isStale && !isBusy && "The model has changed since.",
    removed && `${number(removed)} named a class that is gone, and are not shown.`,
    !isBusy &&
      !error &&
      done < files.length &&
      `${count(files.length - done, "file was", "files were")} not tried.`,
  ];
  tell("try-summary", parts.filter(Boolean).join(" "));
  tell("try-error", error ?? "");
  byId("try-stop").hidden = !isBusy;
  byId("try-again").hidden = isBusy || !(error || isStale || done < files.length);
  fill("try-notes", problems, () => [notes(`${number(problems.length)} left out`, problems)]);
}

function card(answer, original) {
  const { id, copy_id, path } = answer;
  const [blob, copy] = [answer.picture, answer.copy ?? answer.picture].map(
    (text) => new Blob([Uint8Array.from(atob(text), (character) => character.charCodeAt(0))]),
  );
  // Of an image in an archive, the page has only the server's reduced copy.
  const image = {
    ids: [id, copy_id],
    blob,
    given: original ?? { file: copy, path: `${path.replace("::", "/")}.jpg` },
  };
  return element(
    "article",
    { className: "answer" },
    pictureOf(blob),
    element(
      "div",
      {},
      quiet(path),
      verdict(answer),
      button("Why? Correct it", () => why(image), "small", path),
    ),
  );
}
