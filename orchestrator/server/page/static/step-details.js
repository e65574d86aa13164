// This module shows what one step recorded.

import { fetchStep } from "./debugging-api.js";
import { createElement, setChildren } from "./dom.js";
import { formatDuration, isEmpty } from "./format.js";
import { MarkdownView } from "./markdown-view.js";
import { createModelCallView, formatCost } from "./model-call-view.js";
import { createCollapsible, createSection, createToolCallView, createValueList } from "./value-views.js";

export function createStepStats({ status, seconds, usage, cost }) {
  const stats = {
    Status: status,
    Time: status === "running" ? "…" : formatDuration(seconds),
    Cost: usage?.calls && cost != null ? formatCost(cost) : "–",
    "Tokens in": usage?.calls ? usage.input_tokens.toLocaleString("en") : "–",
    "Tokens out": usage?.calls ? usage.output_tokens.toLocaleString("en") : "–",
  };
  return createElement(
    "dl.stats",
    {},
    Object.entries(stats).map(([name, value]) =>
      createElement("div", {}, createElement("dt", {}, name), createElement("dd", {}, value)),
    ),
  );
}

export const createStepOutput = (step) => [
  step.html && new MarkdownView(step.html).element,
  createValueList(step.output, step.messages?.join("\n")),
];

export const createStepRoute = (step) => [
  step.next && createElement("p", {}, `→ ${step.next}`),
  step.instructions && createElement("p.muted", {}, step.instructions),
];

export function createStepDetails(step, conversation) {
  // An Agentflow node's input summarizes the messages that its model call shows in full.
  const isSummary = step.model_calls?.length && step.input?.messages;
  const input = isSummary ? { ...step.input, messages: null, earlierMessages: null } : step.input;
  return [
    step.error && createElement("p.error", {}, step.error),
    createSection("Input", createValueList(input)),
    createSection("Output", createStepOutput(step)),
    createSection("Route", createStepRoute(step)),
    createSection("Tools", step.tools.map(createToolCallView)),
    createSection("Model calls", createModelCalls(step, conversation)),
    createSection(
      "Sources",
      (step.sources ?? []).map((source, index) =>
        createCollapsible(`${index + 1}. ${source.text.slice(0, 60)}`, createValueList(source)),
      ),
    ),
    createSection("State", createValueList(step.state)),
    !isEmpty(step.details) && createCollapsible("Details", createValueList(step.details)),
  ];
}

/** Create the views of the model calls of `step`. A conversation is loaded with only those of its latest turns. */
function createModelCalls(step, { flow, session }) {
  if (step.model_calls?.length) return step.model_calls.map(createModelCallView);
  if (!step.usage?.calls && !step.called_nodes?.length && step.status !== "failed") return null;
  const createNote = (text) => createElement("p.muted", {}, text);
  if (!flow.is_operator) return step.usage?.calls && createNote("Prompts are shown only to an operator.");
  const container = createElement("div", {}, createNote("Loading…"));
  fetchStep(flow.name, session, step.id).then(
    ({ model_calls: calls }) =>
      setChildren(container, calls.length ? calls.map(createModelCallView) : createNote("This turn recorded none.")),
    (error) => setChildren(container, createElement("p.error", {}, error.message)),
  );
  return container;
}
