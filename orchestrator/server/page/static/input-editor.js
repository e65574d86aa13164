// The input editor has one control for each field of a node and of its components. Prompts come first.

import { createElement } from "./dom.js";
import { createCollapsible } from "./value-views.js";

export class InputEditor {
  #controls = [];

  /** `groups` has the `node`, `title` and `fields` of each node. */
  constructor(groups) {
    const createFieldsets = (isPrompt) =>
      groups.flatMap((group) => {
        const fields = group.fields.filter((field) => field.is_prompt === isPrompt);
        const labels = fields.map((field) => this.#createLabelledControl(group.node, field));
        const legend = createElement("legend", {}, group.title);
        return labels.length ? createElement("fieldset.fields", {}, legend, labels) : [];
      });
    const [prompts, otherInputs] = [createFieldsets(true), createFieldsets(false)];
    const hasBoth = prompts.length > 0 && otherInputs.length > 0;
    this.elements = [prompts, hasBoth ? createCollapsible("Other inputs", otherInputs) : otherInputs];
  }

  /** Return the `node`, `path` and `value` of each field that the user has changed. */
  listChanges() {
    return this.#controls
      .map(({ node, path, control, initialValue }) => ({ node, path, value: readValue(control), initialValue }))
      .filter(({ value, initialValue }) => value !== initialValue)
      .map(({ node, path, value }) => ({ node, path, value }));
  }

  /** Make the current values the ones that `listChanges` compares with. */
  acceptChanges() {
    for (const entry of this.#controls) entry.initialValue = readValue(entry.control);
  }

  #createLabelledControl(node, { path, value, is_prompt: isPrompt }) {
    const control = createControl(value);
    control.classList.toggle("prompt", isPrompt);
    // The value is read back, because a text area normalizes line endings.
    this.#controls.push({ node, path, control, initialValue: readValue(control) });
    const name = path.map((key) => (typeof key === "number" ? key + 1 : key)).join(" › ");
    control.ariaLabel = name;
    return control.type === "checkbox"
      ? createElement("label.checkbox-label", {}, control, name)
      : createElement("label", {}, name, control);
  }
}

function createControl(value) {
  if (typeof value === "boolean") return createElement("input", { type: "checkbox", checked: value });
  if (typeof value === "number") return createElement("input", { type: "number", step: "any", required: true, value });
  return createElement("textarea", { rows: 1, spellcheck: false, value });
}

const readValue = (control) =>
  ({ checkbox: control.checked, number: control.valueAsNumber })[control.type] ?? control.value;
