// The composer holds the message input, its attachments, the flow's variables and the single-step checkbox. A message
// that cannot be sent stays in it, or returns to it.

import { $ } from "./dom.js";
import { FilePicker } from "./file-picker.js";
import { VariablesPanel } from "./variables-panel.js";

const DRAFT_STORAGE_KEY = "orchestrator.draft";

export class Composer {
  #isBusy = false;
  #openPauses = [];

  /**
   * Files can be dropped on `dropTarget`. `actions` provides `sendRequest(request)`, `stopTurn()`, `abandonRun()` and
   * `waitForConversation()`, which resolves to the open conversation, if there is one.
   */
  constructor(form, dropTarget, actions) {
    this.actions = actions;
    this.textarea = $("#question", form);
    this.singleStepCheckbox = $("#stepping input", form);
    this.variables = new VariablesPanel($("#variables", form));
    this.attachments = new FilePicker(() => this.textarea);
    this.attachments.input.hidden = true;
    this.attachments.listenForFiles(dropTarget);
    $("#attachments").append(this.attachments.input, this.attachments.element);
    $("#attach").onclick = () => this.attachments.input.click();
    $("#stop").onclick = actions.stopTurn;
    $("#refusal button").onclick = async () => {
      await actions.abandonRun();
      form.requestSubmit();
    };
    this.textarea.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      form.requestSubmit();
    };
    form.onsubmit = async (event) => {
      event.preventDefault();
      await this.attachments.pendingRead;
      if (await actions.waitForConversation()) this.#submitMessage();
    };
    this.textarea.value = sessionStorage.getItem(DRAFT_STORAGE_KEY) ?? "";
    addEventListener("pagehide", () => sessionStorage.setItem(DRAFT_STORAGE_KEY, this.textarea.value));
  }

  /** Prepare for another conversation. */
  reset() {
    this.variables.reset();
    this.showRefusal("");
  }

  setFlow(flow) {
    const isDisabled = !flow.attachments.file_types.length;
    this.attachments.setLimits({ ...flow.attachments, isDisabled });
    this.variables.setFields(flow.variables);
    $("#attach").hidden = isDisabled;
    $("#stepping").hidden = !flow.scheduled;
    this.singleStepCheckbox.checked &&= flow.scheduled;
  }

  get options() {
    return { vars: this.variables.readEdits(), single_step: this.singleStepCheckbox.checked };
  }

  /** Send `question` without changing the message that is being typed. */
  askQuestion(question) {
    if (!this.#sendMessage(question, [])) this.textarea.value ||= question;
  }

  #submitMessage() {
    const [question, uploads] = [this.textarea.value, this.attachments.files];
    if (!(question.trim() || uploads.length) || !this.#sendMessage(question, uploads)) return;
    this.textarea.value = "";
    this.attachments.setFiles([]);
  }

  /** Send a message, and return whether that was possible. */
  #sendMessage(question, uploads) {
    if (this.#isBusy) return false;
    // The run would take the message as an answer, which has no files and cannot fill a form or advance a step.
    const acceptsText = this.#openPauses.every(({ kind }) => kind !== "form" && kind !== "step");
    if (this.#openPauses.length && (uploads.length || !acceptsText)) {
      this.showRefusal("The message was not sent, because the run waits for you in the card above.", true);
      return false;
    }
    if (!this.variables.reportValidity()) return false;
    this.actions.sendRequest({ question, uploads });
    return true;
  }

  /** Show why the server refused `request`. A message, which unlike an answer has `uploads`, is put back. */
  restoreRequest({ question, uploads }, message) {
    if (uploads) {
      this.textarea.value = [question, this.textarea.value].filter(Boolean).join("\n");
      this.attachments.setFiles([...uploads, ...this.attachments.files]);
    }
    this.showRefusal(message, Boolean(uploads) && this.#openPauses.length > 0);
  }

  showRefusal(message, canAbandonRun = false) {
    $("#refusal").hidden = !message;
    $("#refusal p").textContent = message;
    $("#refusal button").hidden = !canAbandonRun;
  }

  render(isBusy, openPauses) {
    [this.#isBusy, this.#openPauses] = [isBusy, openPauses];
    $("#send").hidden = isBusy;
    $("#stop").hidden = !isBusy;
  }
}
