// A turn holds one question and its outcome. It is built from live events or from a stored result.

const hasCalledModel = (step) => Boolean(step.usage?.calls || step.model_calls?.length);

export class Turn {
  steps = [];
  edges = [];
  pauses = [];
  notices = [];
  status = "running";
  html = "";
  error = "";
  canRetry = false;
  /** Whether an API client or another server runs the turn, so that the page receives none of its events. */
  isExternal = false;
  /** Whether the turn's run paused and can no longer continue. */
  isAbandoned = false;
  /** The versions of the flow on which the turn ran. */
  flowVersions = new Set();
  #hasStoredInputs = false;
  #completed = { steps: [], edges: [], html: "" };
  #retriedSteps = [];

  /** `previous` is the paused turn that this one answers. */
  constructor(question, previous, { run = "", uploads = [], feedback = "" } = {}) {
    Object.assign(this, { question, previous, run, uploads, feedback });
  }

  get openPauses() {
    return this.pauses.filter((pause) => !pause.isClosed);
  }

  get isInterrupted() {
    return this.status === "failed" || this.status === "stopped";
  }

  get isStepping() {
    return this.pauses.length > 0 && this.pauses.every((pause) => pause.kind === "step");
  }

  /**
   * The trace of the whole run, across its pauses and retries. A step that paused, failed or was stopped runs again
   * when the run resumes. It then moves from `steps` to `supersededSteps`, if it has called a model.
   */
  get trace() {
    const emptyTrace = { steps: [], supersededSteps: [], edges: [], question: this.question };
    const previousTrace = this.previous?.trace ?? emptyTrace;
    const pausedSteps = previousTrace.steps.filter((step) => step.status === "paused" && hasCalledModel(step));
    return {
      question: previousTrace.question,
      steps: [...previousTrace.steps.filter((step) => step.status !== "paused"), ...this.steps],
      supersededSteps: [...previousTrace.supersededSteps, ...pausedSteps, ...this.#retriedSteps],
      edges: [...previousTrace.edges, ...this.edges],
      // While stepping, one pause names all nodes that are next.
      pauses: this.openPauses.flatMap((pause) => pause.nodes.map((node) => ({ ...pause, node }))),
      finished: this.status === "finished",
    };
  }

  /** The steps of this turn whose tokens count, including those that a retry has superseded. */
  get attemptedSteps() {
    return [...this.#retriedSteps, ...this.steps];
  }

  /** Reopen the turn for the next single step, which is added to the same turn. */
  continueStepping() {
    this.#completed = { steps: [...this.steps], html: this.html };
    return this.reopen();
  }

  /** Reopen the turn for a run that resumes. Its result will omit the edges that are resolved so far. */
  reopen() {
    const completedSteps = new Set(this.#completed.steps);
    const isKept = (step) => step.status === "finished" || completedSteps.has(step);
    const steps = this.steps.filter(isKept);
    this.#retriedSteps.push(...this.steps.filter((step) => !isKept(step) && hasCalledModel(step)));
    this.#completed.edges = [...this.edges];
    return Object.assign(this, { steps, status: "running", pauses: [], error: "", canRetry: false });
  }

  findRunningStep(node) {
    return this.steps.find((step) => step.node === node && step.status === "running");
  }

  applyEvent(event) {
    const { node, agent } = event;
    const step = this.findRunningStep(node);
    switch (event.type) {
      case "step_started":
        return this.steps.push({
          node,
          agent,
          status: "running",
          started: event.at,
          seconds: 0,
          tools: [],
          clientStartTime: performance.now(),
        });
      case "step_ended":
        return step ? Object.assign(step, event.step) : this.steps.push(event.step);
      case "route":
        return step && Object.assign(step, { next: event.next, instructions: event.instructions });
      case "tool_call":
        return step?.tools.push({ id: event.id, tool: event.tool, input: event.input });
      case "tool_result":
        return Object.assign(step?.tools.find((toolCall) => toolCall.id === event.id) ?? {}, event.use);
      case "edge":
        return this.edges.push({ source: node, target: event.target, active: event.active });
    }
  }

  /** Apply one stored turn. Single steps and retries add further records, which keep the inputs of the first. */
  applyRecord({ run, uploads, result, error, is_stopped: isStopped, flow_version: flowVersion }) {
    if (!this.#hasStoredInputs) this.uploads = uploads;
    this.#hasStoredInputs = true;
    this.run = run;
    if (flowVersion) this.flowVersions.add(flowVersion);
    this.applyResult(result);
    if (error) Object.assign(this, isStopped ? { status: "stopped" } : { status: "failed", error });
  }

  addNotices(notices) {
    this.notices = [...new Set([...this.notices, ...notices])];
  }

  closePauses() {
    this.pauses = this.pauses.map((pause) => ({ ...pause, isClosed: true }));
  }

  abandonPauses() {
    this.closePauses();
    this.isAbandoned = this.status === "paused";
  }

  /** Replace the live state with the result. The result omits steps that were only replayed after a pause. */
  applyResult({ steps, edges, pauses: openPauses, closed_pauses: closedPauses = [], notices, html }) {
    const pauses = [...openPauses, ...closedPauses.map((pause) => ({ ...pause, isClosed: true }))];
    const getStepKey = (step) => `${step.node} ${step.started} ${step.seconds}`;
    const liveSteps = new Map(this.steps.map((step) => [getStepKey(step), step]));
    const resultSteps = steps
      .map((step) => liveSteps.get(getStepKey(step)) ?? step)
      .sort((a, b) => a.started - b.started);
    this.steps = [...this.#completed.steps, ...resultSteps];
    const toEdgeEvents = ([source, targets]) =>
      Object.entries(targets).map(([target, active]) => ({ source, target, active }));
    this.edges = [...this.#completed.edges, ...Object.entries(edges).flatMap(toEdgeEvents)];
    Object.assign(this, { pauses, status: pauses.length ? "paused" : "finished" });
    this.addNotices(notices);
    // A paused turn with no other output returns the pause's question as its text, which must not appear twice.
    this.html = this.#completed.html + (pauses.some((pause) => pause.html === html) ? "" : html);
  }

  endWithStatus(status, error = "") {
    if (this.status !== "running") return;
    this.updateDurations();
    for (const step of this.steps) if (step.status === "running") step.status = "stopped";
    Object.assign(this, { status, error });
  }

  /** Update the durations of running steps from the browser's clock, which may differ from the server's. */
  updateDurations() {
    for (const step of this.steps)
      if (step.status === "running") step.seconds = (performance.now() - step.clientStartTime) / 1000;
  }
}

/** Return the turn that follows `lastTurn`. `description` has its `question`, `run`, `uploads` and `feedback`. */
export function getNextTurn(lastTurn, description) {
  const isSameRun = lastTurn?.run === description.run;
  if (isSameRun && lastTurn.isInterrupted) return lastTurn.reopen();
  if (isSameRun && lastTurn.isStepping) return lastTurn.continueStepping();
  const isAnswer = isSameRun && lastTurn.status === "paused";
  if (isAnswer) lastTurn.closePauses();
  else lastTurn?.abandonPauses();
  return new Turn(description.question, isAnswer ? lastTurn : undefined, description);
}
