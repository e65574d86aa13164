// The canvas draws the flow as cards and edges, and highlights them with the state of a run.

import { $, createElement, enableRovingTabindex } from "./dom.js";
import { joinWithDots, formatDuration } from "./format.js";
import { routeEdges } from "./edge-router.js";
import { computeGraphState } from "./graph-state.js";
import { createIcon, createNodeIcon } from "./icons.js";
import { computeLayout, getExtent } from "./layout.js";
import { createSvgElement } from "./svg.js";
import { Viewport } from "./viewport.js";

const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const STATE_LABELS = {
  running: "Running",
  paused: "Waiting",
  failed: "Failed",
  stopped: "Stopped",
  skipped: "Skipped",
};

/** Split `title` so that names such as `FileManager` and `write_file` can wrap between their words. */
const insertWordBreaks = (title) =>
  title.split(/(?<=[a-z])(?=[A-Z][a-z])|(?<=_)/).map((word, index) => [index > 0 && createElement("wbr"), word]);

function createEdgeElement({ source, target, kind }, { path, end: [x, y] }) {
  return createSvgElement(
    "g",
    { class: "edge", "data-source": source, "data-target": target, "data-kind": kind },
    createSvgElement("path", { class: "line", d: path }),
    createSvgElement("path", { class: "arrowhead", d: `M${x} ${y}l-7 -4v8z` }),
  );
}

/** Create the button that makes `root` fill the window. Safari on phones has no Fullscreen API for elements. */
function createExpandButton(root) {
  const label = "Fill the screen";
  const properties = { ariaLabel: label, title: label, ariaPressed: false };
  const button = createElement("button.borderless", properties, createIcon("expand"));
  button.onclick = () => (button.ariaPressed = root.classList.toggle("expanded"));
  root.addEventListener("keydown", ({ key }) => key === "Escape" && root.matches(".expanded") && button.click());
  return button;
}

export class Canvas {
  constructor(root, inspectNode) {
    this.inspectNode = inspectNode;
    this.viewport = new Viewport(root);
    this.nodes = $(".nodes", root);
    this.edges = $(".edges", root);
    $(".zoom", root).append(createExpandButton(root));
    enableRovingTabindex(
      this.nodes,
      (button, key) => key in DIRECTIONS && this.#findNearestButton(button, DIRECTIONS[key]),
    );
  }

  drawFlow(flow) {
    this.flow = flow;
    const positions = computeLayout([...flow.nodes.values()], flow.edges);
    this.cards = [...positions].map(([id, position]) => ({ ...position, node: flow.nodes.get(id) }));
    this.cards.sort((a, b) => a.depth - b.depth || a.x - b.x || a.y - b.y);
    for (const card of this.cards) card.button = this.#createButton(card);
    this.nodes.replaceChildren(...this.cards.map((card) => card.button));
    const startCard = this.cards.find((card) => card.node.id === flow.start_node);
    startCard.button.tabIndex = 0;

    const paths = routeEdges(flow.edges, new Map(this.cards.map((card) => [card.node.id, card])));
    this.edgeElements = new Map([...paths].map(([edge, path]) => [edge, createEdgeElement(edge, path)]));
    this.edges.replaceChildren(...this.edgeElements.values());
    this.viewport.setContent(getExtent(this.cards), startCard);
  }

  render(trace, inspectedNodeId) {
    const graphState = computeGraphState(this.flow, trace);
    for (const { node, button } of this.cards) {
      const [state, steps] = [graphState.nodes.get(node.id) ?? "idle", graphState.steps.get(node.id) ?? []];
      const seconds = steps.reduce((sum, step) => sum + step.seconds, 0);
      const timing = steps.length && joinWithDots(formatDuration(seconds), steps.length > 1 && `×${steps.length}`);
      button.dataset.state = state;
      button.ariaPressed = node.id === inspectedNodeId;
      $("small", button).textContent = STATE_LABELS[state] ?? (timing || node.kind);
    }
    for (const [edge, element] of this.edgeElements) element.dataset.state = graphState.edges.get(edge);
    // Edges may share a segment, on which the one that was taken must be visible.
    this.edges.append(...this.edges.querySelectorAll('[data-state="active"]'));

    const followedNodeId = inspectedNodeId ?? (trace.pauses[0] ?? trace.steps.at(-1))?.node;
    const card = this.cards.find(({ node }) => node.id === followedNodeId);
    if (card) this.viewport.followCard(card, Boolean(inspectedNodeId) && inspectedNodeId !== this.inspectedNodeId);
    this.inspectedNodeId = inspectedNodeId;
  }

  #createButton(card) {
    const { node, x, y, width, height, isContainer } = card;
    const button = createElement(
      isContainer ? "button.node.container" : "button.node",
      { tabIndex: -1, title: joinWithDots(node.title, node.kind) },
      createElement(
        "span.node-header",
        {},
        createNodeIcon(node),
        createElement(
          "span.titles",
          {},
          createElement("strong", {}, insertWordBreaks(node.title)),
          createElement("small"),
        ),
      ),
    );
    button.dataset.node = node.id;
    button.onclick = () => this.inspectNode(node.id);
    button.onfocus = () => button.matches(":focus-visible") && this.viewport.followCard(card, true);
    Object.assign(button.style, { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` });
    return button;
  }

  /** Return the button closest to `button` in the direction `[dx, dy]`. Perpendicular distance counts double. */
  #findNearestButton(button, [dx, dy]) {
    const origin = this.cards.find((card) => card.button === button);
    const getForwardDistance = (card) => (card.x - origin.x) * dx + (card.y - origin.y) * dy;
    const getCost = (card) =>
      getForwardDistance(card) + 2 * Math.abs((card.x - origin.x) * dy + (card.y - origin.y) * dx);
    return this.cards.filter((card) => getForwardDistance(card) > 20).sort((a, b) => getCost(a) - getCost(b))[0]
      ?.button;
  }
}
