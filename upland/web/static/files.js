// Dropped and chosen files, each as { file, path }, where the path keeps its folders.

import { track } from "./activity.js";
import { byId } from "./elements.js";

const FOLDER_MARK = ".upland-folder"; // From `sort`: says whether its folder is a class.

export const withPaths = (files) =>
  [...files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));

export function asForm(files) {
  const form = new FormData();
  for (const { file, path } of files) form.append("files", file, path);
  return form;
}

export function onChoice(buttonId, inputId, take) {
  const input = byId(inputId);
  byId(buttonId).onclick = () => input.click();
  input.onchange = () => {
    const files = withPaths(input.files);
    input.value = ""; // Or choosing the same file again would go unnoticed.
    if (files.length) take(files);
  };
}

/** The whole card takes the drop; the zone shows it. */
export function onDrop(zoneId, take) {
  const zone = byId(zoneId);
  const card = zone.closest(".card");
  card.ondragover = () => zone.classList.add("over");
  card.ondragleave = () => zone.classList.remove("over");
  card.ondrop = async ({ dataTransfer }) => {
    zone.classList.remove("over");
    const items = [...dataTransfer.items].filter((item) => item.kind === "file");
    // The items are gone once this handler first waits.
    const found = items.map((item) => {
      const entry = item.webkitGetAsEntry();
      return entry?.isDirectory ? walk(entry) : withPaths([item.getAsFile()]);
    });
    try {
      if (found.length) take((await Promise.all(found)).flat());
    } catch (error) {
      track("Reading the folder", () => Promise.reject(error));
    }
  };
}

async function walk(entry) {
  if (entry.name.startsWith(".") && entry.name !== FOLDER_MARK) return [];
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [{ file, path: entry.fullPath.slice(1) }];
  }
  const reader = entry.createReader();
  const found = [];
  for (;;) {
    // A reader gives a hundred entries at a time.
    const some = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!some.length) return found.flat();
    found.push(...(await Promise.all(some.map(walk))));
  }
}
