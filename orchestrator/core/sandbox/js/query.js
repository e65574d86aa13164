// This file implements the querystring module (flat fields) and the qs module (nested fields).

const { escape, unescape, parseQuery } = loadModule("url");
const { defineUnsupported, rejectOptions, throwUnsupported } = loadModule("unsupported");
const MAX_ARRAY_INDEX = 19;
const DEFAULT_DEPTH = 5;

function appendValue(target, key, value) {
  target[key] = Object.hasOwn(target, key) ? [target[key], value].flat() : value;
}

const querystring = {
  escape: (text) => escape(text),
  unescape,

  parse(text, separator, equals, options) {
    rejectOptions(options, "querystring", "decodeURIComponent maxKeys");
    const fields = Object.create(null);
    for (const [name, value] of parseQuery(text ?? "", separator ?? "&", equals ?? "="))
      appendValue(fields, name, value);
    return fields;
  },

  stringify(fields, separator, equals, options) {
    rejectOptions(options, "querystring", "encodeURIComponent");
    const toPrimitive = (value) =>
      ["string", "boolean", "bigint"].includes(typeof value) || Number.isFinite(value) ? value : "";
    return Object.entries(fields ?? {})
      .flatMap(([name, values]) =>
        [values].flat().map((value) => escape(name) + (equals ?? "=") + escape(toPrimitive(value))),
      )
      .join(separator ?? "&");
  },
};
Object.assign(querystring, { decode: querystring.parse, encode: querystring.stringify });

// Yield a [name, value] pair for each leaf of `value`, with names such as a[b][0].
function* flattenValue(value, options, name) {
  if (value === undefined || (value === null && options.skipNulls)) return;
  if (value instanceof Date) return yield [name, value.toISOString()];
  if (typeof value !== "object" || value === null) return yield [name, value ?? ""];
  const format = Array.isArray(value) ? (options.arrayFormat ?? (options.indices === false ? "repeat" : "")) : "";
  if (format === "comma") return value.length && (yield [name, value]);

  const keys = Object.keys(value);
  for (const key of options.sort && !Array.isArray(value) ? keys.sort(options.sort) : keys) {
    const segment = options.allowDots && !Array.isArray(value) ? `.${key}` : `[${key}]`;
    const suffix = { repeat: "", brackets: "[]" }[format] ?? segment;
    yield* flattenValue(value[key], options, name === undefined ? key : name + suffix);
  }
}

// Split a name such as a[b][0] into its keys. The brackets after the first `depth` pairs form one last key.
function splitKey(name, depth) {
  const [, root, brackets] = /^([^[]*)((?:\[[^[\]]*\])+)$/.exec(name) ?? [];
  if (!depth || !name.includes("[")) return [name];
  if (!brackets) throwUnsupported(`qs.parse of the key ${name}`);
  const keys = brackets.slice(1, -1).split("][");
  const remainder = keys.length > depth ? [`[${keys.slice(depth).join("][")}]`] : [];
  return [...(root ? [root] : []), ...keys.slice(0, depth), ...remainder];
}

function setNestedValue(target, [key, ...rest], value) {
  if (key in Object.prototype) return;
  if (key === "") key = rest.length ? 0 : Object.keys(target).length;
  const isNested = typeof target[key] === "object" && !Array.isArray(target[key]);
  if (key in target && isNested !== rest.length > 0) throwUnsupported(`qs.parse of ${key} with and without brackets`);
  if (!rest.length) return appendValue(target, key, value);
  target[key] ??= {};
  setNestedValue(target[key], rest, value);
}

// Convert each object whose keys are small integers, or count up from zero, to an array.
function convertIndexedObjects(node) {
  if (typeof node !== "object" || Array.isArray(node)) return node;
  const entries = Object.entries(node).map(([key, value]) => [key, convertIndexedObjects(value)]);
  const isIndexed = entries.every(([key], index) => /^\d+$/.test(key) && key <= Math.max(index, MAX_ARRAY_INDEX));
  return isIndexed ? entries.map(([, value]) => value) : Object.fromEntries(entries);
}

const qs = {
  stringify(fields, options = {}) {
    rejectOptions(options, "qs", "allowEmptyArrays charset charsetSentinel commaRoundTrip encodeDotInKeys encoder");
    rejectOptions(options, "qs", "filter serializeDate strictNullHandling");
    if (typeof fields !== "object") return "";
    const encode = (text, shouldEncode) => (shouldEncode && options.encode !== false ? escape(text, /[!'()*]/g) : text);
    const query = [...flattenValue(fields ?? {}, options)]
      .map(
        ([name, value]) =>
          `${encode(name, !options.encodeValuesOnly)}=${[value].flat().map((item) => encode(item ?? "", true))}`,
      )
      .join(options.delimiter ?? "&");
    const prefix = query && options.addQueryPrefix ? "?" : "";
    return prefix + (options.format === "RFC1738" ? query.replace(/%2[089]/g, unescape).replaceAll(" ", "+") : query);
  },

  parse(text, options = {}) {
    rejectOptions(options, "qs", "allowEmptyArrays allowPrototypes allowSparse arrayLimit charset charsetSentinel");
    rejectOptions(options, "qs", "comma decodeDotInKeys decoder duplicates parameterLimit parseArrays strictDepth");
    rejectOptions(options, "qs", "strictNullHandling");
    const fields = {};
    const query = options.ignoreQueryPrefix ? text.replace(/^\?/, "") : text;
    for (const [name, value] of parseQuery(query ?? "", options.delimiter)) {
      const bracketed = options.allowDots ? name.replace(/\.([^.[]+)/g, "[$1]") : name;
      if (name) setNestedValue(fields, splitKey(bracketed, options.depth ?? DEFAULT_DEPTH), value);
    }
    return Object.fromEntries(Object.entries(fields).map(([name, value]) => [name, convertIndexedObjects(value)]));
  },
};

defineUnsupported(querystring, "querystring", "unescapeBuffer");

return { qs, querystring };
