// The viewport pans and zooms the canvas. Until the user moves it, it shows the whole flow or, if that would be too
// small to read, the region around the running node.

import { $ } from "./dom.js";
import { listenForGestures } from "./gestures.js";

const MARGIN = 44;
const SCALE = { min: 0.05, minLegible: 0.34, following: 0.7, minDetailed: 0.62, maxFit: 1.15, max: 2.5, step: 1.35 };

const clamp = (value, min, max) => Math.min(max, Math.max(min, value));

export class Viewport {
  #contentSize = { width: 1, height: 1 };
  #followedCard = { x: 0, y: 0, width: 0, height: 0 };
  #mode = "automatic"; // The other modes are "fit" and "manual".
  #transform = { left: 0, top: 0, scale: 1 };

  constructor(root) {
    this.graph = $(".graph", root);
    this.element = $(".viewport", root);
    listenForGestures(this.element, (gesture) => this.#applyGesture(gesture));
    new ResizeObserver(() => this.#updateView(false)).observe(this.element);

    const zoomIn = () => this.#zoomBy(SCALE.step);
    const actions = {
      "+": zoomIn,
      "=": zoomIn,
      "-": () => this.#zoomBy(1 / SCALE.step),
      0: () => this.#fitToViewport(),
    };
    root.addEventListener("keydown", (event) => event.ctrlKey || event.metaKey || actions[event.key]?.());
    for (const button of root.querySelectorAll("[data-zoom]")) button.onclick = actions[button.dataset.zoom];
  }

  setContent(size, startCard) {
    [this.#contentSize, this.#followedCard, this.#mode] = [size, startCard, "automatic"];
    this.#updateView(false);
  }

  /** Keep `card` visible. In manual mode, the view moves only if `isRequested` is true. */
  followCard(card, isRequested) {
    if (card === this.#followedCard && !isRequested) return;
    this.#followedCard = card;
    const { left, top, scale } = this.#transform;
    const isInRange = (start, length, available) => start >= 0 && start + length * scale <= available;
    const isHorizontallyVisible = isInRange(left + card.x * scale, card.width, this.element.clientWidth);
    if (isHorizontallyVisible && isInRange(top + card.y * scale, card.height, this.element.clientHeight)) return;
    if (this.#mode === "manual" && isRequested)
      this.#centreOn(card.x + card.width / 2, card.y + card.height / 2, scale);
    this.#updateView();
  }

  #fitToViewport() {
    this.#mode = "fit";
    this.#updateView();
  }

  #updateView(isAnimated = true) {
    if (this.#mode === "manual") return;
    const margin = Math.min(MARGIN, this.element.clientWidth / 24);
    const available = { width: this.element.clientWidth - 2 * margin, height: this.element.clientHeight - 2 * margin };
    const fitScale = Math.min(available.width / this.#contentSize.width, available.height / this.#contentSize.height);
    const shouldFit = this.#mode === "fit" || fitScale >= SCALE.minLegible;
    const scale = shouldFit ? clamp(fitScale, SCALE.min, SCALE.maxFit) : SCALE.following;
    // The followed card is centred, unless that would leave empty space at an edge of the viewport.
    const getCentre = (axis, dimension) => {
      const half = Math.min(available[dimension] / scale, this.#contentSize[dimension]) / 2;
      return clamp(
        this.#followedCard[axis] + this.#followedCard[dimension] / 2,
        half,
        this.#contentSize[dimension] - half,
      );
    };
    this.#centreOn(getCentre("x", "width"), getCentre("y", "height"), scale, isAnimated);
  }

  #zoomBy(factor) {
    const centre = { x: this.element.clientWidth / 2, y: this.element.clientHeight / 2 };
    this.#applyGesture({ from: centre, to: centre, factor }, true);
  }

  /** Scale the view by `factor`, and move the content at the viewport's point `from` to the point `to`. */
  #applyGesture({ from, to, factor }, isAnimated = false) {
    const { left, top, scale } = this.#transform;
    const ratio = clamp(scale * factor, SCALE.min, SCALE.max) / scale;
    this.#mode = "manual";
    this.#setTransform(to.x - (from.x - left) * ratio, to.y - (from.y - top) * ratio, scale * ratio, isAnimated);
  }

  #centreOn(x, y, scale, isAnimated = true) {
    const { clientWidth, clientHeight } = this.element;
    this.#setTransform(clientWidth / 2 - x * scale, clientHeight / 2 - y * scale, scale, isAnimated);
  }

  #setTransform(left, top, scale, isAnimated) {
    this.#transform = { left, top, scale };
    this.element.classList.toggle("animated", isAnimated);
    this.element.style.backgroundPosition = `${left}px ${top}px`;
    this.graph.style.transform = `translate(${left}px, ${top}px) scale(${scale})`;
    this.graph.style.setProperty("--zoom", scale.toFixed(2));
    this.graph.classList.toggle("zoomed-out", scale < SCALE.minDetailed);
  }
}
