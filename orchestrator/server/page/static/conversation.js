// A conversation mirrors one session on the server. Its turns are built from the stored records, and only the last turn
// can be provisional: it shows the events of a run until the server has stored the turn.

import * as api from "./api.js";
import { getRefusalMessage, hasConversationChanged, isRecordOfAttempt } from "./turn-outcome.js";
import { getNextTurn } from "./turn.js";

const CONNECTION_LOST_MESSAGE = "The connection was lost. If the run has started, it continues on the server.";
const INTERRUPTED_MESSAGE = "The run was interrupted before its turn was stored.";

// `crypto.randomUUID` is missing on pages that are not served over HTTPS or from loopback.
const generateSessionId = () =>
  [...crypto.getRandomValues(new Uint32Array(4))].map((part) => part.toString(16).padStart(8, "0")).join("");

export class Conversation {
  turns = [];
  /** The server's latest description of the session. */
  snapshot = { turn_count: 0, state: {}, stored_passwords: [] };
  #records = [];
  #listener = {};
  #abortController = new AbortController();
  #generation = 0;
  #isStreaming = false;
  #pendingResponse;
  /** The provisional turn, its request if this tab sent it, and the final event of its stream once that arrives. */
  #attempt;

  constructor(flow, session) {
    this.flow = flow;
    this.session = session || generateSessionId();
  }

  get lastTurn() {
    return this.turns.at(-1);
  }

  get isBusy() {
    return this.lastTurn?.status === "running";
  }

  get openPauses() {
    return this.lastTurn?.openPauses ?? [];
  }

  /**
   * Report changes to `listener` until `close`. It provides `handleChange()`,
   * `handleEvent(turn, event)`, `handleTurnEnd(request)` and `handleRefusal(request, message)`.
   */
  subscribe(listener) {
    this.#listener = listener;
    this.#followActiveTurn();
  }

  /** Stop following the session. A run continues on the server. */
  close() {
    this.#abortController.abort();
    this.#listener = {};
  }

  /** Synchronize if the session's `revision` on the server is not the one that is shown. */
  async checkRevision(revision) {
    if (!this.#isStreaming && revision !== this.snapshot.revision) await this.synchronize();
  }

  async sendRequest(request) {
    if (this.#attempt && !this.isBusy) this.#rebuildTurns();
    if (this.isBusy)
      return this.#listener.handleRefusal?.(request, "A run is in progress, so the message was not sent.");
    const { question, uploads = [], reply } = request;
    const turn = this.#beginTurn({
      question,
      run: reply || this.openPauses.length ? this.lastTurn?.run : "",
      feedback: reply?.feedback,
      uploads: uploads.map(({ name, mime, data }) => ({ name, is_image: mime.startsWith("image/"), url: data })),
    });
    const body = { ...request, session: this.session };
    const response = api.startTurn(this.flow.name, body, this.snapshot.turn_count, this.#abortController.signal);
    await this.#streamTurn({ turn, request }, response);
  }

  /** Send again a request whose outcome is unknown, or else resume the failed run from its last finished step. */
  retryTurn(options) {
    return this.sendRequest(this.#attempt?.request ?? { ...options, question: this.lastTurn.question, reply: {} });
  }

  async stopTurn() {
    await Promise.allSettled([this.#pendingResponse]); // The server cannot stop a turn that it has not received.
    await api.stopTurn(this.flow.name, this.session);
    await this.checkRevision(null);
  }

  async abandonRun() {
    await api.abandonRun(this.flow.name, this.session);
    await this.synchronize();
  }

  async synchronize() {
    const [generation, previous] = [++this.#generation, this.snapshot];
    let snapshot = await api.fetchConversation(this.flow.name, this.session, previous.turn_count);
    const wasDeleted = snapshot.turn_count < previous.turn_count;
    if (wasDeleted) snapshot = await api.fetchConversation(this.flow.name, this.session, 0);
    if (generation !== this.#generation) return;

    const attempt = this.#attempt;
    this.snapshot = snapshot;
    this.#records = [...(wasDeleted ? [] : this.#records), ...snapshot.turns];
    if (attempt && isRecordOfAttempt(snapshot.turns, attempt)) {
      this.#attempt = undefined;
      this.#applyRecord(attempt.turn, snapshot.turns[0]);
      attempt.turn.addNotices(attempt.finalEvent.result?.notices ?? []); // The server's own notices are not stored.
      this.#applySessionStatus();
    } else if (attempt || wasDeleted || hasConversationChanged(previous, snapshot)) this.#rebuildTurns();

    const refusal = attempt && getRefusalMessage(attempt, snapshot);
    this.#listener.handleChange?.();
    if (refusal) this.#listener.handleRefusal?.(attempt.request, refusal);
    if (attempt && !this.isBusy) this.#listener.handleTurnEnd?.(refusal ? undefined : attempt.request);
    if (this.#listener.handleChange) this.#followActiveTurn();
  }

  #followActiveTurn() {
    const { active_turn: activeTurn, turn_count: turnCount } = this.snapshot;
    if (activeTurn?.status !== "streaming") return;
    const response = api.followTurn(this.flow.name, this.session, turnCount, this.#abortController.signal);
    this.#streamTurn({ turn: this.lastTurn }, response);
  }

  async #streamTurn(attempt, pendingResponse) {
    this.#generation++;
    [this.#attempt, this.#pendingResponse, this.#isStreaming] = [attempt, pendingResponse, true];
    this.#listener.handleChange?.();
    try {
      for await (const event of api.readEvents(await pendingResponse)) {
        if (event.type === "done" || event.type === "error") attempt.finalEvent = event;
        else attempt.turn.applyEvent(event);
        this.#listener.handleEvent?.(attempt.turn, event);
      }
    } catch (error) {
      // After a conflict, the snapshot tells whether an earlier copy of this request caused it.
      const isOutcomeUnknown = error instanceof api.ConnectionError || error.status === 409;
      if (!isOutcomeUnknown) attempt.finalEvent = { type: "error", message: error.message };
      attempt.hasConflict = error.status === 409;
    }
    this.#isStreaming = false;
    if (this.#abortController.signal.aborted) return;
    const { revision } = this.snapshot;
    try {
      const isUnchanged = async () =>
        (await api.fetchRevisions(this.flow.name, this.session)).conversation === revision;
      if (attempt.finalEvent || attempt.hasConflict || !(await isUnchanged())) return await this.synchronize();
    } catch (error) {
      if (!(error instanceof api.UserError)) throw error;
    }
    if (attempt !== this.#attempt) return;
    if (!attempt.request || attempt.finalEvent) this.snapshot.revision = null; // The next poll synchronizes.
    attempt.turn.endWithStatus("disconnected", CONNECTION_LOST_MESSAGE);
    attempt.turn.canRetry = Boolean(attempt.request);
    this.#listener.handleChange?.();
  }

  #beginTurn(description) {
    const turn = getNextTurn(this.lastTurn, description);
    if (turn !== this.lastTurn) this.turns.push(turn);
    return turn;
  }

  #applyRecord(turn, record) {
    for (const [index, upload] of record.uploads.entries())
      upload.loadUrl ??= () => api.fetchImageUrl(this.flow.name, this.session, record.number, index);
    turn.applyRecord(record);
  }

  #rebuildTurns() {
    [this.turns, this.#attempt] = [[], undefined];
    for (const record of this.#records) this.#applyRecord(this.#beginTurn(record), record);
    this.#applySessionStatus();
  }

  /** Apply the parts of the snapshot that no stored turn has: the open pauses' state, and the active turn. */
  #applySessionStatus() {
    const { is_paused: isPaused, active_turn: activeTurn, state } = this.snapshot;
    if (this.lastTurn) this.lastTurn.state = state;
    if (isPaused && !activeTurn) return;
    const isStoredFailure = this.lastTurn?.isInterrupted && this.lastTurn.run === activeTurn?.run;
    if (!activeTurn) this.lastTurn?.abandonPauses();
    else if (activeTurn.status !== "interrupted")
      this.#beginTurn(activeTurn).isExternal = activeTurn.status === "running";
    else if (!isStoredFailure) this.#beginTurn(activeTurn).endWithStatus("failed", INTERRUPTED_MESSAGE);
    if (activeTurn?.status === "interrupted") this.lastTurn.canRetry = true;
  }
}
