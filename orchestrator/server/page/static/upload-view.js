// This module shows uploads: an image as a thumbnail, and any other file by its name.

import { createElement } from "./dom.js";
import { createIcon } from "./icons.js";

// A stored image is loaded when it scrolls into view, because a conversation can have many large ones.
const loadersByItem = new WeakMap();
const visibilityObserver = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    visibilityObserver.unobserve(target);
    loadersByItem.get(target)();
  }
});

/** Create the item for an upload. An image has its data URL in `url`, or else a `loadUrl()` that fetches it. */
export function createUploadItem({ name, is_image: isImage, url, loadUrl }, ...controls) {
  const icon = createIcon("file");
  const item = createElement("li.upload", { title: name }, icon, createElement("span", {}, name), controls);
  const showImage = (src) => {
    const image = createElement("img", { alt: name, src, onerror: () => image.replaceWith(icon) });
    icon.replaceWith(image);
  };
  if (isImage && url) showImage(url);
  else if (isImage) {
    loadersByItem.set(item, async () => showImage(await loadUrl()));
    visibilityObserver.observe(item);
  }
  return item;
}

export function createUploadList(uploads) {
  const items = uploads.map((upload) => createUploadItem(upload));
  return items.length > 0 && createElement("ul.uploads", { ariaLabel: "Attachments" }, items);
}
