// This dialog lists the flow's past conversations.

import { $, setChildren, createElement } from "./dom.js";
import { formatCount, joinWithDots, formatTimestamp } from "./format.js";
import { createIcon } from "./icons.js";

const STATUS_LABELS = { paused: "waiting for an answer", running: "running", unfinished: "unfinished" };

/** Return the cursor for the page after `sessions`. Unlike an offset, it is not shifted by newer conversations. */
function getNextCursor(sessions) {
  const until = sessions.at(-1)?.updated;
  return until ? { until, skip: sessions.filter(({ updated }) => updated === until).length } : {};
}

/** Open `dialog`. `actions` provides `fetchSessions(cursor)`, `openSession(session)` and `deleteSession(session)`. */
export async function showHistoryDialog(dialog, currentSession, actions) {
  const [list, loadMoreButton] = [setChildren($("ul", dialog)), $(".load-more", dialog)];
  let listedSessions = [];
  const createRow = ({ session, question, turns, updated, status }) => {
    const title = question || "Conversation without a question";
    const subtitle = createElement(
      "small",
      {},
      joinWithDots(formatTimestamp(updated), turns && formatCount(turns, "turn"), STATUS_LABELS[status]),
    );
    const openButton = createElement(
      "button.open",
      { ariaCurrent: session === currentSession },
      createElement("strong", {}, title),
      subtitle,
    );
    const deleteButton = createElement("button.borderless", { ariaLabel: `Delete "${title}"` }, createIcon("trash"));
    const row = createElement("li", {}, openButton, deleteButton);
    openButton.onclick = () => {
      dialog.close();
      actions.openSession(session);
    };
    deleteButton.onclick = async () => {
      if (!confirm(`Delete "${title}" and its traces?`)) return;
      await actions.deleteSession(session);
      row.remove();
      listedSessions = listedSessions.filter((listed) => listed.session !== session);
      $("button", dialog).focus();
    };
    return row;
  };
  const loadNextPage = async () => {
    const { sessions, more: hasMore } = await actions.fetchSessions(getNextCursor(listedSessions));
    if (loadMoreButton.onclick !== loadNextPage) return; // The dialog was opened again in the meantime.
    const listedNames = new Set(listedSessions.map(({ session }) => session));
    const newSessions = sessions.filter(({ session }) => !listedNames.has(session));
    const rows = newSessions.map(createRow);
    listedSessions.push(...newSessions);
    list.append(...rows);
    loadMoreButton.hidden = !hasMore;
    dialog.showModal();
    rows[0]?.firstChild.focus();
  };
  loadMoreButton.onclick = loadNextPage;
  await loadNextPage();
}
