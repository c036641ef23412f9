// The page's one dialog, for one question at a time.

import { byId, tell } from "./elements.js";

let last = Promise.resolve();

/**
 * Resolves to the answer, or to null on Cancel. With no `value`, there is nothing to type.
 * The dialog stays open, and shows the error, for as long as `check` throws.
 */
export const ask = (question) => (last = last.then(() => show(question)));

function show({ title, text, action, value, type = "text", check }) {
  const dialog = byId("dialog");
  const input = byId("dialog-input");
  const asksNothing = value === undefined;
  let answer = null;
  tell("dialog-title", title);
  tell("dialog-text", text);
  tell("dialog-ok", action);
  tell("dialog-error", "");
  Object.assign(input, { type, value: value ?? "", hidden: asksNothing, required: !asksNothing });
  byId("dialog-cancel").onclick = () => dialog.close();
  byId("dialog-form").onsubmit = async (event) => {
    event.preventDefault();
    try {
      await check?.(input.value.trim());
      answer = input.value.trim();
      dialog.close();
    } catch (error) {
      tell("dialog-error", error.message);
    }
  };
  dialog.showModal();
  input.select();
  return new Promise((resolve) => (dialog.onclose = () => resolve(answer)));
}
