// This module calls the page's routes on the server, and prompts for an API key when they require one.

import { setAlert } from "./alerts.js";
import { getApiKey, promptForApiKey } from "./api-key.js";

/** An expected error, as opposed to a bug in the page. Its message is written for the user. */
export class UserError extends Error {}

/** The server did not answer, so the outcome of the request is unknown. */
export class ConnectionError extends UserError {}

async function sendRequest(path, options = {}) {
  const apiKey = getApiKey();
  const headers = { "Content-Type": "application/json", ...(apiKey && { Authorization: `Bearer ${apiKey}` }) };
  const response = await fetch(`page/${path}`, { headers, ...options }).catch((error) => {
    if (error.name === "AbortError") throw error;
    const message = "The server cannot be reached. Check that it is running.";
    setAlert("connection", message);
    throw new ConnectionError(message);
  });
  setAlert("connection", "");
  if (response.status === 401) {
    await promptForApiKey(apiKey);
    return sendRequest(path, options);
  }
  if (!response.ok) {
    const { message } = await response.json().catch(() => ({}));
    // A response without a message comes from a proxy, which may have forwarded the request.
    const error = message
      ? new UserError(message)
      : new ConnectionError(`The server answered ${response.status} ${response.statusText}.`);
    throw Object.assign(error, { status: response.status });
  }
  return response;
}

export const fetchJson = async (path, options) => (await sendRequest(path, options)).json();
const getFlowPath = (flow) => `flows/${encodeURIComponent(flow)}`;
export const getRoutePath = (flow, route, query) => `${getFlowPath(flow)}/${route}?${new URLSearchParams(query)}`;

export const fetchFlowNames = () => fetchJson("flows");
export const fetchDiagram = (flow) => fetchJson(getFlowPath(flow));
export const fetchRevisions = (flow, session) => fetchJson(getRoutePath(flow, "revisions", { session }));
export const fetchSessions = (flow, cursor) => fetchJson(getRoutePath(flow, "sessions", cursor));
export const fetchConversation = (flow, session, after) =>
  fetchJson(getRoutePath(flow, "conversation", { session, after }));
export const fetchImageUrl = (flow, session, turn, index) =>
  fetchJson(getRoutePath(flow, "image", { session, turn, index }));
export const deleteSession = (flow, session) =>
  sendRequest(getRoutePath(flow, "turns", { session }), { method: "DELETE" });
export const stopTurn = (flow, session) => sendRequest(getRoutePath(flow, "stop", { session }), { method: "POST" });
export const abandonRun = (flow, session) =>
  sendRequest(getRoutePath(flow, "abandon", { session }), { method: "POST" });

/** Start a turn that follows the stored turn number `after`, and return the response with its events. */
export const startTurn = (flow, request, after, signal) =>
  sendRequest(getRoutePath(flow, "turns", { after }), { method: "POST", body: JSON.stringify(request), signal });
export const followTurn = (flow, session, after, signal) =>
  sendRequest(getRoutePath(flow, "stream", { session, after }), { signal });

/** Yield the server-sent events in `response`. `EventSource` can neither POST nor send an API key. */
export async function* readEvents(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  // A broken connection ends the events. The caller detects it by the missing final event.
  const readChunk = () => reader.read().catch(() => ({ done: true }));
  let partialLine = "";
  for (let chunk = await readChunk(); !chunk.done; chunk = await readChunk()) {
    const lines = chunk.value.split("\n");
    lines[0] = partialLine + lines[0];
    partialLine = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice("data:".length));
  }
}
