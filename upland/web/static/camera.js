// Teaching from a camera while a button is held, and answering for what it sees.

import { call } from "./api.js";
import { byId, pause, tell } from "./elements.js";
import { asForm, onChoice } from "./files.js";
import { status } from "./model.js";
import { teach } from "./teach.js";
import { verdict } from "./verdict.js";
import { why } from "./why.js";
import { count } from "./wording.js";

const SIDE = 640;
const FRAME_SECONDS = 0.25;
const MOST_FRAMES = 120;
const HOLD = "Hold to teach";
const PROBLEMS = {
  NotAllowedError:
    "The browser may not use the camera. Allow it beside the address, and start again.",
  NotFoundError: "This device has no camera.",
  NotReadableError: "The camera is busy. Close the other program that uses it.",
};

let stream = null;
let hold = null;
let isWanted = false;

export function setUp() {
  const control = byId("hold");
  const isKey = ({ key }) => key === " " || key === "Enter";
  control.onpointerdown = (event) => event.button || press();
  control.onkeydown = (event) => {
    if (!isKey(event)) return;
    event.preventDefault();
    if (!event.repeat) press();
  };
  control.onkeyup = (event) => {
    if (isKey(event)) event.preventDefault();
    release();
  };
  control.onpointerup = control.onpointerleave = control.onpointercancel = control.onblur = release;
  // A screen reader clicks without holding, which takes one frame.
  control.onclick = (event) => event.detail || (press(), release());
  control.oncontextmenu = (event) => event.preventDefault();
  byId("camera-start").onclick = () => start({ facingMode: "environment" });
  byId("camera-stop").onclick = leave;
  byId("camera-switch").onclick = switchCamera;
  byId("camera-why").onclick = async () => {
    const given = await frame();
    why({ blob: given.file, given });
  };
  onChoice("camera-take", "camera-photo", (files) => teach(files, named(), "filmed"));
  // Without HTTPS a browser gives no live picture, but a phone can still take a photo.
  const canFilm = Boolean(navigator.mediaDevices);
  byId("camera-start").hidden = !canFilm;
  byId("camera-take").hidden = byId("camera-insecure").hidden = canFilm;
  byId("camera-take").addEventListener(
    "click",
    (event) => named() || event.stopImmediatePropagation(),
    true,
  );
}

export function leave() {
  release();
  stream?.getTracks().forEach((track) => track.stop());
  stream = byId("video").srcObject = null;
  isWanted = false;
  byId("camera").classList.remove("on");
  byId("live").replaceChildren();
}

async function start(which) {
  leave();
  isWanted = true;
  tell("camera-error", "");
  try {
    const opened = await navigator.mediaDevices.getUserMedia({
      video: { width: { ideal: SIDE }, ...which },
    });
    if (!isWanted || stream) return opened.getTracks().forEach((track) => track.stop());
    stream = byId("video").srcObject = opened;
    opened.getVideoTracks()[0].onended = leave;
    await byId("video").play();
    byId("camera").classList.add("on");
    byId("hold").focus({ preventScroll: true });
    byId("camera-switch").hidden = (await cameras()).length < 2;
    answer(opened);
  } catch (error) {
    if (isWanted)
      tell("camera-error", PROBLEMS[error.name] ?? `The camera does not start: ${error.message}`);
  }
}

async function cameras() {
  return (await navigator.mediaDevices.enumerateDevices()).filter(
    ({ kind }) => kind === "videoinput",
  );
}

async function switchCamera() {
  const ids = (await cameras()).map(({ deviceId }) => deviceId);
  const now = ids.indexOf(stream.getVideoTracks()[0].getSettings().deviceId);
  start({ deviceId: { exact: ids[(now + 1) % ids.length] } });
}

/** One frame is with the server at a time, and none while the processor is better spent. */
async function answer(own) {
  for (; stream === own; await pause(FRAME_SECONDS / 2)) {
    if (document.hidden || byId("why").open || byId("dialog").open) continue;
    let shown = "Name a class, and hold the button while you show it from all sides.";
    if (Object.keys(status?.classes ?? {}).length) {
      const asked = call("POST", "predict?top=3", { body: asForm([await frame()]), asks: false });
      shown = await asked.then(
        ({ predictions }) => verdict(predictions[0]),
        (error) => error.message,
      );
    }
    if (stream === own) byId("live").replaceChildren(shown);
    if (typeof shown === "string") await pause(1);
    else if (byId("filmed").querySelector(".busy")) await pause(2);
  }
}

async function frame() {
  const video = byId("video");
  const scale = Math.min(1, SIDE / Math.max(video.videoWidth, video.videoHeight));
  const canvas = new OffscreenCanvas(
    Math.round(scale * video.videoWidth) || 1,
    Math.round(scale * video.videoHeight) || 1,
  );
  canvas.getContext("2d").drawImage(video, 0, 0, canvas.width, canvas.height);
  const path = `camera ${new Date().toISOString().replaceAll(":", "-")}.jpg`;
  return { file: await canvas.convertToBlob({ type: "image/jpeg", quality: 0.9 }), path };
}

function named() {
  const label = byId("camera-label").value.trim();
  tell("camera-error", label ? "" : "Name the class first.");
  if (!label) setTimeout(() => byId("camera-label").focus());
  return label;
}

function press() {
  if (hold || !stream || !named()) return;
  const take = () => {
    tell("hold", count(hold.frames.push(frame()), "frame"));
    if (hold.frames.length >= MOST_FRAMES) release();
  };
  hold = { label: named(), frames: [], timer: setInterval(take, 1000 * FRAME_SECONDS) };
  byId("hold").ariaPressed = true;
  take();
}

async function release() {
  if (!hold) return;
  const { label, frames, timer } = hold;
  clearInterval(timer);
  hold = null;
  byId("hold").ariaPressed = false;
  tell("hold", HOLD);
  await teach(await Promise.all(frames), label, "filmed");
}
