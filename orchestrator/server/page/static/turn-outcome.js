// These functions compare a provisional turn, called an attempt, with the server's snapshot of the session.

const CONFLICT_MESSAGE = "The conversation changed in another tab or through the API, so the message was not sent.";

/** Return whether `records` is exactly the stored turn that the stream of `attempt` ended with. */
export function isRecordOfAttempt(records, { finalEvent }) {
  if (records.length !== 1 || !finalEvent) return false;
  const [{ result, error, is_stopped: isStopped }] = records;
  return finalEvent.type === "done" ? finalEvent.result.id === result.id : isStopped || finalEvent.message === error;
}

export function hasConversationChanged(previous, next) {
  const getKey = ({ turn_count: turnCount, is_paused: isPaused, active_turn: activeTurn }) =>
    [turnCount, isPaused, activeTurn?.run, activeTurn?.status].join();
  return getKey(previous) !== getKey(next);
}

/** Return the reason why the request of `attempt` did not become a turn, or undefined if it did. */
export function getRefusalMessage({ request, finalEvent }, { turns, active_turn: activeTurn }) {
  if (!request) return;
  if (finalEvent) return turns.length ? undefined : finalEvent.message;
  const wasReceived = [...turns, activeTurn].some((turn) => turn?.question === request.question);
  return wasReceived || request.reply ? undefined : CONFLICT_MESSAGE;
}
