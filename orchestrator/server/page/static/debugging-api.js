// This module calls the routes that only an operator may use.

import { fetchJson, getRoutePath } from "./api.js";

export const fetchStep = (flow, session, step) => fetchJson(getRoutePath(flow, "step", { session, step }));
export function fetchInputs(flow, nodeIds) {
  const query = nodeIds.map((id) => ["node", id]);
  return fetchJson(getRoutePath(flow, "inputs", query));
}
export const saveInputs = (flow, body) =>
  fetchJson(getRoutePath(flow, "inputs"), { method: "PATCH", body: JSON.stringify(body) });
export const rerunStep = (flow, body, signal) =>
  fetchJson(getRoutePath(flow, "reruns"), { method: "POST", body: JSON.stringify(body), signal });
