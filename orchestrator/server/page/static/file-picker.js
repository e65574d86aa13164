// A file picker collects files from a file input, a paste or a drop, and lists them with a button that removes each.

import { createElement, setChildren } from "./dom.js";
import { formatCount } from "./format.js";
import { createIcon } from "./icons.js";
import { createUploadItem } from "./upload-view.js";

const matchesFileType = (file, type) =>
  type.startsWith(".")
    ? file.name.toLowerCase().endsWith(type.toLowerCase())
    : file.type.startsWith(type.replace("*", ""));

const readDataUrl = (file) =>
  new Promise((resolve) => {
    const reader = Object.assign(new FileReader(), { onloadend: () => resolve(reader.result) });
    reader.readAsDataURL(file);
  });

export class FilePicker {
  /** The selected files, each with `name`, `mime` and its URL in `data`. */
  files = [];
  /** The limits `file_types`, `max_files` and `max_megabytes`. */
  #limits = {};
  /** A promise that resolves when every added file has been read. */
  pendingRead = Promise.resolve();
  input = createElement("input", { type: "file", multiple: true });
  #list = createElement("ul.uploads");
  #error = createElement("p.error", { role: "alert", hidden: true });
  element = createElement("div.file-picker", {}, this.#list, this.#error);

  /** `getFocusTarget()` returns the element that receives the focus when a file is removed. */
  constructor(getFocusTarget = () => this.input) {
    this.getFocusTarget = getFocusTarget;
    this.input.onchange = () => {
      this.addFiles([...this.input.files]);
      this.input.value = "";
    };
  }

  setLimits(limits) {
    this.#limits = limits;
    this.input.accept = limits.file_types.join();
  }

  /** Accept the files that are pasted into `target` or dropped on it. */
  listenForFiles(target) {
    const hasFiles = (transfer) => transfer.types.includes("Files");
    const takeFiles = (event, transfer) => {
      if (event.defaultPrevented || !hasFiles(transfer)) return;
      event.preventDefault();
      this.addFiles([...transfer.files]);
    };
    target.addEventListener("dragover", (event) => hasFiles(event.dataTransfer) && event.preventDefault());
    target.addEventListener("drop", (event) => takeFiles(event, event.dataTransfer));
    // An office program copies text together with a picture of it, and the text is what the user expects.
    target.addEventListener("paste", (event) => {
      if (!event.clipboardData.types.includes("text/plain")) takeFiles(event, event.clipboardData);
    });
  }

  addFiles(files) {
    this.pendingRead = this.pendingRead.then(async () => {
      const errors = [];
      for (const file of files) {
        const error = this.#findLimitError(file);
        const data = !error && (await readDataUrl(file));
        if (data) this.files.push({ name: file.name, mime: file.type, data });
        else errors.push(`${file.name} was not attached: ${error ?? "it cannot be read"}.`);
      }
      this.#changeFiles(this.files, errors.join("\n"));
    });
  }

  setFiles(files, error = "") {
    this.files = files;
    Object.assign(this.#error, { textContent: error, hidden: !error });
    setChildren(
      this.#list,
      files.map((file) => this.#createItem(file)),
    );
  }

  /** Apply a change by the user, and report it with an `input` event as other controls do. */
  #changeFiles(files, error) {
    this.setFiles(files, error);
    this.element.dispatchEvent(new Event("input", { bubbles: true }));
  }

  #findLimitError(file) {
    const { file_types: types, max_files: maxFiles, max_megabytes: maxMegabytes, isDisabled } = this.#limits;
    const totalBytes = this.files.reduce((sum, { data }) => sum + (data.length * 3) / 4, file.size);
    if (isDisabled) return "this flow accepts no files";
    if (types.length && !types.some((type) => matchesFileType(file, type)))
      return `the accepted types are ${types.join(", ")}`;
    if (maxFiles && this.files.length >= maxFiles) return `the limit is ${formatCount(maxFiles, "file")}`;
    if (totalBytes > maxMegabytes * 2 ** 20) return `the limit is ${maxMegabytes} MB for all files together`;
  }

  #createItem(file) {
    const onclick = () => {
      this.#changeFiles(this.files.filter((other) => other !== file));
      this.getFocusTarget().focus();
    };
    return createUploadItem(
      { name: file.name, is_image: file.data.startsWith("data:image/"), url: file.data },
      createElement(
        "button.borderless",
        { type: "button", ariaLabel: `Remove ${file.name}`, onclick },
        createIcon("close"),
      ),
    );
  }
}
