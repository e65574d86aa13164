// This file implements AbortController, which scripts use to set a timeout on fetch.

const { defineUnsupported } = loadModule("unsupported");

const dispatchAbort = Symbol();

class AbortSignal {
  aborted = false;
  #listeners = new Set();

  static timeout(ms) {
    const signal = new AbortSignal();
    setTimeout(() => signal[dispatchAbort](new DOMException("The operation timed out", "TimeoutError")), ms);
    return signal;
  }

  addEventListener(type, listener) {
    if (type === "abort") this.#listeners.add(listener);
  }

  removeEventListener(type, listener) {
    if (type === "abort") this.#listeners.delete(listener);
  }

  throwIfAborted() {
    if (this.aborted) throw this.reason;
  }

  [dispatchAbort](reason) {
    if (this.aborted) return;
    Object.assign(this, { aborted: true, reason });
    for (const listener of [this.onabort, ...this.#listeners]) listener?.({ type: "abort", target: this });
  }
}

class AbortController {
  signal = new AbortSignal();

  abort(reason = new DOMException("The operation was aborted", "AbortError")) {
    this.signal[dispatchAbort](reason);
  }
}

defineUnsupported(AbortSignal, "AbortSignal", "abort any");
defineUnsupported(AbortSignal.prototype, "AbortSignal", "dispatchEvent");

return { AbortController, AbortSignal };
