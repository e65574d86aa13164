// An action replaces its button with another, which the rest of a double click or a held key must not activate.

/** Ignore, within `root`, the later clicks of a multiple click on a button, and the repeats of a held Enter key. */
export function ignoreRepeatedActivation(root) {
  const cancelEvent = (event) => {
    event.preventDefault();
    event.stopPropagation();
  };
  const isRepeatedClick = (event) => event.detail > 1 && event.target.closest("button");
  const isRepeatedEnter = (event) => event.repeat && event.key === "Enter" && !event.shiftKey;
  root.addEventListener("click", (event) => isRepeatedClick(event) && cancelEvent(event), true);
  root.addEventListener("keydown", (event) => isRepeatedEnter(event) && cancelEvent(event), true);
}
