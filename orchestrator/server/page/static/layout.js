// This module positions the cards. An editor's nodes are forms, often ten times as tall as a card, so the layout
// removes the empty space. It preserves the author's horizontal and vertical order, and no cards overlap.

import { assignLayeredPositions } from "./layered-layout.js";

const CARD_SIZE = { width: 176, height: 60 };
const GAP = { x: 60, y: 28 };
const CONTAINER_PADDING = { side: 30, top: CARD_SIZE.height + 6 };
const DEFAULT_NODE_SIZE = 500; // FastGPT exports do not include node sizes.
const MAX_CENTRED_HEIGHT = 120; // Authors align short nodes by their centres and tall nodes by their tops.

/**
 * Return a map from node id to `{x, y, width, height, edgeOffset, depth, isContainer}`. Edges attach `edgeOffset` below
 * the top of a card. A loop is a container.
 */
export function computeLayout(nodes, edges) {
  const ids = new Set(nodes.map((node) => node.id));
  const nodesByParent = Map.groupBy(nodes, (node) => (ids.has(node.parent) ? node.parent : ""));
  const positions = new Map();
  const addPositions = (cards, left, top, depth) => {
    for (const { id, x, y, width, height, anchor, children } of cards) {
      positions.set(id, {
        x: left + x,
        y: top + y,
        width,
        height,
        edgeOffset: anchor.y,
        depth,
        isContainer: children.length > 0,
      });
      addPositions(children, left + x + CONTAINER_PADDING.side, top + y + CONTAINER_PADDING.top, depth + 1);
    }
  };
  addPositions(packCards(nodesByParent, edges, ""), 0, 0, 0);
  return positions;
}

export const getExtent = (cards) => ({
  width: Math.max(0, ...cards.map((card) => card.x + card.width)),
  height: Math.max(0, ...cards.map((card) => card.y + card.height)),
});

function packCards(nodesByParent, edges, parent) {
  const nodes = nodesByParent.get(parent) ?? [];
  const cards = nodes.map(({ id, box: [left, top, width, height] }) => {
    const children = packCards(nodesByParent, edges, id);
    const childExtent = getExtent(children);
    const size = children.length
      ? {
          width: childExtent.width + 2 * CONTAINER_PADDING.side,
          height: childExtent.height + CONTAINER_PADDING.top + CONTAINER_PADDING.side,
        }
      : CARD_SIZE;
    const original = {
      x: left,
      y: top + (children.length ? height : Math.min(height, MAX_CENTRED_HEIGHT)) / 2,
      width: width || DEFAULT_NODE_SIZE,
      height: height || DEFAULT_NODE_SIZE,
    };
    return { id, children, original, ...size, anchor: { x: 0, y: (height ? size : CARD_SIZE).height / 2 } };
  });
  const hasPositions = new Set(nodes.map(({ box: [left, top] }) => `${left} ${top}`)).size > 1;
  if (hasPositions) {
    compactAxis(cards, "x", "width", isLeftOf);
    compactAxis(cards, "y", "height", (a, b) => a.x < b.x + b.width + GAP.y && b.x < a.x + a.width + GAP.y);
  } else assignLayeredPositions(cards, edges, GAP);
  return cards;
}

/** Return whether `a` is in a column to the left of `b`, as opposed to misaligned within the same column. */
const isLeftOf = ({ original: a }, { original: b }) =>
  b.x - a.x > 0.7 * (Math.abs(b.y - a.y) < CARD_SIZE.height ? Math.min(a.width, CARD_SIZE.width) : a.width);

/**
 * Shrink the distances between `cards` along `axis`, preserving their order. A card is positioned after each earlier
 * card for which `mustFollow(other, card)` is true.
 */
function compactAxis(cards, axis, size, mustFollow) {
  const originalSizes = cards.map((card) => card.original[size]).sort((a, b) => a - b);
  const scale = (CARD_SIZE[size] + GAP[axis]) / originalSizes[Math.floor(cards.length / 2)];
  const distanceScale = axis === "x" ? 0.6 * scale : 1.2 * scale;
  const positioned = [];
  for (const card of cards.toSorted((a, b) => a.original[axis] - b.original[axis])) {
    const previous = positioned.at(-1);
    const distance =
      previous && Math.min((card.original[axis] - previous.original[axis]) * distanceScale, 2 * CARD_SIZE[size]);
    const preferredOffset = previous ? previous[axis] + previous.anchor[axis] + distance - card.anchor[axis] : 0;
    const minOffsets = positioned
      .filter((other) => mustFollow(other, card))
      .map((other) => other[axis] + other[size] + GAP[axis]);
    card[axis] = Math.max(preferredOffset, ...minOffsets);
    positioned.push(card);
  }
  const origin = Math.min(...cards.map((card) => card[axis]));
  for (const card of cards) card[axis] -= origin;
}
