// This module shows one model call as it was recorded: the request, the reply, and its tokens, cost and duration.

import { createElement } from "./dom.js";
import { formatCount, formatDuration, formatValue, isEmpty, joinWithDots } from "./format.js";
import { createCollapsible, createLabelledValue } from "./value-views.js";

export const formatCost = (cost) => `$${cost.toLocaleString("en", { maximumSignificantDigits: 3 })}`;

/** Create the view of `call`, the call at `index` of `calls`. Its content is built when it is first opened. */
export function createModelCallView(call, index, calls) {
  const summary = createElement(
    "summary",
    {},
    createElement(
      "span.titles",
      {},
      createElement("strong", {}, `${index + 1}. ${call.model}`, call.error && " (failed)"),
      createElement("small", {}, formatUsage(call)),
    ),
  );
  const element = createElement("details.model-call", { open: index === calls.length - 1 }, summary);
  const appendContent = () => element.children.length === 1 && element.append(createContent(call));
  element.ontoggle = appendContent;
  if (element.open) appendContent();
  return element;
}

function formatUsage({ usage, cost, seconds }) {
  const cached = usage.cached_input_tokens ? ` (${usage.cached_input_tokens.toLocaleString("en")} cached)` : "";
  return joinWithDots(
    usage.calls && `${usage.input_tokens.toLocaleString("en")} in${cached}`,
    usage.calls && `${usage.output_tokens.toLocaleString("en")} out`,
    usage.calls && (cost === null ? "price unknown" : formatCost(cost)),
    formatDuration(seconds),
  );
}

function createContent({ messages, tools, parameters, reply, error }) {
  const toolViews = tools.map((tool) => createLabelledValue(tool.function?.name ?? tool.type, tool));
  return createElement(
    "div.call-content",
    {},
    createElement("ol.messages", { ariaLabel: "Request" }, messages.map(createMessageView)),
    tools.length > 0 &&
      createElement(
        "div.offered-tools",
        {},
        createCollapsible(`${formatCount(tools.length, "tool")} offered`, toolViews),
      ),
    !isEmpty(parameters) && createCollapsible("Parameters", createLabelledValue("", parameters)),
    reply && createElement("ol.messages.reply", { ariaLabel: "Reply" }, createMessageView({ ...reply, role: "reply" })),
    error && createElement("p.error", {}, error),
  );
}

/** Create the view of a message in OpenAI's format. Every field is shown, so that none can be hidden by omission. */
function createMessageView({ role, content, ...otherFields }) {
  const createField = (name, value) => {
    const text = createElement("pre", { tabIndex: 0 }, formatValue(value));
    text.dataset.field = name;
    return createElement("div.value", {}, name !== "content" && createElement("small", {}, name), text);
  };
  return createElement(
    "li",
    {},
    createElement("small.role", {}, role),
    content != null && createField("content", content),
    Object.entries(otherFields).map(([name, value]) => createField(name, value)),
  );
}
