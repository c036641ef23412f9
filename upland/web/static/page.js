// Connects the page's controls to what they do, and keeps the overview fresh.

import { askForToken, readLink } from "./api.js";
import * as corrections from "./corrections.js";
import { byId } from "./elements.js";
import { onChoice, onDrop, withPaths } from "./files.js";
import { refresh, setUp } from "./overview.js";
import { predict } from "./predict.js";
import { teach } from "./teach.js";

const REFRESH_MILLISECONDS = 1000;

setUp(corrections);
onDrop("teach-zone", teach);
onChoice("choose-photos", "photos", teach);
onChoice("choose-folder", "folder", teach);
onDrop("try-zone", predict);
onChoice("choose-query", "query", predict);
byId("undo").onclick = corrections.undo;
byId("unlock").onclick = () => askForToken().then(refresh);
window.onhashchange = () => readLink().then(refresh);
document.onpaste = ({ clipboardData: { files } }) => {
  if (files.length) predict(withPaths(files));
};

// Also keeps a drop that misses the cards from replacing the page with the photo.
window.ondragover = window.ondrop = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};

await readLink();
for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
}
