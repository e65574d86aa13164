// This module finds a path of horizontal and vertical segments around rectangles, with A* on a grid of lanes.

import { MinHeap } from "./min-heap.js";

const LANE_OFFSETS = { x: [16, 25], y: [10] }; // The distances of the lanes from a rectangle's sides.
const CLEARANCE = 6;
const BEND_COST = 45;
const MAX_EXPANSION_COUNT = 20_000;
const HEURISTIC_WEIGHT = 1.2; // A path may be this much longer than the optimum, which makes the search much faster.
const DIRECTIONS = [
  [1, 0],
  [0, 1],
  [-1, 0],
  [0, -1],
];

function listLanes(rectangles, axis, size, endpoints) {
  const lanes = rectangles.flatMap((rectangle) =>
    LANE_OFFSETS[axis].flatMap((offset) => [rectangle[axis] - offset, rectangle[axis] + rectangle[size] + offset]),
  );
  return [...new Set([...lanes.map(Math.round), ...endpoints])].sort((a, b) => a - b);
}

/** Return a flag for each grid point inside a rectangle. Lanes adjoin each side, so no segment can skip a rectangle. */
function markBlockedPoints(rectangles, xs, ys) {
  const isBlocked = new Uint8Array(xs.length * ys.length);
  const findRange = (lanes, start, length) => [
    lanes.findIndex((lane) => lane > start - CLEARANCE),
    lanes.findIndex((lane) => lane >= start + length + CLEARANCE),
  ];
  for (const { x, y, width, height } of rectangles) {
    const [[firstColumn, endColumn], [firstRow, endRow]] = [findRange(xs, x, width), findRange(ys, y, height)];
    for (let row = firstRow; row < endRow; row++)
      isBlocked.fill(1, row * xs.length + firstColumn, row * xs.length + endColumn);
  }
  return isBlocked;
}

/**
 * Return the corner points of a path that leaves `start` and reaches `end` heading right, or null if none is found.
 * `getExtraCost(from, to)` returns the cost of a segment in addition to its length.
 */
export function findOrthogonalPath(start, end, rectangles, getExtraCost) {
  const getCentres = (axis, size) => rectangles.map((rectangle) => Math.round(rectangle[axis] + rectangle[size] / 2));
  const xs = listLanes(rectangles, "x", "width", [start[0], end[0], ...getCentres("x", "width")]);
  const ys = listLanes(rectangles, "y", "height", [start[1], end[1], ...getCentres("y", "height")]);
  const isBlocked = markBlockedPoints(rectangles, xs, ys);
  const [queue, visitedKeys] = [new MinHeap(), new Set()];
  queue.push({ column: xs.indexOf(start[0]), row: ys.indexOf(start[1]), point: start, direction: 0, cost: 0 });

  for (let state; visitedKeys.size < MAX_EXPANSION_COUNT && (state = queue.pop());) {
    const key = (state.row * xs.length + state.column) * DIRECTIONS.length + state.direction;
    if (visitedKeys.has(key)) continue;
    visitedKeys.add(key);
    if (state.point[0] === end[0] && state.point[1] === end[1] && state.direction !== 2) return listCorners(state);
    for (const [direction, [dx, dy]] of DIRECTIONS.entries()) {
      const [column, row] = [state.column + dx, state.row + dy];
      const [x, y] = [xs[column], ys[row]];
      const isReversal = Math.abs(direction - state.direction) === 2;
      if (isReversal || x === undefined || y === undefined || isBlocked[row * xs.length + column]) continue;
      const length = Math.abs(x - state.point[0]) + Math.abs(y - state.point[1]);
      const bendCost = direction === state.direction ? 0 : BEND_COST;
      const cost = state.cost + length + bendCost + getExtraCost(state.point, [x, y]);
      const priority = cost + HEURISTIC_WEIGHT * (Math.abs(end[0] - x) + Math.abs(end[1] - y));
      queue.push({ column, row, point: [x, y], direction, cost, priority, previous: state });
    }
  }
  return null;
}

function listCorners(lastState) {
  const points = [lastState.point];
  for (let state = lastState; state.previous; state = state.previous)
    if (state.direction !== state.previous.direction || !state.previous.previous) points.unshift(state.previous.point);
  return points;
}
