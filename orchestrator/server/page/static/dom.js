// These functions build DOM elements. Strings always become text nodes and are never parsed as markup.

export const $ = (selector, root = document) => root.querySelector(selector);

/** Create an element, as in `createElement("button.primary", {onclick}, "Go")`. Falsy `children` are omitted. */
export function createElement(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  return setChildren(element, ...children);
}

export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** Return a function that schedules `callback` to run at most once per animation frame. */
export function throttleToFrame(callback) {
  let isScheduled = false;
  return () => {
    if (isScheduled) return;
    isScheduled = true;
    requestAnimationFrame(() => {
      isScheduled = false;
      callback();
    });
  };
}

/**
 * Make the buttons in `group` one tab stop. `getNeighbour(button, key)` returns the button that `key` focuses, and
 * `listButtons()` returns all buttons, which by default are the children of `group`.
 */
export function enableRovingTabindex(group, getNeighbour, listButtons = () => [...group.children]) {
  group.addEventListener("focusin", ({ target }) => {
    const buttons = listButtons();
    if (buttons.includes(target)) for (const button of buttons) button.tabIndex = button === target ? 0 : -1;
  });
  group.addEventListener("keydown", (event) => {
    const buttons = listButtons();
    if (!buttons.includes(event.target)) return;
    const boundaryButtons = { Home: buttons[0], End: buttons.at(-1) };
    const nextButton = boundaryButtons[event.key] ?? getNeighbour(event.target, event.key);
    if (!nextButton) return;
    event.preventDefault();
    nextButton.focus();
  });
}
