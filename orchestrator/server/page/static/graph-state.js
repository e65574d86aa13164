// This module maps what a run recorded to a state for each node and edge: its steps, the nodes that each step called,
// and the edges that it resolved.

const INACTIVE_STATES = ["idle", "skipped"];

export function computeGraphState(flow, trace) {
  const steps = Map.groupBy(listCanvasSteps(trace.steps), (step) => step.node);
  const recordedEdges = matchRecordedEdges(flow, trace);
  const nodes = computeNodeStates(flow, trace, steps, recordedEdges);
  const isActive = (id) => nodes.has(id) && !INACTIVE_STATES.includes(nodes.get(id));
  const hasCalled = ({ source, target }) => steps.get(target)?.some((step) => step.called_nodes?.includes(source));
  // A model or a tool may be connected to several nodes, of which only some called it.
  const directlyCalledIds = new Set(flow.edges.filter(hasCalled).map((edge) => edge.source));
  const isUncalled = (edge) => directlyCalledIds.has(edge.source) && steps.has(edge.target) && !hasCalled(edge);
  const getEdgeState = (edge) => {
    const { source, target, kind } = edge;
    const activeState = nodes.get(target) === "running" ? "flowing" : "active";
    if (recordedEdges.has(edge)) return recordedEdges.get(edge) ? activeState : "skipped";
    if (!isActive(source) || !isActive(target) || isUncalled(edge)) return trace.finished ? "skipped" : "idle";
    if (kind !== "input") return "idle";
    return flow.nodes.get(source).passive ? "used" : activeState;
  };
  return { steps, nodes, edges: new Map(flow.edges.map((edge) => [edge, getEdgeState(edge)])) };
}

/** Return `steps` without those of sub-flows and child flows, whose node ids refer to another canvas. */
export function listCanvasSteps(steps) {
  const stepsById = new Map(steps.map((step) => [step.id, step]));
  const isOnCanvas = ({ node, parent, details }) => {
    if (details?.in_child_flow) return false;
    const caller = parent && stepsById.get(parent);
    return !parent || Boolean(caller?.called_nodes?.includes(node) && isOnCanvas(caller));
  };
  return steps.filter(isOnCanvas);
}

/** Return a map from each resolved edge to whether it was taken. In a loop, one round that takes it suffices. */
function matchRecordedEdges(flow, trace) {
  const getKey = ({ source, target }) => JSON.stringify([source, target]);
  const records = Map.groupBy(trace.edges, getKey);
  const resolvedEdges = flow.edges.filter((edge) => records.has(getKey(edge)));
  return new Map(resolvedEdges.map((edge) => [edge, records.get(getKey(edge)).some((record) => record.active)]));
}

function computeNodeStates(flow, trace, stepsByNode, recordedEdges) {
  const states = new Map();
  for (const [id, steps] of stepsByNode)
    states.set(id, (steps.find((step) => step.status === "running") ?? steps.at(-1)).status);

  const usedIds = new Set(
    [...stepsByNode.values()].flat().flatMap((step) => [step.node, ...(step.called_nodes ?? [])]),
  );
  // An End or Loop node has no step, but an edge to it is recorded.
  for (const [{ target }, isTaken] of recordedEdges)
    if (isTaken && flow.nodes.get(target)?.passive) usedIds.add(target);
  // A prompt or a memory is part of the node that is built from it. A model or a tool counts only if it was called.
  for (const id of usedIds) {
    if (!states.has(id)) states.set(id, "used");
    for (const componentId of flow.nodes.get(id)?.components ?? [])
      if (!flow.nodes.get(componentId).callable) usedIds.add(componentId);
  }
  for (const pause of trace.pauses) for (const id of pause.nodes ?? [pause.node]) states.set(id, "paused");

  const incomingEdges = Map.groupBy(flow.edges, (edge) => edge.target);
  for (const id of flow.nodes.keys().filter((id) => !states.has(id))) {
    const isUnreachable = incomingEdges.get(id)?.every((edge) => recordedEdges.get(edge) === false);
    states.set(id, trace.finished || isUnreachable ? "skipped" : "idle");
  }
  return states;
}
