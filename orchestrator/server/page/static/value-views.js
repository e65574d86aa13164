// These functions create the views of recorded values. A value is always shown as text.

import { createElement } from "./dom.js";
import { formatValue, isEmpty } from "./format.js";
import { createIcon } from "./icons.js";

export const createToolCallView = (toolCall) =>
  createCollapsible(
    [createIcon("tool"), toolCall.tool, toolCall.output === undefined && " …", Boolean(toolCall.error) && " (failed)"],
    [
      createValueList(toolCall.input),
      toolCall.error ? createElement("p.error", {}, toolCall.error) : createLabelledValue("Result", toolCall.output),
    ],
  );

export function createSection(title, content) {
  const parts = [content].flat(Infinity).filter(Boolean);
  return parts.length > 0 && createElement("section", {}, createElement("h3", {}, title), parts);
}

export const createCollapsible = (summary, content) =>
  createElement("details.collapsible", {}, createElement("summary", {}, summary), content);

export const createLabelledValue = (label, value) =>
  !isEmpty(value) &&
  createElement(
    "div.value",
    {},
    label && createElement("small", {}, label),
    createElement("pre", {}, formatValue(value)),
  );

/** Create a view of each field of `value`. Fields equal to `displayedValue` are already on the page and are omitted. */
export function createValueList(value, displayedValue) {
  const parts = value?.constructor === Object ? Object.entries(value) : [["", value]];
  const isMessageList = (part) => Array.isArray(part) && part.every((message) => message?.role && message.content);
  return parts
    .flatMap(([name, part]) =>
      isMessageList(part) ? part.map(({ role, content }) => [role, content]) : [[name, part]],
    )
    .map(([name, part]) => part !== displayedValue && createLabelledValue(name, part));
}
