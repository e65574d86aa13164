// This module recognizes drag, pinch and wheel gestures.

const DRAG_THRESHOLD_PIXELS = 4;
const ZOOM_PER_WHEEL_UNIT = [0.002, 0.05, 1]; // The index is `WheelEvent.deltaMode`: pixels, lines or pages.
const TRACKPAD_PINCH_GAIN = 5; // A pinch on a trackpad is a wheel event with `ctrlKey` and a small delta.

const computeDistance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

/** Return the midpoint of one or two `pointers`, and the distance between them. */
function measurePointers(pointers) {
  const [first, second = first] = pointers.values();
  return { x: (first.x + second.x) / 2, y: (first.y + second.y) / 2, span: computeDistance(first, second) };
}

/** Call `onGesture({from, to, factor})` with two points relative to `element`, and with the change of scale. */
export function listenForGestures(element, onGesture) {
  const pointers = new Map();
  let isDragging = false;
  const getPoint = ({ clientX, clientY }) => {
    const { left, top } = element.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  };

  element.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    isDragging = pointers.size > 0;
    pointers.set(event.pointerId, getPoint(event));
  });
  element.addEventListener("pointermove", (event) => {
    if (!pointers.has(event.pointerId)) return;
    isDragging ||= computeDistance(pointers.get(event.pointerId), getPoint(event)) > DRAG_THRESHOLD_PIXELS;
    if (!isDragging) return;
    // Capturing also directs the click that ends the drag to `element` instead of to a card.
    element.setPointerCapture(event.pointerId);
    const from = measurePointers(pointers);
    const to = measurePointers(pointers.set(event.pointerId, getPoint(event)));
    onGesture({ from, to, factor: from.span ? to.span / from.span : 1 });
  });
  for (const type of ["pointerup", "pointercancel"])
    addEventListener(type, (event) => pointers.delete(event.pointerId));

  const zoomByWheel = (event) => {
    event.preventDefault();
    const exponent = -event.deltaY * ZOOM_PER_WHEEL_UNIT[event.deltaMode] * (event.ctrlKey ? TRACKPAD_PINCH_GAIN : 1);
    onGesture({ from: getPoint(event), to: getPoint(event), factor: 2 ** exponent });
  };
  element.addEventListener("wheel", zoomByWheel, { passive: false });
}
