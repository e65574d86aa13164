// A step view shows one step in the chat: its agent, reasoning, tool calls, messages and route.

import { setChildren, createElement } from "./dom.js";
import { formatDuration } from "./format.js";
import { createNodeIcon } from "./icons.js";
import { MarkdownView } from "./markdown-view.js";
import { createToolCallView } from "./value-views.js";

/** Return `next` with the titles of its nodes. A supervisor lists its workers in lower case with underscores. */
function formatRoute(next, flow) {
  const findWorker = (name) =>
    flow.nodes.values().find(({ title }) => title.trim().toLowerCase().replace(/\s/g, "_") === name);
  const getTitle = (name) => findWorker(name)?.title ?? (name === "FINISH" ? "Finish" : name);
  return next.split(", ").map(getTitle).join(", ");
}

export class StepView {
  markdown = new MarkdownView();
  #metadata = createElement("span.step-metadata");
  #thoughts = createElement("p");
  #thoughtDetails = createElement(
    "details.collapsible",
    { hidden: true },
    createElement("summary", {}, "Thinking"),
    this.#thoughts,
  );
  #tools = createElement("div.tools");
  #instructions = createElement("p.instructions");
  #renderKey;

  constructor(step, flow, onclick) {
    Object.assign(this, { step, flow });
    const header = createElement(
      "button.agent",
      { onclick },
      createNodeIcon(flow.nodes.get(step.node)),
      createElement("strong", {}, step.agent),
      this.#metadata,
    );
    this.element = createElement(
      "li",
      {},
      header,
      this.#thoughtDetails,
      this.#tools,
      this.markdown.element,
      this.#instructions,
    );
  }

  appendThought(text) {
    this.#thoughtDetails.hidden = false;
    this.#thoughts.append(text);
  }

  /** Render the step. If `isAnswer` is true, its text is omitted, because the turn shows it as the answer. */
  render(isAnswer) {
    const { status, next, seconds, tools, html, messages, instructions } = this.step;
    const renderKey = [
      status,
      next,
      isAnswer,
      tools.length,
      tools.filter((toolCall) => "output" in toolCall).length,
    ].join();
    if (renderKey === this.#renderKey) return;
    this.#renderKey = renderKey;
    this.element.dataset.state = status;
    setChildren(
      this.#metadata,
      next && createElement("span.next", { title: next }, `→ ${formatRoute(next, this.flow)}`),
      status !== "running" && createElement("span.time", {}, formatDuration(seconds)),
    );
    setChildren(this.#tools, tools.map(createToolCallView));
    this.#instructions.textContent = instructions ?? "";
    // A condition's messages only repeat the titles of the next nodes, so they are omitted.
    const isNodeTitle = (text) => this.flow.nodes.values().some((node) => node.title === text);
    if (html !== undefined) this.markdown.setHtml(isAnswer || (next && messages.every(isNodeTitle)) ? "" : html);
  }
}
