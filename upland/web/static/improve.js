// Running `improve`, and following it. It goes on when the page is closed.

import { call, get } from "./api.js";
import { byId, fill, notes, tell } from "./elements.js";
import { status } from "./model.js";
import { count, percent, plain, sentence } from "./wording.js";

export function setUp() {
  byId("improve-form").onsubmit = async (event) => {
    event.preventDefault();
    byId("improve").disabled = true;
    const body = { minutes: Number(byId("minutes").value) };
    draw(await call("POST", "improve", { body }).catch(({ message }) => ({ error: message })));
  };
}

export async function show() {
  const run = await get("improve", { asks: false }).catch(() => null);
  if (run) draw(run);
}

function draw({ state, progress = [], result, error }) {
  const isRunning = state === "running";
  byId("improve").disabled = isRunning || Object.keys(status.classes).length < 2;
  byId("improve-advised").hidden = isRunning || !status.advice;
  byId("improve-state").className = `notice ${error ? "bad" : isRunning ? "busy" : "good"}`;
  tell(
    "improve-state",
    error
      ? sentence(error)
      : isRunning
        ? (progress.at(-1) ?? "Starting…")
        : result
          ? outcome(result)
          : "",
  );
  const lines = [
    ...progress,
    ...(result?.candidates ?? []).map(
      ({ name, accuracy, images }) => `${name}: ${percent(accuracy)} of ${count(images, "image")}`,
    ),
    ...(result?.left_out ?? []).map(
      ({ name, reason }) => `${name} was left out: ${reason.replace("--", "")}`,
    ),
    ...(result?.warnings ?? []).map(plain),
  ];
  fill("improve-log", lines, () => [notes("What it tried", lines)]);
}

function outcome({ switched, version, accuracy_before, accuracy, seconds_before, seconds }) {
  if (!switched) return "No other network was clearly better, so the model stayed as it was.";
  const time = seconds
    ? ` An answer takes ${(seconds / seconds_before).toFixed(1)} times as long.`
    : "";
  return `Version ${version} switched networks: from ${percent(accuracy_before)} to ${percent(accuracy)} on held-out images.${time}`;
}
