// The banner shows at most one message per topic, so that each message can be cleared when its cause ends.

import { $ } from "./dom.js";

const messagesByTopic = new Map();

/** Show `message` for `topic`, or clear the topic if `message` is empty. */
export function setAlert(topic, message) {
  messagesByTopic.set(topic, message);
  const text = [...new Set(messagesByTopic.values())].filter(Boolean).join("\n");
  if (text !== $("#alert").textContent) Object.assign($("#alert"), { textContent: text, hidden: !text });
}
