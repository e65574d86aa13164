// This module creates the control for a form field or a variable. The server enforces the same constraints.

import { createElement } from "./dom.js";
import { FilePicker } from "./file-picker.js";
import { formatCount, formatValue, isEmpty, joinWithDots } from "./format.js";
import { createTimeInput } from "./time-input.js";

// Each factory returns `element`, `inputs`, `readValue()` and `writeValue(value)`. It may add `formatValue()`, and
// `findError()` for a constraint that the inputs' attributes cannot express.
const CONTROL_FACTORIES = [
  [/^(boolean|switch)$/i, createCheckbox],
  [/^multi/i, createCheckboxGroup],
  [/^number/i, createNumberControl],
  [/^(textarea|json)/i, (field) => createTextControl(field, createElement("textarea", { rows: 3 }))],
  [/^password$/i, createPasswordControl],
  [/^timePoint/, createTimeControl],
  [/^timeRange/, createTimeRangeControl],
  [/^file(Select)?$/, createFileControl],
];

let hintCount = 0;

/** Create the control for `field`, with its default value. An empty control reads as `""`, `null` or `[]`. */
export function createFieldControl(field) {
  const createControl = CONTROL_FACTORIES.find(([type]) => type.test(field.type))?.[1] ?? createDefaultControl;
  const { element: content, inputs, readValue, findError, ...control } = createControl(field);
  const hintText = joinWithDots(field.description, describeConstraints(field.constraints));
  const hint = hintText && createElement("small", { id: `field-hint-${hintCount++}` }, hintText);
  const element = createElement("div.field", {}, content, hint);
  const isBlank = (value) => isEmpty(typeof value === "string" ? value.trim() : value);
  const validateValue = () => {
    const isMissing = field.required && isBlank(readValue());
    inputs[0]?.setCustomValidity(isMissing ? "Fill in this field." : findError?.() || "");
  };
  const writeValue = (value) => {
    control.writeValue(value);
    validateValue();
  };
  for (const input of inputs) {
    input.ariaRequired = field.required;
    if (hint) input.setAttribute("aria-describedby", hint.id);
  }
  element.addEventListener("input", validateValue);
  writeValue(field.default);
  const formatValue = control.formatValue ?? (() => [readValue()].flat().join(", "));
  return { field, element, inputs, readValue, writeValue, formatValue };
}

function describeConstraints({ minimum, maximum, min_length: minLength, max_length: maxLength, max_files: maxFiles }) {
  return joinWithDots(
    minimum != null && `At least ${minimum}`,
    maximum != null && `At most ${maximum}`,
    minLength && `At least ${formatCount(minLength, "character")}`,
    maxLength && `At most ${formatCount(maxLength, "character")}`,
    maxFiles && `At most ${formatCount(maxFiles, "file")}`,
  );
}

const createCaption = ({ label, key, required }) =>
  createElement("span", {}, label || key, required && createElement("span.muted", { ariaHidden: true }, " *"));

const createFieldset = (field, ...content) =>
  createElement("fieldset", {}, createElement("legend", {}, createCaption(field)), content);

const createLabelledControl = (field, input) => ({
  element: createElement("label", {}, createCaption(field), input),
  inputs: [input],
  readValue: () => input.value,
  writeValue: (value) => (input.value = formatValue(value ?? "")),
});

/** The length is not limited by `maxlength`, which would silently cut pasted text. */
function createTextControl(field, input) {
  const { min_length: minLength, max_length: maxLength } = field.constraints;
  const findError = () => {
    const { length } = [...input.value];
    const isOutOfRange = length > 0 && (length < minLength || length > (maxLength || Infinity));
    return isOutOfRange && `${describeConstraints(field.constraints)}. The text has ${length}.`;
  };
  return { ...createLabelledControl(field, input), findError };
}

function createPasswordControl(field) {
  const input = createElement("input", { type: "password", autocomplete: "off" });
  return { ...createTextControl(field, input), formatValue: () => "••••" };
}

function createDefaultControl(field) {
  if (!field.options.length) return createTextControl(field, createElement("input"));
  const select = createElement("select");
  const writeValue = (value) => {
    const text = formatValue(value ?? ""); // The flow may have assigned a value that is not an option.
    const options = new Set(["", ...field.options, text]);
    select.replaceChildren(...options.values().map((option) => new Option(option, option, false, option === text)));
  };
  return { ...createLabelledControl(field, select), writeValue };
}

function createNumberControl(field) {
  const { minimum, maximum } = field.constraints;
  const input = createElement("input", { type: "number", step: "any", min: minimum ?? "", max: maximum ?? "" });
  return { ...createLabelledControl(field, input), readValue: () => (input.value ? input.valueAsNumber : null) };
}

function createCheckbox(field) {
  const input = createElement("input", { type: "checkbox" });
  return {
    element: createElement("label.checkbox-label", {}, input, createCaption(field)),
    inputs: [input],
    readValue: () => input.checked,
    writeValue: (value) => (input.checked = String(value) === "true"),
  };
}

function createCheckboxGroup(field) {
  const inputs = field.options.map((value) => createElement("input", { type: "checkbox", value }));
  return {
    element: createFieldset(
      field,
      inputs.map((input) => createElement("label.checkbox-label", {}, input, input.value)),
    ),
    inputs,
    readValue: () => inputs.filter((input) => input.checked).map((input) => input.value),
    writeValue: (value) => inputs.forEach((input) => (input.checked = [value].flat().includes(input.value))),
  };
}

function createTimeControl(field) {
  const { input, ...accessors } = createTimeInput(field.constraints);
  return { ...createLabelledControl(field, input), ...accessors };
}

function createTimeRangeControl(field) {
  const [start, end] = [createTimeInput(field.constraints), createTimeInput(field.constraints)];
  const labels = [createElement("label", {}, "From", start.input), createElement("label", {}, "To", end.input)];
  return {
    element: createFieldset(field, createElement("div.time-range", {}, labels)),
    inputs: [start.input, end.input],
    readValue: () => [start.readValue(), end.readValue()].filter(Boolean),
    writeValue: (range) => [start, end].forEach((time, index) => time.writeValue(Array.isArray(range) && range[index])),
    formatValue: () => `${start.formatValue()} to ${end.formatValue()}`,
    findError() {
      if (!start.input.value !== !end.input.value) return "Fill in both the start and the end.";
      return start.input.value > end.input.value && "The start must not be after the end.";
    },
  };
}

function createFileControl(field) {
  const picker = new FilePicker();
  const element = createElement("div", {}, createLabelledControl(field, picker.input).element, picker.element);
  picker.setLimits(field.constraints);
  picker.listenForFiles(element);
  const toFile = (item) => {
    const data = String(item?.url ?? item);
    return { name: item?.name ?? getUrlFileName(data), data };
  };
  return {
    element,
    inputs: [picker.input],
    readValue: () => picker.files.map(({ name, data }) => ({ name, url: data })),
    writeValue: (value) => picker.setFiles([value].flat().filter(Boolean).map(toFile)),
    formatValue: () => picker.files.map(({ name }) => name).join(", "),
  };
}

// `URLSearchParams` decodes percent escapes without throwing on invalid ones.
const getUrlFileName = (url) => new URLSearchParams(`name=${url.split("/").at(-1)}`).get("name");
