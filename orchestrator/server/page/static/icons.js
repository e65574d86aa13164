// This module defines line icons on a 24 by 24 grid, and selects the icon for a node.

import { createElement } from "./dom.js";
import { createSvgElement } from "./svg.js";

const getCirclePath = (x, y, radius) =>
  `M${x - radius} ${y}a${radius} ${radius} 0 1 0 ${2 * radius} 0a${radius} ${radius} 0 1 0 ${-2 * radius} 0`;

const PATHS = {
  agent: `M7 8h10a3 3 0 0 1 3 3v5a3 3 0 0 1-3 3H7a3 3 0 0 1-3-3v-5a3 3 0 0 1 3-3M12 8V4M9 12.5v2M15 12.5v2`,
  attach: "M19 11l-7.5 7.5a4.6 4.6 0 0 1-6.5-6.5L13 4a3.1 3.1 0 0 1 4.4 4.4l-7.9 7.9a1.5 1.5 0 0 1-2.2-2.2L14.5 7",
  branch: "M3 12h5c4 0 3-6 8-6h4M8 12c4 0 3 6 8 6h4M18 3l3 3-3 3M18 15l3 3-3 3",
  close: "M6 6l12 12M18 6L6 18",
  code: "M8 7l-5 5 5 5M16 7l5 5-5 5M13.5 5l-3 14",
  dark: "M20 14A8.2 8.2 0 1 1 10 4a6.5 6.5 0 0 0 10 10",
  data: "M5 6c0-4 14-4 14 0s-14 4-14 0v12c0 4 14 4 14 0V6M5 12c0 4 14 4 14 0",
  end: "M8 6h8a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2H8a2 2 0 0 1-2-2V8a2 2 0 0 1 2-2",
  expand: "M14 4h6v6M20 4l-6 6M10 20H4v-6M4 20l6-6",
  file: "M13 3H7a2 2 0 0 0-2 2v14a2 2 0 0 0 2 2h10a2 2 0 0 0 2-2V9zM13 3v6h6",
  fit: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5",
  history: `${getCirclePath(12, 12, 8)}M12 7.5V12l3 2`,
  key: `${getCirclePath(8, 15.5, 4)}M11 12.5L20 4M16.5 7.5l3 3`,
  supervisor: `${getCirclePath(12, 6, 2.5)}${getCirclePath(5.5, 18, 2.5)}${getCirclePath(18.5, 18, 2.5)}M12 8.5V12M5.5 15.5V12h13v3.5`,
  loop: "M4 12v-1a4 4 0 0 1 4-4h12M17 4l3 3-3 3M20 12v1a4 4 0 0 1-4 4H4M7 14l-3 3 3 3",
  minus: "M5 12h14",
  model: "M12 3c1 6 3 8 9 9-6 1-8 3-9 9-1-6-3-8-9-9 6-1 8-3 9-9",
  node: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  person: `${getCirclePath(12, 8, 3.5)}M5 20c1-7 13-7 14 0`,
  plus: "M5 12h14M12 5v14",
  reply: "M6 5h12a2 2 0 0 1 2 2v7a2 2 0 0 1-2 2h-7l-4 4v-4H6a2 2 0 0 1-2-2V7a2 2 0 0 1 2-2",
  send: "M12 19V5M6 11l6-6 6 6",
  start: "M8 5l11 7-11 7z",
  tool: "M13 3L5 14h6l-1 7 9-11h-6z",
  trash: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
};

// The first pattern that matches a node's type (without the Agentflow suffix) and category determines its role.
const ROLE_PATTERNS = Object.entries({
  supervisor: /^supervisor/,
  start: /start|^plugininput/,
  end: /^seqend|^loop(run)?end|stoptool/,
  person: /human|userselect|forminput/,
  branch: /condition|ifelse|classify/,
  loop: /loop|iteration|parallel/,
  data: /memory|state|variable|dataset|store|retriever\b|embedding|loader|splitter/,
  reply: /answer|reply|output|prompt/,
  code: /function|^code/,
  agent: /^\w*agent|^worker|^tools\b/,
  tool: /tool|http|calculator|mcp|plugin/,
  model: /chat|llm|chain|extract/,
});

function getNodeRole({ type, category }) {
  const searchText = `${type.replace(/Agentflow$/, "")} ${category}`.toLowerCase();
  return ROLE_PATTERNS.find(([, pattern]) => pattern.test(searchText))?.[0] ?? "node";
}

export function createIcon(name) {
  const path = createSvgElement("path", { d: PATHS[name] });
  return createSvgElement("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": true }, path);
}

/** Create the icon for `node` on the background colour of its role. */
export function createNodeIcon(node) {
  const role = node ? getNodeRole(node) : "node";
  return createElement(`span.node-icon.is-${role}`, {}, createIcon(role));
}
