// The chat lists the turns. It scrolls to new text automatically until the user scrolls up.

import { ignoreRepeatedActivation } from "./activation-guard.js";
import { $ } from "./dom.js";
import { createPauseCard } from "./pause.js";
import { TurnView } from "./turn-view.js";
import { createWelcome } from "./welcome.js";

export class Chat {
  #views = new Map();
  #pauseCards = new Map();
  #lastTurn;
  #welcome;
  #welcomeKey;
  #isAutoScrolling = true;

  constructor(root, actions) {
    this.actions = actions;
    this.turnList = $(".turns", root);
    ignoreRepeatedActivation(root);
    this.turnList.onclick = ({ target }) => {
      if (target.matches(".quick-question")) actions.askQuestion(target.textContent);
    };
    const scrollContainer = $(".scroll-container", root);
    let previousScrollTop = 0;
    scrollContainer.onscroll = () => {
      const isAtBottom = scrollContainer.scrollTop + scrollContainer.clientHeight >= scrollContainer.scrollHeight - 24;
      this.#isAutoScrolling = isAtBottom || (this.#isAutoScrolling && scrollContainer.scrollTop >= previousScrollTop);
      previousScrollTop = scrollContainer.scrollTop;
    };
    const resizeObserver = new ResizeObserver(
      () => this.#isAutoScrolling && scrollContainer.scrollTo(0, scrollContainer.scrollHeight),
    );
    resizeObserver.observe(this.turnList);
    resizeObserver.observe(scrollContainer);
  }

  /** Show a conversation with `flow`, which has no turns until `render`. */
  reset(flow) {
    this.#views.clear();
    this.#pauseCards.clear();
    this.#isAutoScrolling = true;
    this.turnList.replaceChildren();
    this.#welcomeKey = undefined;
    this.setFlow(flow);
  }

  /** Use a new version of the flow. The start form keeps its entries unless the edit has changed it. */
  setFlow(flow) {
    this.flow = flow;
    const welcomeKey = JSON.stringify([flow.title, flow.welcome, flow.form, flow.quick_questions]);
    if (welcomeKey !== this.#welcomeKey) {
      this.#welcome?.remove();
      this.#welcome = createWelcome(flow, this.actions.submitForm);
    }
    this.#welcomeKey = welcomeKey;
    for (const view of this.#views.values()) {
      view.flow = flow;
      view.render(view.turn === this.#lastTurn);
    }
  }

  /** Return the card for `pause`. It is created once, so that it keeps its entries if the server refuses them. */
  #getPauseCard(pause, state) {
    const sendReply = (...answer) => this.actions.answerPause(pause, ...answer);
    if (!this.#pauseCards.has(pause.id)) this.#pauseCards.set(pause.id, createPauseCard(pause, sendReply, state));
    return this.#pauseCards.get(pause.id);
  }

  /** Append a view of `turn`, and collapse the steps of the previous turn. */
  #addTurn(turn) {
    const previousView = this.#views.get(this.#lastTurn);
    previousView?.render(false);
    if (previousView) previousView.stepDetails.open = false;
    const view = new TurnView(turn, this.flow, { ...this.actions, getPauseCard: this.#getPauseCard.bind(this) });
    this.#views.set(turn, view);
    this.#lastTurn = turn;
    this.turnList.append(view.element);
  }

  scrollToEnd() {
    this.#isAutoScrolling = true;
  }

  appendStreamEvent(turn, event) {
    this.#views.get(turn)?.appendStreamEvent(event);
  }

  render(turns, selectedTurn) {
    const currentTurns = new Set(turns);
    for (const [turn, view] of this.#views) {
      if (currentTurns.has(turn)) continue;
      view.element.remove();
      this.#views.delete(turn);
    }
    for (const turn of turns) if (!this.#views.has(turn)) this.#addTurn(turn);
    if (turns.length) this.#welcome.remove();
    else if (!this.#welcome.isConnected) this.turnList.append(this.#welcome);

    const views = [...this.#views.values()];
    views.at(-1)?.render(true);
    for (const view of views) view.element.classList.toggle("selected", view.turn === selectedTurn && views.length > 1);
  }

  /**
   * Focus the pause card and return whether there is one. An approval or a choice receives focus as a group, so that an
   * accidental key press cannot answer it.
   */
  focusPause() {
    const card = $(".pause", this.turnList);
    (card?.matches(".approval, .choice") ? card : card && $("input, select, textarea, button", card))?.focus();
    return Boolean(card);
  }
}
