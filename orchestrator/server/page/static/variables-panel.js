// The variables panel shows the values that the next turn will use: the session's own, and the user's unsent edits.

import { $, setChildren } from "./dom.js";
import { createFieldControl } from "./fields.js";
import { isEmpty } from "./format.js";

export class VariablesPanel {
  #controls = [];
  #editedKeys = new Set();
  #storedPasswordKeys = [];
  #fieldsKey;
  #isPristine = true;

  constructor(root) {
    this.root = root;
  }

  reset() {
    this.#editedKeys.clear();
    [this.#fieldsKey, this.#isPristine] = [undefined, true];
  }

  /** Create the controls for `fields`. Unsent edits of the fields that remain are kept. */
  setFields(fields) {
    if (JSON.stringify(fields) === this.#fieldsKey) return;
    this.#fieldsKey = JSON.stringify(fields);
    const edits = this.readEdits();
    this.#controls = fields.map(createFieldControl);
    for (const { field, element, writeValue } of this.#controls) {
      if (Object.hasOwn(edits, field.key)) writeValue(edits[field.key]);
      element.addEventListener("input", () => this.#editedKeys.add(field.key));
    }
    setChildren(
      $(".fields", this.root),
      this.#controls.map((control) => control.element),
    );
    this.root.hidden = !fields.length;
  }

  /** Show the session's `state` in the controls that have no unsent edit. A password is never sent to the page. */
  showStoredValues({ state, stored_passwords: storedPasswordKeys }) {
    this.#storedPasswordKeys = storedPasswordKeys;
    for (const { field, inputs, writeValue } of this.#controls) {
      if (field.type === "password") inputs[0].placeholder = storedPasswordKeys.includes(field.key) ? "Stored" : "";
      else if (!this.#editedKeys.has(field.key))
        writeValue(Object.hasOwn(state, field.key) ? state[field.key] : field.default);
    }
    if (this.#isPristine) this.root.open = Boolean(this.#findInvalidInput());
    this.#isPristine = false;
  }

  /** Return the edited values, including cleared ones. Others are not sent, because the flow may have changed them. */
  readEdits() {
    const editedControls = this.#controls.filter(({ field }) => this.#editedKeys.has(field.key));
    return Object.fromEntries(editedControls.map(({ field, readValue }) => [field.key, readValue()]));
  }

  /** Record that the session has stored `values`. A password, or a field that was edited again, is sent again. */
  markSent(values) {
    for (const { field, readValue } of this.#controls) {
      const isStored = field.type !== "password" && JSON.stringify(readValue()) === JSON.stringify(values[field.key]);
      if (isStored) this.#editedKeys.delete(field.key);
    }
  }

  /** Return whether the values can be sent. If they cannot, show the first error. */
  reportValidity() {
    const invalidInput = this.#findInvalidInput();
    this.root.open = Boolean(invalidInput);
    return invalidInput?.reportValidity() ?? true;
  }

  #findInvalidInput() {
    const needsCheck = ({ field: { key }, readValue }) =>
      this.#editedKeys.has(key) || (isEmpty(readValue()) && !this.#storedPasswordKeys.includes(key));
    return this.#controls
      .filter(needsCheck)
      .flatMap((control) => control.inputs)
      .find((input) => !input.validity.valid);
  }
}
