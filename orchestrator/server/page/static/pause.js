// A pause card lets the user answer a paused run.

import { createElement } from "./dom.js";
import { createFieldControl } from "./fields.js";
import { formatValue, isEmpty } from "./format.js";
import { MarkdownView } from "./markdown-view.js";

const CONTENT_FACTORIES = {
  approval: createApprovalContent,
  choice: createChoiceContent,
  form: createFormContent,
  interrupt: createInterruptContent,
  step: createStepContent,
};

/**
 * Create the card for `pause`. `sendReply(displayText, answer, options)` sends `answer` and shows `displayText`.
 * `state` is the flow's state or variables at the pause.
 */
export function createPauseCard(pause, sendReply, state = {}) {
  const [title, ...content] = CONTENT_FACTORIES[pause.kind](pause, sendReply, state);
  return createElement(
    `div.pause.${pause.kind}`,
    { role: "group", ariaLabel: title, tabIndex: -1 },
    title && createElement("h3", {}, title),
    new MarkdownView(pause.html).element,
    content,
  );
}

const createButton = (selector, label, onclick) => createElement(selector, { type: "button", onclick }, label);

function createApprovalContent({ agent, options: [approveLabel, rejectLabel], tool_calls: toolCalls }, sendReply) {
  const feedbackInput = createElement("input", { placeholder: "Add a note (optional)", ariaLabel: "Note" });
  const createClickHandler = (label) => () => sendReply(label, label, { feedback: feedbackInput.value });
  return [
    `${agent} asks for approval`,
    toolCalls.map((call) =>
      createElement(
        "div.value",
        {},
        createElement("small", {}, call.name),
        createElement("pre", {}, formatValue(call.args)),
      ),
    ),
    feedbackInput,
    createElement(
      "div.actions",
      {},
      createButton("button.primary", approveLabel, createClickHandler(approveLabel)),
      createButton("button", rejectLabel, createClickHandler(rejectLabel)),
    ),
  ];
}

function createChoiceContent({ agent, options }, sendReply) {
  return [
    agent,
    createElement(
      "div.actions",
      {},
      options.map((option) => createButton("button", option, () => sendReply(option, option))),
    ),
  ];
}

function createFormContent({ agent, fields }, sendReply) {
  const controls = fields.map(createFieldControl);
  const onsubmit = (event) => {
    event.preventDefault();
    const filledControls = controls.filter((control) => !isEmpty(control.readValue()));
    const lines = filledControls.map(({ field, formatValue }) => `${field.label || field.key}: ${formatValue()}`);
    // The server uses the default of an omitted field, so a field that the user has cleared is sent.
    const sentControls = controls.filter(
      (control) => filledControls.includes(control) || !isEmpty(control.field.default),
    );
    sendReply(
      lines.join("\n"),
      Object.fromEntries(sentControls.map(({ field, readValue }) => [field.key, readValue()])),
    );
  };
  return [
    agent,
    createElement(
      "form.fields",
      { onsubmit },
      controls.map((control) => control.element),
      createElement("div.actions", {}, createElement("button.primary", {}, "Submit")),
    ),
  ];
}

function createInterruptContent({ agent }, sendReply) {
  const fields = [{ key: "answer", label: "Answer", type: "text", required: true, options: [], constraints: {} }];
  return createFormContent({ agent, fields }, (_, { answer }) => sendReply(answer, answer));
}

function createStepContent(_, sendReply, state) {
  const stateEntries = Object.entries(state).map(([name, value]) => [
    createElement("dt", {}, name),
    createElement("dd", {}, formatValue(value)),
  ]);
  const createClickHandler = (singleStep) => () => sendReply("", "next", { singleStep });
  return [
    "Stepping",
    stateEntries.length
      ? createElement("dl.state", { ariaLabel: "Variables and state" }, stateEntries)
      : createElement("small", {}, "No variable or state has a value."),
    createElement(
      "div.actions",
      {},
      createButton("button.primary", "Next step", createClickHandler(true)),
      createButton("button", "Run to the end", createClickHandler(false)),
    ),
  ];
}
