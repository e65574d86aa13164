// The timeline shows a run's steps on a time axis.

import { $, createElement, enableRovingTabindex } from "./dom.js";
import { formatCount, joinWithDots, formatDuration, countTokens } from "./format.js";

const MAX_GAP_SECONDS = 0.25;

/** Return each step's start offset and the total duration in seconds, excluding time spent waiting for the user. */
function computeStartOffsets(steps) {
  const startOffsets = new Map();
  let [origin, end] = [0, 0];
  for (const step of steps.toSorted((a, b) => a.started - b.started)) {
    if (step.started - origin - end > MAX_GAP_SECONDS) origin = step.started - end;
    startOffsets.set(step, step.started - origin);
    end = Math.max(end, step.started - origin + step.seconds);
  }
  return { startOffsets, seconds: end };
}

/** Format the number and the duration of `steps`, and the tokens of `attemptedSteps`. */
export function formatTotals(steps, attemptedSteps) {
  if (!steps.length) return "";
  const tokenCount = countTokens(attemptedSteps);
  return joinWithDots(
    formatCount(steps.length, "step"),
    formatDuration(computeStartOffsets(steps).seconds),
    tokenCount && formatCount(tokenCount, "token"),
  );
}

export class Timeline {
  constructor(root, inspectNode) {
    this.inspectNode = inspectNode;
    this.totals = $(".totals", root);
    this.rows = $(".rows", root);
    root.open = matchMedia("(min-width: 861px)").matches;
    enableRovingTabindex(
      this.rows,
      (row, key) => ({ ArrowUp: row.previousElementSibling, ArrowDown: row.nextElementSibling })[key],
    );
  }

  render({ steps, supersededSteps }, inspectedStep) {
    const { startOffsets, seconds } = computeStartOffsets(steps);
    const toPercent = (duration) => (100 * duration) / (seconds || 1);
    const isAtBottom = this.rows.scrollTop + this.rows.clientHeight >= this.rows.scrollHeight - 8;
    const hasNewRows = steps.length > this.rows.children.length;
    for (const row of [...this.rows.children].slice(steps.length)) row.remove();
    steps.forEach((step, index) => {
      const row = this.rows.children[index] ?? this.rows.appendChild(createRow(index));
      const [name, track, time] = row.children;
      row.dataset.state = step.status;
      row.ariaPressed = step === inspectedStep;
      row.onclick = () => this.inspectNode(step.node, step);
      name.textContent = step.agent;
      time.textContent = formatDuration(step.seconds);
      Object.assign(track.firstChild.style, {
        left: `${toPercent(startOffsets.get(step))}%`,
        width: `${toPercent(step.seconds)}%`,
      });
    });
    this.totals.textContent = formatTotals(steps, [...supersededSteps, ...steps]);
    if (isAtBottom && hasNewRows) this.rows.scrollTop = this.rows.scrollHeight;
  }
}

const createRow = (index) =>
  createElement(
    "button.row",
    { tabIndex: index ? -1 : 0 },
    createElement("span.name"),
    createElement("span.track", {}, createElement("i")),
    createElement("span.time"),
  );
