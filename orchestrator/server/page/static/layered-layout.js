// This module lays out a flow that has no positions. Each card is in a column to the right of its predecessors.

/** Set `x` and `y` of each of `cards`, which have an `id`, a `width` and a `height`. */
export function assignLayeredPositions(cards, edges, gap) {
  const cardsById = new Map(cards.map((card) => [card.id, card]));
  const localEdges = edges.filter(
    ({ source, target, kind }) => kind !== "return" && cardsById.has(source) && cardsById.has(target),
  );
  const columnIndexes = computeColumnIndexes([...cardsById.keys()], localEdges);
  const columns = Object.values(Object.groupBy(cards, (card) => columnIndexes.get(card.id)));
  const getColumnHeight = (column) => column.reduce((sum, card) => sum + card.height + gap.y, -gap.y);
  const totalHeight = Math.max(...columns.map(getColumnHeight));
  const incomingEdges = Map.groupBy(localEdges, (edge) => edge.target);
  // Sorting a column by the mean position of each card's predecessors reduces crossings.
  const getBarycentre = (card) => {
    const tops = (incomingEdges.get(card.id) ?? []).flatMap((edge) => cardsById.get(edge.source).y ?? []);
    return tops.length ? tops.reduce((sum, top) => sum + top) / tops.length : totalHeight;
  };

  let x = 0;
  for (const column of columns) {
    let y = (totalHeight - getColumnHeight(column)) / 2;
    for (const card of column.toSorted((a, b) => getBarycentre(a) - getBarycentre(b))) {
      Object.assign(card, { x, y });
      y += card.height + gap.y;
    }
    x += Math.max(...column.map((card) => card.width)) + gap.x;
  }
}

/** Return each node's column: its longest path from a source. A source moves up to its nearest successor. */
function computeColumnIndexes(nodeIds, edges) {
  const outgoingEdges = Map.groupBy(edges, (edge) => edge.source);
  const getSuccessors = (id) => (outgoingEdges.get(id) ?? []).map((edge) => edge.target);
  const targetIds = new Set(edges.map((edge) => edge.target));
  const sourceIds = nodeIds.filter((id) => !targetIds.has(id));
  const [visitedIds, postOrder] = [new Set(), []];
  const visitNode = (id) => {
    if (visitedIds.has(id)) return;
    visitedIds.add(id);
    getSuccessors(id).forEach(visitNode);
    postOrder.push(id);
  };
  [...sourceIds, ...nodeIds].forEach(visitNode);

  const [columnIndexes, finishedIds] = [new Map(nodeIds.map((id) => [id, 0])), new Set()];
  for (const id of postOrder.toReversed()) {
    finishedIds.add(id);
    // An edge to a finished node closes a cycle.
    for (const target of getSuccessors(id).filter((target) => !finishedIds.has(target)))
      columnIndexes.set(target, Math.max(columnIndexes.get(target), columnIndexes.get(id) + 1));
  }
  for (const id of sourceIds.filter((id) => outgoingEdges.has(id)))
    columnIndexes.set(id, Math.min(...getSuccessors(id).map((target) => columnIndexes.get(target))) - 1);
  return columnIndexes;
}
