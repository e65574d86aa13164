// This file runs before every script, so it holds only the event loop and getters that load the other files lazily. It
// returns the function through which quickjs_worker/main.py drives the script.

const { bridge } = globalThis;
delete globalThis.bridge;
const { parse, stringify } = JSON;
const { defineProperty } = Reflect;
const { now } = Date;
const { max } = Math;
const AsyncFunction = (async () => {}).constructor;
const FUNCTION_HEADER_LINES = 2;
const MAX_CONCURRENT_REQUESTS = 64;

const moduleCache = new Map();
const timers = new Map();
const activeRequests = new Map();
const queuedRequests = new Map();
let lastId = 0;
let outcome;

// Replace lone surrogates, which `slice` can produce, because Python cannot encode them as UTF-8.
function toJson(value) {
  const text = stringify(value) ?? "null";
  if (!text.includes("\\ud")) return text;
  return text.replace(/\\(?:\\|(ud[89a-f]..))/g, (escapeSequence, surrogate) =>
    surrogate ? "\ufffd" : escapeSequence,
  );
}

host = {
  performance,

  callFunction(functionName, ...args) {
    const { value, error } = parse(bridge(functionName, toJson(args)));
    if (error !== undefined) throw new TypeError(error);
    return value;
  },

  // Return a promise of {response} or {error}, and a function that aborts the request.
  sendRequest(options) {
    const id = ++lastId;
    const { promise, resolve } = Promise.withResolvers();
    queuedRequests.set(id, { resolve, message: toJson({ ...options, id }) });
    sendQueuedRequests();
    return [promise, () => queuedRequests.delete(id) || (activeRequests.delete(id) && bridge("abort", `${id}`))];
  },
};

loadModule = (file) => {
  if (!moduleCache.has(file)) moduleCache.set(file, bridge("load", file)(host, loadModule));
  return moduleCache.get(file);
};

function sendQueuedRequests() {
  for (const [id, { resolve, message }] of queuedRequests) {
    if (activeRequests.size >= MAX_CONCURRENT_REQUESTS) return;
    queuedRequests.delete(id);
    activeRequests.set(id, resolve);
    bridge("request", message);
  }
}

function addTimer(callback, timeoutMs, args, repeats) {
  const delayMs = timeoutMs > 0 ? Number(timeoutMs) : 0;
  timers.set(++lastId, { id: lastId, dueTime: now() + delayMs, delayMs, repeats, run: () => callback(...args) });
  return lastId;
}

function getNextTimer() {
  let earliest;
  for (const timer of timers.values()) if (!earliest || timer.dueTime < earliest.dueTime) earliest = timer;
  return earliest;
}

function recordError(error) {
  // QuickJS throws null when it has no memory left to build an error.
  if (error === null || (error instanceof InternalError && /out of memory|string too long/.test(error.message))) {
    outcome ??= ["limit", '"code_memory_mb"'];
    return;
  }
  let message = "The code threw a value that cannot be converted to a string";
  let line;
  try {
    message = typeof error === "object" && !(error instanceof Error) ? toJson(error) : String(error);
    // Text passed to JSON.parse or eval is also named <input>, so a frame of the script itself takes precedence.
    const frame = /at (?!<eval>).*\(<input>:(\d+)/.exec(error.stack) ?? /<input>:(\d+)/.exec(error.stack);
    line = frame[1] - FUNCTION_HEADER_LINES;
  } catch {}
  outcome ??= ["error", toJson({ message, line })];
}

function defineGlobal(name, value) {
  defineProperty(globalThis, name, { value, writable: true, configurable: true });
  return value;
}

const noop = () => {};
const clearTimer = (id) => void timers.delete(id);
Object.assign(globalThis, {
  global: globalThis,
  console: new Proxy({}, { get: () => noop }),
  setTimeout: (callback, timeoutMs, ...args) => addTimer(callback, timeoutMs, args, false),
  setInterval: (callback, timeoutMs, ...args) => addTimer(callback, timeoutMs, args, true),
  setImmediate: (callback, ...args) => addTimer(callback, 0, args, false),
  clearTimeout: clearTimer,
  clearInterval: clearTimer,
  clearImmediate: clearTimer,
  queueMicrotask: (callback) => void Promise.resolve().then(callback).catch(recordError),
  require(name) {
    const moduleEntry = parse(bridge("resolve", String(name).replace(/^node:/, "")));
    if (!moduleEntry) throw new Error(`The module "${name}" is not available in the sandbox`);
    return loadModule(moduleEntry[0])[moduleEntry[1]];
  },
});

const LAZY_GLOBALS = {
  abort: ["AbortController", "AbortSignal"],
  bytes: ["Blob", "Buffer", "File", "TextDecoder", "TextEncoder"],
  clone: ["structuredClone"],
  crypto: ["crypto"],
  fastgpt: ["SystemHelper", "countToken", "createHmac", "delay", "strToBase64"],
  fetch: ["FormData", "Headers", "Response", "fetch"],
  intl: ["Intl"],
  process: ["performance", "process"],
  url: ["URL", "URLSearchParams"],
};
for (const file in LAZY_GLOBALS) {
  for (const name of LAZY_GLOBALS[file]) {
    const get = () => defineGlobal(name, loadModule(file)[name]);
    defineProperty(globalThis, name, { get, set: (value) => defineGlobal(name, value), configurable: true });
  }
}

// QuickJS lacks these methods, or ignores their arguments.
for (const [prototype, method, replacement] of [
  [Date.prototype, "toLocaleString", "formatDateTime"],
  [Date.prototype, "toLocaleDateString", "formatDate"],
  [Date.prototype, "toLocaleTimeString", "formatTime"],
  [Date.prototype, "toTemporalInstant", "convertToInstant"],
  [Number.prototype, "toLocaleString", "formatNumber"],
  [BigInt.prototype, "toLocaleString", "formatNumber"],
  [Array.prototype, "toLocaleString", "formatArray"],
  [String.prototype, "localeCompare", "compareStrings"],
  [String.prototype, "toLocaleLowerCase", "toLowerCase"],
  [String.prototype, "toLocaleUpperCase", "toUpperCase"],
]) {
  prototype[method] = function (...args) {
    return loadModule("intl")[replacement](this, ...args);
  };
}

// QuickJS omits the name of the time zone.
for (const method of ["toString", "toTimeString"]) {
  const format = Date.prototype[method];
  Date.prototype[method] = function () {
    return isNaN(this.getTime()) ? format.call(this) : `${format.call(this)} (${loadModule("intl").getZoneName(this)})`;
  };
}

function compileBody(body) {
  // Recording each match slows all regular expressions, so only a script that can read the record pays for it.
  if (/RegExp\s*(\[|\.\s*(\$|input|last|left|right))/.test(body)) loadModule("regexp");
  try {
    return new AsyncFunction(body);
  } catch (error) {
    if (/^[ \t]*import\s*[\w{*'"]/m.test(body)) error.message += " (load modules with require, not import)";
    throw error;
  }
}

const commands = {
  async startScript(jobJson) {
    try {
      const { body, variables } = parse(jobJson);
      for (const name in variables) defineGlobal(name, variables[name]);
      const value = await compileBody(body)();
      outcome ??= ["value", toJson(value)];
    } catch (error) {
      recordError(error);
    }
  },

  deliverResponse(message) {
    const response = parse(message);
    activeRequests.get(response.id)?.(response);
    activeRequests.delete(response.id);
  },

  runDueTimer() {
    const timer = getNextTimer();
    if (!timer || timer.dueTime > now()) return;
    if (timer.repeats) timer.dueTime = now() + timer.delayMs;
    else timers.delete(timer.id);
    timer.run();
  },

  // Report the outcome if there is one, and return the number of seconds until the next timer is due.
  pollOutcome() {
    sendQueuedRequests();
    const timer = getNextTimer();
    if (!timer && !activeRequests.size) recordError("The code awaits a promise that nothing can settle");
    if (outcome && !(outcome[0] === "value" && queuedRequests.size)) bridge(outcome[0], outcome[1]);
    return timer ? max(timer.dueTime - now(), 0) / 1000 : Infinity;
  },
};

return (command, message) => {
  try {
    return commands[command](message);
  } catch (error) {
    recordError(error);
    if (command === "pollOutcome") bridge(outcome[0], outcome[1]);
    return 0;
  }
};
