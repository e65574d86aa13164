// The rerun dialog edits a step's inputs, repeats the turn from that step in a fork, and saves the edit.

import { createComparisonView } from "./comparison-view.js";
import { fetchInputs, rerunStep, saveInputs } from "./debugging-api.js";
import { createElement, setChildren } from "./dom.js";
import { createIcon } from "./icons.js";
import { InputEditor } from "./input-editor.js";
import { buildUrlHash } from "./url-hash.js";

export async function showRerunDialog(conversation, turn, step) {
  const { flow } = conversation;
  const calledIds = step.called_nodes.filter((id) => flow.nodes.has(id));
  const inputs = await fetchInputs(flow.name, [step.node, ...calledIds]);
  if (document.querySelector("#rerun")) return; // A double click requests the dialog twice.
  const { element } = new RerunDialog(conversation, turn, step, inputs);
  document.body.append(element);
  element.showModal();
}

class RerunDialog {
  #abortController = new AbortController();
  #status = createElement("p.muted", { role: "status" }, "This step and later ones run again, with their tools.");
  #error = createElement("p.error", { role: "alert", hidden: true });
  #question = createElement("textarea", { rows: 1, ariaLabel: "Question" });
  #originalQuestion;
  #comparison = createElement("div");
  #forkLink = createElement("a", { hidden: true, onclick: () => this.element.close() }, "Open the fork");
  #isBusy = false;

  constructor({ flow, session }, turn, step, { revision, groups, can_save: canSave }) {
    Object.assign(this, { flow, session, turn, step, revision, editor: new InputEditor(groups) });
    const createActionButton = (selector, label, action) =>
      createElement(selector, { type: "button", onclick: () => this.#runAction(action) }, label);
    this.#question.value = turn.trace.question;
    this.#originalQuestion = this.#question.value; // A text area normalizes line endings.
    // A start form's entries are the input of the run, and its question only displays them.
    const questionField =
      !flow.form &&
      createElement(
        "fieldset.fields",
        {},
        createElement("legend", {}, "Question"),
        createElement("label", {}, "If you change it, the turn runs again from its first step.", this.#question),
      );
    const editor = createElement("div.input-editor", {}, questionField, this.editor.elements);
    this.form = createElement("form.body", {}, editor, this.#comparison);
    this.element = createElement(
      "dialog",
      { id: "rerun", ariaLabel: `Edit and rerun ${step.agent}` },
      createElement(
        "div.heading",
        {},
        createElement("h2", {}, `Edit and rerun ${step.agent}`),
        createElement(
          "button.borderless",
          { ariaLabel: "Close", onclick: () => this.element.close() },
          createIcon("close"),
        ),
      ),
      this.form,
      createElement(
        "footer",
        {},
        this.#error,
        this.#status,
        this.#forkLink,
        canSave && createActionButton("button", "Save to the file", () => this.#saveChanges()),
        createActionButton("button.primary", "Rerun in a fork", () => this.#rerunStep()),
      ),
    );
    this.form.onsubmit = (event) => event.preventDefault();
    const prompts = [...this.form.querySelectorAll("textarea.prompt")];
    (prompts.find((prompt) => prompt.value) ?? prompts[0])?.setAttribute("autofocus", "");
    this.element.onclose = () => {
      this.#abortController.abort(); // The server stops a rerun when its connection closes.
      this.element.remove();
    };
  }

  async #runAction(action) {
    if (this.#isBusy || !this.form.reportValidity()) return;
    this.element.ariaBusy = this.#isBusy = this.#error.hidden = true;
    try {
      this.#status.textContent = await action();
    } catch (error) {
      this.#status.textContent = "";
      Object.assign(this.#error, { textContent: error.message, hidden: false });
    }
    this.element.ariaBusy = this.#isBusy = false;
  }

  async #rerunStep() {
    const { flow, session, turn, step, revision } = this;
    this.#status.textContent = "Running…";
    const question = this.#question.value === this.#originalQuestion ? null : this.#question.value;
    const request = { session, step: step.id, revision, question, changes: this.editor.listChanges() };
    const rerun = await rerunStep(flow.name, request, this.#abortController.signal);
    setChildren(this.#comparison, createComparisonView(turn, step, rerun)).scrollIntoView({ block: "nearest" });
    Object.assign(this.#forkLink, { href: buildUrlHash(flow.name, rerun.session), hidden: false });
    return rerun.error ? "The rerun failed." : "The rerun has ended.";
  }

  async #saveChanges() {
    const changes = this.editor.listChanges();
    if (!changes.length) return "No input has changed.";
    this.revision = (await saveInputs(this.flow.name, { revision: this.revision, changes })).revision;
    this.editor.acceptChanges();
    return "Saved to the flow's file.";
  }
}
