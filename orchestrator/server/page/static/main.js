// This entry point connects the components.

import { setAlert } from "./alerts.js";
import * as api from "./api.js";
import { Canvas } from "./canvas.js";
import { Chat } from "./chat.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { $, throttleToFrame, setChildren, createElement } from "./dom.js";
import { showHistoryDialog } from "./history.js";
import { createIcon } from "./icons.js";
import { Inspector } from "./inspector.js";
import { restoreTheme, toggleTheme } from "./theme.js";
import { Timeline } from "./timeline.js";
import { Turn } from "./turn.js";
import { buildUrlHash } from "./url-hash.js";

const POLL_INTERVAL_MS = 1500;
const ANNOUNCEMENTS = {
  finished: "The answer is ready.",
  paused: "The run waits for you.",
  stopped: "The run was stopped.",
};

let conversation;
let selectedTurn;
let inspection = {};
let latestNavigationId = 0;
let pendingNavigation;
let hasOpenFailed = false;
const sessionsByFlow = new Map(); // The flow picker returns to the conversation that was open.

const canvas = new Canvas($("#canvas"), inspectNode);
const timeline = new Timeline($("#timeline"), inspectNode);
const inspector = new Inspector($("#inspector"), inspectNode);
const composer = new Composer($("#composer"), $("main"), {
  sendRequest,
  stopTurn: () => conversation?.stopTurn(),
  abandonRun: () => conversation?.abandonRun(),
  waitForConversation: () => pendingNavigation.then(() => conversation),
});
const chat = new Chat($("#chat"), {
  askQuestion: (question) => composer.askQuestion(question),
  submitForm: (displayText, form) => sendRequest({ question: displayText, form }),
  retryTurn() {
    beginUserAction();
    conversation.retryTurn(composer.options);
  },
  answerPause(pause, displayText, answer, { feedback = "", singleStep } = {}) {
    if (singleStep !== undefined) composer.singleStepCheckbox.checked = singleStep;
    sendRequest({ question: displayText, reply: { answer, feedback, to: pause.id } });
  },
  selectTurn,
  inspectStep(turn, step) {
    selectTurn(turn);
    inspectNode(step.node, step);
  },
});

/** Return the turn whose trace the canvas, the timeline and the inspector show. */
const getShownTurn = () => (conversation.turns.includes(selectedTurn) ? selectedTurn : conversation.lastTurn);
const focusInput = () => chat.focusPause() || composer.textarea.focus();

function renderPage() {
  if (!conversation) return;
  const { trace } = getShownTurn() ?? new Turn("");
  canvas.render(trace, inspection.node);
  timeline.render(trace, inspection.step);
  inspector.render(conversation, getShownTurn(), inspection);
  chat.render(conversation.turns, getShownTurn());
  composer.render(conversation.isBusy, conversation.openPauses);
}
const scheduleRender = throttleToFrame(renderPage);

function selectTurn(turn) {
  selectedTurn = turn;
  renderPage();
}

/** Open the inspector on `node`. If `node` is null, close the inspector and restore the focus. */
function inspectNode(node, step) {
  const isFocusInInspector = $("#inspector").contains(document.activeElement);
  const opener = isFocusInInspector ? inspection.opener : document.activeElement;
  inspection = { node, step, opener };
  renderPage();
  if (node && !isFocusInInspector) $("#inspector").focus();
  if (!node && isFocusInInspector) opener?.focus();
}

function sendRequest(request) {
  history.replaceState(null, "", buildUrlHash(conversation.flow.name, conversation.session));
  beginUserAction();
  return conversation.sendRequest({ ...composer.options, ...request });
}

function beginUserAction() {
  setAlert("error", "");
  composer.showRefusal("");
  composer.textarea.focus();
  chat.scrollToEnd();
  selectedTurn = undefined;
}

const conversationListener = {
  handleChange() {
    composer.variables.showStoredValues(conversation.snapshot);
    renderPage();
  },
  handleEvent(turn, event) {
    if (event.type === "token" || event.type === "thought") chat.appendStreamEvent(turn, event);
    else scheduleRender();
  },
  handleRefusal: (request, message) => composer.restoreRequest(request, message),
  handleTurnEnd(request) {
    const status = conversation.lastTurn?.status;
    if (request && (status === "finished" || status === "paused")) composer.variables.markSent(request.vars);
    composer.variables.showStoredValues(conversation.snapshot);
    $("#status").textContent = ANNOUNCEMENTS[status] ?? "";
    const isFocusIdle = document.activeElement.matches("body, #question, #send, #stop") && !composer.textarea.value;
    if (isFocusIdle) focusInput();
  },
};

function navigateTo(flow, session) {
  history.pushState(null, "", buildUrlHash(flow, session));
  return openConversation();
}

async function loadFlow(name) {
  const diagram = await api.fetchDiagram(name);
  return { ...diagram, name, nodes: new Map(diagram.nodes.map((node) => [node.id, node])) };
}

function showFlow(flow) {
  conversation.flow = flow;
  document.title = `${flow.title} · Canvas Orchestrator`;
  $("#dry-run").hidden = !flow.dry_run;
  $("main").hidden = false;
  setAlert("flow", flow.problem);
  canvas.drawFlow(flow);
  composer.setFlow(flow);
  chat.setFlow(flow);
  conversationListener.handleChange();
}

function showFlowNames(flowNames, selectedName) {
  const picker = $("#flows");
  if (String(flowNames) !== String([...picker.options].map((option) => option.value)))
    setChildren(
      picker,
      flowNames.map((value) => createElement("option", { value }, value)),
    );
  picker.value = selectedName;
}

/** Open the flow and the session that the URL names. A run in the previous conversation continues on the server. */
function openConversation() {
  return (pendingNavigation = loadConversation());
}

async function loadConversation() {
  const [hashParams, navigationId] = [new URLSearchParams(location.hash.slice(1)), ++latestNavigationId];
  const isLatest = () => navigationId === latestNavigationId;
  if (conversation?.turns.length) sessionsByFlow.set(conversation.flow.name, conversation.session);
  else sessionsByFlow.delete(conversation?.flow.name);
  conversation?.close();
  [conversation, hasOpenFailed] = [undefined, false];
  chat.turnList.inert = true; // Its cards belong to the previous conversation.
  try {
    const flowNames = await api.fetchFlowNames();
    if (!flowNames.length)
      throw new api.UserError("No flow is being served to you. Put an export in the served directory.");
    const name = hashParams.get("flow") ?? flowNames[0];
    if (isLatest()) showFlowNames(flowNames, name);
    const nextConversation = new Conversation(await loadFlow(name), hashParams.get("session"));
    await nextConversation.synchronize();
    if (!isLatest()) return;

    [conversation, inspection, selectedTurn] = [nextConversation, {}, undefined];
    chat.turnList.inert = false;
    setAlert("error", "");
    setAlert("availability", "");
    composer.reset();
    chat.reset(conversation.flow);
    showFlow(conversation.flow);
    conversation.subscribe(conversationListener);
  } catch (error) {
    if (!isLatest()) return;
    [$("main").hidden, hasOpenFailed] = [true, true];
    showAvailabilityError(error);
  }
}

function showAvailabilityError(error) {
  if (!(error instanceof api.UserError)) throw error;
  setAlert("availability", error.status || !(error instanceof api.ConnectionError) ? error.message : "");
}

/** Follow edits of the flow and turns from other clients, and recover when the server or the flow is back. */
async function pollServer() {
  const polledConversation = conversation;
  if (!polledConversation) return hasOpenFailed && openConversation();
  try {
    const { flow, session } = polledConversation;
    const revisions = await api.fetchRevisions(flow.name, session);
    const editedFlow = revisions.flow !== flow.revision && (await loadFlow(flow.name));
    if (polledConversation !== conversation) return;
    setAlert("availability", "");
    showFlowNames(revisions.flow_names, flow.name);
    if (editedFlow) showFlow(editedFlow);
    await conversation.checkRevision(revisions.conversation);
  } catch (error) {
    if (polledConversation === conversation) showAvailabilityError(error);
  }
}

function schedulePoll() {
  setTimeout(() => Promise.resolve(document.hidden || pollServer()).finally(schedulePoll), POLL_INTERVAL_MS);
}

function updateDurations() {
  if (!conversation?.isBusy) return;
  conversation.lastTurn.updateDurations();
  if (getShownTurn() === conversation.lastTurn) timeline.render(conversation.lastTurn.trace, inspection.step);
}

$("#flows").onchange = ({ target }) => navigateTo(target.value, sessionsByFlow.get(target.value));
$("#new-chat").onclick = () => navigateTo($("#flows").value).then(() => composer.textarea.focus());
$("#open-history").onclick = () => {
  const flow = $("#flows").value;
  showHistoryDialog($("#history"), conversation?.session, {
    fetchSessions: (cursor) => api.fetchSessions(flow, cursor),
    openSession: (session) => navigateTo(flow, session).then(focusInput),
    async deleteSession(session) {
      await api.deleteSession(flow, session);
      if (session === conversation?.session) await navigateTo(flow);
    },
  });
};
$("#theme").onclick = toggleTheme;
$("#focus-canvas").onclick = () => $("#canvas .node[tabindex='0']")?.focus();
addEventListener("keydown", (event) => {
  if ($("dialog[open]")) return;
  if (event.key === "Escape" && inspection.node) inspectNode(null);
  if (event.key === "/" && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    composer.textarea.focus();
  }
});
addEventListener("popstate", openConversation);
addEventListener("unhandledrejection", (event) => {
  if (!(event.reason instanceof api.ConnectionError) || event.reason.status) setAlert("error", event.reason.message);
  if (event.reason instanceof api.UserError) event.preventDefault();
});

for (const button of document.querySelectorAll("[data-icon]")) button.prepend(createIcon(button.dataset.icon));
restoreTheme();
setInterval(updateDurations, 100);
schedulePoll();
openConversation().then(focusInput);
