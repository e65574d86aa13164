// The welcome screen opens a conversation with the flow's greeting and quick questions, or with its start form.

import { createElement } from "./dom.js";
import { MarkdownView } from "./markdown-view.js";
import { createPauseCard } from "./pause.js";
import { convertBracketedQuestions, convertQuestionLinks, createQuickQuestion } from "./quick-questions.js";

export function createWelcome(flow, submitForm) {
  const greeting = flow.welcome
    ? new MarkdownView(flow.welcome).element
    : createElement("p.muted", {}, "Send a message, and watch the run on the canvas.");
  convertQuestionLinks(greeting);
  convertBracketedQuestions(greeting);
  return createElement(
    "div.welcome",
    {},
    createElement("h2", {}, flow.title),
    flow.form ? createPauseCard(flow.form, submitForm) : greeting,
    flow.quick_questions.length > 0 && createElement("div.actions", {}, flow.quick_questions.map(createQuickQuestion)),
  );
}
