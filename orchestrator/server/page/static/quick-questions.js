// A quick question is a button that sends its label as a message. FastGPT writes one as `[question]()` in any text, and
// also as `[question]` at the end of a line of the greeting.

import { createElement } from "./dom.js";

const BRACKETED_QUESTION = /\[([^[\]]+)\]\s*$/;

export const createQuickQuestion = (question) => createElement("button.quick-question", { type: "button" }, question);

export function convertQuestionLinks(root) {
  for (const link of root.querySelectorAll("a[href='']")) link.replaceWith(createQuickQuestion(link.textContent));
}

export function convertBracketedQuestions(root) {
  for (const text of [...root.querySelectorAll("p, li")].flatMap((block) => [...block.childNodes])) {
    const endsLine = text instanceof Text && (!text.nextSibling || text.nextSibling.nodeName === "BR");
    const match = endsLine && BRACKETED_QUESTION.exec(text.data);
    if (match) text.replaceWith(text.data.slice(0, match.index), createQuickQuestion(match[1]));
  }
}
