// This module shows the outcome of a turn beside that of its rerun.

import { createElement } from "./dom.js";
import { MarkdownView } from "./markdown-view.js";
import { createStepOutput, createStepRoute } from "./step-details.js";
import { createSection, createToolCallView } from "./value-views.js";

/** Create the comparison of `step` of `turn` with the `rerun`, which has a `result` and possibly an `error`. */
export function createComparisonView(turn, step, { result, error }) {
  const originalIds = new Set(turn.trace.steps.map((other) => other.id));
  const repeatedStep = result.steps.find((other) => other.node === step.node && !originalIds.has(other.id));
  return createElement(
    "div.comparison",
    {},
    createColumn("Original", step, turn),
    createColumn("Rerun", repeatedStep, { ...result, error }),
  );
}

function createColumn(title, step, { html, error, pauses }) {
  // The output of the step that gave the answer is not shown twice.
  const isAnswer = step?.html === html && !step.tools.length;
  return createElement(
    "section",
    { ariaLabel: title },
    createElement("h3", {}, title),
    createSection(pauses.length ? "Paused for an answer" : "Answer", [
      html ? new MarkdownView(html).element : pauses.map((pause) => new MarkdownView(pause.html).element),
      error && createElement("p.error", {}, error),
    ]),
    step &&
      !isAnswer &&
      createSection(`Output of ${step.agent}`, [
        step.tools.map(createToolCallView),
        createStepOutput(step),
        createStepRoute(step),
      ]),
  );
}
