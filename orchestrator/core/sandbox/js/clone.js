// This file implements structuredClone for plain data, dates, errors, binary data, maps and sets.

function cloneValue(value, copies) {
  if (typeof value === "function") throw new DOMException("A function cannot be cloned", "DataCloneError");
  if (typeof value !== "object" || value === null) return value;
  if (copies.has(value)) return copies.get(value);
  if (value instanceof Promise || value instanceof WeakMap || value instanceof WeakSet) {
    throw new DOMException(`${value} cannot be cloned`, "DataCloneError");
  }
  if (value instanceof Date || value instanceof RegExp) return new value.constructor(value);
  if (value instanceof ArrayBuffer) return value.slice();
  if (ArrayBuffer.isView(value)) {
    const { buffer, byteOffset, byteLength } = value;
    return new globalThis[value[Symbol.toStringTag]](buffer.slice(byteOffset, byteOffset + byteLength));
  }
  if ([Boolean, Number, String].some((type) => value instanceof type)) return Object(value.valueOf());
  if (value instanceof Error) {
    const type = [EvalError, RangeError, ReferenceError, SyntaxError, TypeError].find(
      ({ name }) => name === value.name,
    );
    return new (type ?? Error)(value.message, "cause" in value ? { cause: cloneValue(value.cause, copies) } : {});
  }

  const copy = new ([Array, Map, Set].find((type) => value instanceof type) ?? Object)();
  copies.set(value, copy);
  if (Array.isArray(value)) copy.length = value.length;
  if (value instanceof Map) value.forEach((item, key) => copy.set(cloneValue(key, copies), cloneValue(item, copies)));
  else if (value instanceof Set) value.forEach((item) => copy.add(cloneValue(item, copies)));
  else for (const key of Object.keys(value)) copy[key] = cloneValue(value[key], copies);
  return copy;
}

return { structuredClone: (value) => cloneValue(value, new Map()) };
