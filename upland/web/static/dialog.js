// The dialog that asks one question at a time.

import { byId, tell } from "./elements.js";

let last = Promise.resolve();

/**
 * Resolves to the answer, or to null on Cancel or at the `signal`. With no `value`, there is
 * nothing to type. The dialog stays open, and shows the error, for as long as `check` throws.
 */
export const ask = (question) => (last = last.then(() => show(question)));

export const confirm = async (question) => (await ask(question)) !== null;

/** Offers the known classes as the user types. */
export const askForClass = (question) => ask({ value: "", list: "known", ...question });

function show({ title, text, action, value, type = "text", list = "", check, signal }) {
  const [dialog, input] = [byId("dialog"), byId("dialog-input")];
  const asksNothing = value === undefined;
  let answer = null;
  tell("dialog-title", title);
  tell("dialog-text", text);
  tell("dialog-ok", action);
  tell("dialog-error", "");
  Object.assign(input, { type, value: value ?? "", hidden: asksNothing, required: !asksNothing });
  input.setAttribute("list", list);
  byId("dialog-form").onsubmit = async (event) => {
    event.preventDefault();
    const typed = input.value.trim();
    try {
      if (!asksNothing && !typed) throw new Error("This cannot be empty.");
      await check?.(typed);
      answer = typed;
      dialog.close();
    } catch (error) {
      tell("dialog-error", error.message);
    }
  };
  // The second half of a double click must not answer the question, nor take its focus.
  byId("dialog-ok").onclick = (event) => {
    if (event.detail > 1) event.preventDefault();
  };
  dialog.onmousedown = (event) => {
    if (event.target === dialog) event.preventDefault();
  };
  byId("dialog-cancel").onclick = (event) => event.detail > 1 || dialog.close();
  if (signal?.aborted) return null;
  if (signal) signal.onabort = () => dialog.close();
  dialog.showModal();
  if (asksNothing) byId("dialog-ok").focus();
  input.select();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      if (signal) signal.onabort = null;
      resolve(answer);
    };
  });
}
