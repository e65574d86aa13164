// A turn view shows one turn in the chat: the question, the steps, and the answer or the pending pause.

import { $, setChildren, createElement, enableRovingTabindex } from "./dom.js";
import { formatCount } from "./format.js";
import { MarkdownView } from "./markdown-view.js";
import { convertQuestionLinks } from "./quick-questions.js";
import { StepView } from "./step-view.js";
import { formatTotals } from "./timeline.js";
import { createUploadList } from "./upload-view.js";

const NOT_REMEMBERED_NOTE = "The model will not see this message in later turns.";

/** Return the steps whose text the answer `html` repeats. Each part of the answer counts for only the latest step. */
function findAnswerSteps(steps, html) {
  const answerSteps = new Set();
  for (const step of steps.toReversed()) {
    if (!step.html || !html.includes(step.html)) continue;
    html = html.replace(step.html, "");
    answerSteps.add(step);
  }
  return answerSteps;
}

export class TurnView {
  #stepViews = new Map();
  #stepList = createElement("ol.steps");
  #summary = createElement("summary");
  #answer = new MarkdownView();
  #footer = createElement("div.turn-footer");
  #footerKey;
  #uploads = createElement("div.turn-uploads");
  #renderedUploads;

  /** `actions` has `selectTurn(turn)`, `inspectStep(turn, step)`, `getPauseCard(pause, state)` and `retryTurn()`. */
  constructor(turn, flow, actions) {
    Object.assign(this, { turn, flow, actions });
    this.stepDetails = createElement("details.step-details", { open: true }, this.#summary, this.#stepList);
    this.#summary.onclick = () => actions.selectTurn(turn);
    this.#answer.element.classList.add("answer");
    const question = turn.question && createElement("p.question", {}, turn.question);
    const feedback = turn.feedback && createElement("p.feedback", {}, `Note: ${turn.feedback}`);
    const parts = [this.#uploads, question, feedback, this.stepDetails, this.#answer.element, this.#footer];
    this.element = createElement("article.turn", {}, parts);
    const listButtons = () => [...this.#stepList.querySelectorAll(".agent")];
    const getNeighbour = (button, key) =>
      listButtons()[listButtons().indexOf(button) + { ArrowUp: -1, ArrowDown: 1 }[key]];
    enableRovingTabindex(this.#stepList, getNeighbour, listButtons);
  }

  /** Append the text of `event` directly to the DOM, so that the cost does not grow with the length of the turn. */
  appendStreamEvent(event) {
    const step = this.turn.findRunningStep(event.node);
    if (event.part === "answer") {
      this.#answer.appendChunk(event);
      if (step) step.isAnswering = true;
    } else if (step && event.type === "thought") this.#getStepView(step).appendThought(event.text);
    else if (step) this.#getStepView(step).markdown.appendChunk(event);
  }

  render(isLast) {
    const { turn } = this;
    const hasEnded = turn.status !== "running";
    const listedSteps = turn.steps.filter((step) => step.listed !== false);
    const answerSteps = findAnswerSteps(listedSteps, turn.html);
    listedSteps
      .map((step) => this.#getStepView(step))
      .forEach((view, index) => {
        view.render(view.step.isAnswering || answerSteps.has(view.step));
        if (this.#stepList.children[index] !== view.element)
          this.#stepList.insertBefore(view.element, this.#stepList.children[index] ?? null);
      });
    while (this.#stepList.children.length > listedSteps.length) this.#stepList.lastChild.remove();
    if (!$(".agent[tabindex='0']", this.#stepList)) $(".agent", this.#stepList)?.setAttribute("tabindex", 0);
    if (turn.uploads !== this.#renderedUploads) setChildren(this.#uploads, createUploadList(turn.uploads));
    this.#renderedUploads = turn.uploads;
    this.element.dataset.state = turn.status;
    this.element.classList.toggle("forgotten", turn.isInterrupted || turn.isAbandoned);
    const activity = turn.isExternal ? "Working for another client" : "Working";
    this.#summary.textContent = hasEnded ? formatTotals(turn.steps, turn.attemptedSteps) : activity;
    this.stepDetails.hidden = hasEnded && !turn.steps.length;

    const footerKey = [turn.status, isLast, turn.canRetry, turn.isAbandoned, this.#isOutdated]
      .concat(turn.pauses.map((pause) => `${pause.id} ${pause.isClosed}`))
      .join();
    if (footerKey === this.#footerKey) return;
    this.#footerKey = footerKey;
    // The streamed part of an answer that was cut off is not stored, and stays until the turn runs again.
    if (turn.html || ["running", "paused", "finished"].includes(turn.status)) this.#answer.setHtml(turn.html);
    convertQuestionLinks(this.#answer.element);
    setChildren(this.#footer, this.#createFooterContent(isLast));
  }

  get #isOutdated() {
    return [...this.turn.flowVersions].some((version) => version !== this.flow.version);
  }

  #createFooterContent(isLast) {
    const { turn, actions } = this;
    const noticeItems = turn.notices.map((notice) => createElement("li", {}, notice));
    const canRetry = isLast && turn.canRetry;
    const outcome = turn.isAbandoned ? "Abandoned. " : turn.status === "stopped" ? "Stopped. " : "";
    return [
      turn.pauses.map((pause) =>
        pause.isClosed ? new MarkdownView(pause.html).element : actions.getPauseCard(pause, turn.state),
      ),
      turn.error && createElement("p.error", { role: "alert" }, turn.error),
      (turn.isInterrupted || turn.isAbandoned) && createElement("small", {}, outcome, NOT_REMEMBERED_NOTE),
      this.#isOutdated && createElement("small.outdated", {}, "This turn ran on another version of the flow."),
      canRetry &&
        createElement("div.actions", {}, createElement("button", { onclick: actions.retryTurn }, "Try again")),
      noticeItems.length > 0 &&
        createElement(
          "details.notices",
          {},
          createElement("summary", {}, formatCount(noticeItems.length, "notice")),
          createElement("ul", {}, noticeItems),
        ),
    ];
  }

  #getStepView(step) {
    if (!this.#stepViews.has(step)) {
      const view = new StepView(step, this.flow, () => this.actions.inspectStep(this.turn, step));
      $(".agent", view.element).tabIndex = -1;
      this.#stepViews.set(step, view);
    }
    return this.#stepViews.get(step);
  }
}
