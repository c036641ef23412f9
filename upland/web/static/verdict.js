// What the model says about one image.

import { bar, element, name, quiet } from "./elements.js";
import { percent } from "./wording.js";

/** Probabilities assume a known class, so they are not shown for an image that is of none. */
export function verdict({ label, unknown, top }) {
  const choice = ({ label, probability }) =>
    element("li", {}, name(label), quiet(percent(probability)), bar(probability));
  return element(
    "div",
    { className: unknown ? "verdict unknown" : "verdict" },
    element("h3", {}, unknown ? "Unknown" : name(label)),
    unknown
      ? element(
          "p",
          { className: "quiet" },
          "Unlike all that was taught. The nearest class is ",
          name(label),
          ".",
        )
      : element("ol", {}, ...top.map(choice)),
  );
}
