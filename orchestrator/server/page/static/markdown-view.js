// Only this module inserts markup into the page. The markup is Markdown that the server has rendered and sanitised.

import { createElement } from "./dom.js";

const TEXT_CONTAINER_SELECTOR =
  "p, h1, h2, h3, h4, h5, h6, ul, ol, li, blockquote, pre, pre > code, table, tbody, tr, td";
const policy = window.trustedTypes?.createPolicy("prose", { createHTML: (html) => html });
const parseHtml = (html) => createElement("template", { innerHTML: policy?.createHTML(html) ?? html }).content;

export class MarkdownView {
  element = createElement("div.markdown");
  #openBlockNodes = [];
  #html = "";

  constructor(html = "") {
    this.setHtml(html);
  }

  setHtml(html) {
    if (html === this.#html) return;
    this.#html = html;
    this.#openBlockNodes = [];
    this.element.replaceChildren(parseHtml(html));
  }

  /**
   * Append a streamed chunk. It may contain the HTML of completed blocks (`closed`) and of the incomplete last block
   * (`open`), followed by plain `text`.
   */
  appendChunk({ closed, open, text }) {
    this.#html = null;
    if (open !== undefined) {
      for (const node of this.#openBlockNodes) node.remove();
      const block = parseHtml(open);
      this.#openBlockNodes = [...block.childNodes];
      this.element.append(parseHtml(closed), block);
    }
    if (!text) return;
    let container = this.element;
    while (container.lastElementChild?.matches(TEXT_CONTAINER_SELECTOR)) container = container.lastElementChild;
    if (container === this.element) this.#openBlockNodes.push(container.appendChild(new Text(text)));
    else if (container.lastChild instanceof Text) container.lastChild.appendData(text);
    else container.append(text);
  }
}
