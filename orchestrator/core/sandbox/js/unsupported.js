// This file provides the errors for what the sandbox does not implement. QuickJS's own do not name the missing member.

function throwUnsupported(name) {
  throw new TypeError(`${name} is not available in the sandbox`);
}

// Define each of the space-separated `names` that `target` lacks as a value that throws when it is used.
function defineUnsupported(target, label, names) {
  for (const name of names.split(/\s+/).filter((key) => !(key in target))) {
    const throwError = () => throwUnsupported(`${label}.${name}`);
    const value = new Proxy(function () {}, { apply: throwError, construct: throwError, get: throwError });
    Object.defineProperty(target, name, { value, writable: true, configurable: true });
  }
  return target;
}

// Throw if `options` sets one of the space-separated `names`, because ignoring it would give a wrong result.
function rejectOptions(options, label, names) {
  const name = names.split(/\s+/).find((key) => options?.[key] !== undefined);
  if (name) throwUnsupported(`The ${label} option ${name}`);
}

const EMITTER_METHODS = `addListener emit eventNames getMaxListeners listenerCount listeners off on once prependListener
  prependOnceListener rawListeners removeAllListeners removeListener setMaxListeners`;

return { EMITTER_METHODS, defineUnsupported, rejectOptions, throwUnsupported };
