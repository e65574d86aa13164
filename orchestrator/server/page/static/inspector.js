// The inspector shows the steps of one node.

import { setChildren, createElement } from "./dom.js";
import { joinWithDots } from "./format.js";
import { listCanvasSteps } from "./graph-state.js";
import { createNodeIcon, createIcon } from "./icons.js";
import { showRerunDialog } from "./rerun-dialog.js";
import { createStepDetails, createStepStats } from "./step-details.js";

export class Inspector {
  #renderKey = [];

  constructor(root, inspectNode) {
    this.root = root;
    this.inspectNode = inspectNode;
  }

  /** Show `selectedStep` if it is one of the node's steps, and otherwise the node's latest step. */
  render(conversation, turn, { node: id, step: selectedStep }) {
    const { flow } = conversation;
    const runSteps = listRunSteps(turn);
    const canvasSteps = new Set(listCanvasSteps(runSteps));
    // The conversation replaces its step objects when it reloads its turns.
    const currentStep = runSteps.find((step) => step === selectedStep || (step.id && step.id === selectedStep?.id));
    const isOnCanvas = flow.nodes.has(id) && (!currentStep || canvasSteps.has(currentStep));
    const steps = runSteps.filter((step) => step.node === id && (canvasSteps.has(step) || !isOnCanvas));
    const step = currentStep ?? steps.at(-1);
    const node = isOnCanvas ? flow.nodes.get(id) : step && createChildFlowNode(step);
    // Only a stored step can be repeated, and a turn is stored when it ends.
    const canRerun = Boolean(flow.is_operator && isOnCanvas && step?.id) && turn.status !== "running";
    const renderKey = [flow, id, step, steps.length, step?.status, step?.tools.length, canRerun];
    if (renderKey.every((part, index) => part === this.#renderKey[index])) return;
    this.#renderKey = renderKey;
    this.root.hidden = !node;
    if (!node) return;

    const focusedElement = this.root.contains(document.activeElement) && document.activeElement;
    setChildren(
      this.root,
      createElement(
        "div.heading",
        {},
        createNodeIcon(node),
        createElement(
          "div.titles",
          {},
          createElement("h2", {}, node.title),
          createElement("small", {}, joinWithDots(node.kind, node.id)),
        ),
        createElement(
          "button.borderless",
          { ariaLabel: "Close", onclick: () => this.inspectNode(null) },
          createIcon("close"),
        ),
      ),
      createElement(
        "div.body",
        {},
        steps.length > 1 && this.#createStepSelect(steps, step),
        step ? createStepStats(step) : createElement("p.muted", {}, getIdleMessage(node)),
        canRerun &&
          createElement("button", { onclick: () => showRerunDialog(conversation, turn, step) }, "Edit and rerun"),
        step && createStepDetails(step, conversation),
      ),
    );
    if (focusedElement)
      (focusedElement.matches("select") ? (this.root.querySelector("select") ?? this.root) : this.root).focus();
  }

  #createStepSelect(steps, step) {
    const options = steps.map((option, index) =>
      createElement(
        "option",
        { selected: option === step },
        joinWithDots(`Run ${index + 1} of ${steps.length}`, option.status !== "finished" && option.status),
      ),
    );
    return createElement(
      "select",
      { ariaLabel: "Run", onchange: ({ target }) => this.inspectNode(step.node, steps[target.selectedIndex]) },
      options,
    );
  }
}

/** Return the steps of the run of `turn`, including those that have the model calls before a pause or a retry. */
function listRunSteps(turn) {
  const { steps = [], supersededSteps = [] } = turn?.trace ?? {};
  return [...supersededSteps, ...steps].sort((a, b) => a.started - b.started);
}

const createChildFlowNode = ({ node, agent, type = "" }) => ({ id: node, title: agent, type, kind: "In a child flow" });

const getIdleMessage = (node) =>
  node.passive ? "It serves the nodes that it is connected to, and takes no steps of its own." : "It has not run.";
