// Numbers and the server's messages, in words for someone who has only this page.

export const number = (value) => value.toLocaleString("en");
export const percent = (share) => `${Math.round(100 * share)}%`;
export const count = (value, one, many = `${one}s`) =>
  `${number(value)} ${value === 1 ? one : many}`;
export const quoted = (text) => `“${text}”`;

const STAGES = {
  "Preparing the backbone": "Getting ready",
  "Weighting the layers": "Reading the images",
  Extracting: "Reading the images",
};

export function stage({ doing, done, total }) {
  doing = STAGES[doing] ?? doing;
  if (!total) return doing;
  return doing === "Receiving"
    ? `Sending, ${percent(done / total)}`
    : `${doing}, ${number(done)} of ${number(total)}`;
}

// A message is a cause, then "; " and a remedy. These are the page's remedies for the terminal's.
const FOR_A_TERMINAL = /`upland |`pip |`(suggest|folder|learn)`|(^|\s)--[a-z]|^(GET|POST) \//;
const REMEDIES = [
  [/upland up`/, "ask whoever runs the server to look at it"],
  [/upland prune`/, "“Erase earlier versions”, under History, erases them"],
  [/upland history`/, "History shows what has happened"],
  [/upland improve` again/, "start it again"],
  [/--label if everything/, "move them into a class folder, or type a class name for all"],
  [/--zip-encoding/, "unpack it, and choose the folder"],
  [/--(label|path)-column/, "call its columns “path” and “label”"],
  [/--labels-from (?!folders)/, "send the images with only one list of labels, or with none"],
  [/--labels-from/, "choose only the folder that holds the classes, or type a class name for all"],
  [/pip install/, "ask whoever runs the server to install it"],
  [/let it learn more/, "teach it more first"],
  [/--move/, "remove it there first"],
];

export function plain(message) {
  const cut = message.lastIndexOf("; ");
  const remedy = cut < 0 ? "" : message.slice(cut + 2);
  const parts = FOR_A_TERMINAL.test(remedy)
    ? [message.slice(0, cut), REMEDIES.find(([pattern]) => pattern.test(remedy))?.[1]]
    : [message];
  return parts.filter(Boolean).join("; ");
}

/** A cause that begins with a file's name keeps its case. */
export function sentence(message) {
  const text = plain(message).replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1));
  return /[.?]$/.test(text) ? text : `${text}.`;
}

export const leftOut = (skipped, warnings) => [
  ...skipped.map(({ path, reason }) => `${path}: ${plain(reason)}`),
  ...warnings.map(plain),
];

/** A version's change. It has no remedy to reword, though a class's name may look like one. */
export function changeInWords(change) {
  const text = change.replace(/^took back `(.*)`$/, "took back “$1”");
  return `${text[0].toUpperCase()}${text.slice(1)}.`;
}

/** A line for each class that a version changed. */
export function differences(classes) {
  const difference = (before, after) => {
    if (!before) return `new, with ${count(after, "image")}`;
    if (!after) return `gone, with its ${count(before, "image")}`;
    return before === after ? "other images" : `from ${number(before)} to ${count(after, "image")}`;
  };
  return Object.entries(classes ?? {}).map(([label, sizes]) => `${label}: ${difference(...sizes)}`);
}
