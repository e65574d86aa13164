// This module computes the path of each edge, from the right of its source to the left of its target. An edge is a
// curve if that touches no card, and otherwise goes around the cards.

import { findOrthogonalPath } from "./orthogonal-path.js";

const STUB_LENGTH = 16;
const CORNER_RADIUS = 12;
const CURVE_CLEARANCE = 4;
const CURVE_SAMPLE_SPACING = 8;
const SEARCH_MARGIN = 300;
const MIN_LANE_DISTANCE = 5;
const SHARED_LANE_COST = 3; // The cost per pixel of running along an unrelated edge.

/** Return a map from each of `edges` to its SVG `path` and its `end` point. `cards` maps a node id to its card. */
export function routeEdges(edges, cards) {
  const [routes, usedSegments] = [new Map(), []];
  for (const edge of edges.filter(({ source, target }) => cards.has(source) && cards.has(target))) {
    const [source, target] = [cards.get(edge.source), cards.get(edge.target)];
    const start = [source.x + source.width, source.y + source.edgeOffset].map(Math.round);
    const end = [target.x - 2, target.y + target.edgeOffset].map(Math.round);
    const obstacles = listObstacles(source, target, cards);
    const otherCards = obstacles.filter((card) => card !== source && card !== target);
    const curve = getCurve(start, end);
    const isCurveClear = end[0] > start[0] + STUB_LENGTH && !touchesCard(curve, otherCards);
    const points = !isCurveClear && findDetour(edge, start, end, obstacles, usedSegments);
    routes.set(edge, { path: points ? formatRoundedPath(points) : `M${start}C${curve.slice(1).join(" ")}`, end });
  }
  return routes;
}

/** Return the cards near `source` and `target`, without the containers that enclose either. */
function listObstacles(source, target, cards) {
  const isNear = (card, axis, size) =>
    card[axis] + card[size] > Math.min(source[axis], target[axis]) - SEARCH_MARGIN &&
    card[axis] < Math.max(source[axis] + source[size], target[axis] + target[size]) + SEARCH_MARGIN;
  const enclosesCard = (card, inner) => card.depth < inner.depth && containsPoint(card, [inner.x, inner.y], 0);
  return [...cards.values()].filter(
    (card) =>
      isNear(card, "x", "width") &&
      isNear(card, "y", "height") &&
      !enclosesCard(card, source) &&
      !enclosesCard(card, target),
  );
}

const containsPoint = (card, [x, y], margin) =>
  x > card.x - margin && x < card.x + card.width + margin && y > card.y - margin && y < card.y + card.height + margin;

/** Return the four control points of a cubic Bézier curve. */
function getCurve([x1, y1], [x2, y2]) {
  const controlOffset = Math.max((x2 - x1) / 2, 30);
  return [
    [x1, y1],
    [x1 + controlOffset, y1],
    [x2 - controlOffset, y2],
    [x2, y2],
  ];
}

function touchesCard([p0, p1, p2, p3], cards) {
  const sampleCount = Math.ceil(Math.hypot(p3[0] - p0[0], p3[1] - p0[1]) / CURVE_SAMPLE_SPACING);
  return Array.from({ length: sampleCount }, (_, index) => index / sampleCount).some((t) => {
    const weights = [(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t ** 2 * (1 - t), t ** 3];
    const point = [0, 1].map((axis) => [p0, p1, p2, p3].reduce((sum, p, index) => sum + p[axis] * weights[index], 0));
    return cards.some((card) => containsPoint(card, point, CURVE_CLEARANCE));
  });
}

/** Return the points of a path around `obstacles`, or null, and add the path's segments to `usedSegments`. */
function findDetour(edge, start, end, obstacles, usedSegments) {
  // Edges with a common source or target may share a lane, because that misleads no reader.
  const unrelatedSegments = usedSegments.filter(
    ({ source, target }) => source !== edge.source && target !== edge.target,
  );
  const segmentsByLane = new Map();
  const getExtraCost = (from, to) => {
    const { axis, lane, min, max } = describeSegment(from, to);
    const isInLane = (other) => other.axis === axis && Math.abs(other.lane - lane) < MIN_LANE_DISTANCE;
    const key = 2 * lane + axis;
    if (!segmentsByLane.has(key)) segmentsByLane.set(key, unrelatedSegments.filter(isInLane));
    const isShared = segmentsByLane.get(key).some((other) => other.min < max && min < other.max);
    return isShared ? SHARED_LANE_COST * (max - min) : 0;
  };
  const stubEnds = [start[0] + STUB_LENGTH, end[0] + 2 - STUB_LENGTH];
  const corners = findOrthogonalPath([stubEnds[0], start[1]], [stubEnds[1], end[1]], obstacles, getExtraCost);
  if (!corners) return null;
  usedSegments.push(
    ...corners.slice(1).map((point, index) => ({ ...edge, ...describeSegment(corners[index], point) })),
  );
  return [start, ...corners, end];
}

/** Return the `axis` along which a segment runs, its range on that axis, and its `lane` on the other axis. */
function describeSegment(from, to) {
  const axis = from[0] === to[0] ? 1 : 0;
  return { axis, lane: from[1 - axis], min: Math.min(from[axis], to[axis]), max: Math.max(from[axis], to[axis]) };
}

function formatRoundedPath(points) {
  const moveTowards = (from, to) => {
    const fraction = Math.min(0.5, CORNER_RADIUS / Math.hypot(to[0] - from[0], to[1] - from[1]));
    return from.map((value, axis) => value + (to[axis] - value) * fraction);
  };
  const corners = points
    .slice(1, -1)
    .map((point, index) => `L${moveTowards(point, points[index])}Q${point} ${moveTowards(point, points[index + 2])}`);
  return `M${points[0]}${corners.join("")}L${points.at(-1)}`;
}
