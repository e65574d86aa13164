// This file implements Buffer, Blob, File, TextEncoder and TextDecoder.

const { defineUnsupported, rejectOptions } = loadModule("unsupported");

const CODECS = {
  ascii: "latin-1",
  binary: "latin-1",
  latin1: "latin-1",
  ucs2: "utf-16-le",
  utf16le: "utf-16-le",
  utf8: "utf-8",
};
const normalizeEncoding = (encoding) => (encoding ?? "utf8").toLowerCase().replace("-", "");
// Browsers and Node.js decode these labels with a superset of the Python codec of the same name.
const DECODER_CODECS = {
  ascii: "cp1252",
  gb2312: "gb18030",
  gbk: "gb18030",
  "iso-8859-1": "cp1252",
  latin1: "cp1252",
  shift_jis: "cp932",
};

function getPythonCodec(name) {
  if (!Object.hasOwn(CODECS, name)) throw new TypeError(`Unknown encoding: ${name}`);
  return CODECS[name];
}

// Like Node.js, this decodes as much of malformed base64 or hex input as it can.
function encodeText(text, encoding) {
  const name = normalizeEncoding(encoding);
  if (name === "hex") return Uint8Array.fromHex(text.slice(0, text.search(/[^\da-f]|$/i) & ~1));
  if (name === "base64" || name === "base64url") {
    const digits = text
      .split("=")[0]
      .replaceAll("-", "+")
      .replaceAll("_", "/")
      .replace(/[^A-Za-z\d+/]/g, "");
    return Uint8Array.fromBase64(digits.length % 4 === 1 ? digits.slice(0, -1) : digits);
  }
  if (getPythonCodec(name) === "latin-1") return Uint8Array.from(text.split(""), (codeUnit) => codeUnit.charCodeAt(0));
  return Uint8Array.fromBase64(host.callFunction("encode", text, getPythonCodec(name)));
}

const isBytes = (value) => ArrayBuffer.isView(value) || value instanceof ArrayBuffer;

function toBytes(value, encoding) {
  if (typeof value === "string") return encodeText(value, encoding);
  if (value instanceof Blob) return value.content;
  if (value instanceof ArrayBuffer) return new Uint8Array(value);
  if (ArrayBuffer.isView(value)) return new Uint8Array(value.buffer, value.byteOffset, value.byteLength);
  throw new TypeError(`Expected a string or bytes, not ${value === null ? "null" : typeof value}`);
}

const toPattern = (value, encoding) => (typeof value === "number" ? Uint8Array.of(value) : toBytes(value, encoding));

class Buffer extends Uint8Array {
  static from(value, encoding, length) {
    if (typeof value === "string") return new Buffer(encodeText(value, encoding).buffer);
    if (value instanceof ArrayBuffer) return new Buffer(value, encoding, length);
    if (typeof value !== "object" || value === null) return toBytes(value);
    return new Buffer(value.type === "Buffer" ? value.data : value);
  }

  static alloc(size, fill = 0, encoding) {
    return new Buffer(size).fill(fill, encoding);
  }

  static concat(parts, size = parts.reduce((sum, part) => sum + part.length, 0)) {
    const result = new Buffer(size);
    let offset = 0;
    for (const part of parts) {
      result.set(part.subarray(0, size - offset), offset);
      offset = Math.min(offset + part.length, size);
    }
    return result;
  }

  static allocUnsafe = Buffer.alloc;
  static byteLength = (value, encoding) => toBytes(value, encoding).length;
  static compare = (first, second) => Buffer.from(first).compare(second);
  static isBuffer = (value) => value instanceof Buffer;

  toString(encoding, start, end) {
    const name = normalizeEncoding(encoding);
    const part = this.subarray(Math.max(start ?? 0, 0), end && Math.max(end, 0));
    if (name === "hex") return part.toHex();
    if (name === "base64") return part.toBase64();
    if (name === "base64url") return part.toBase64({ alphabet: "base64url", omitPadding: true });
    const bytes = name === "ascii" ? part.map((byte) => byte & 0x7f) : part;
    return host.callFunction("decode", bytes.toBase64(), getPythonCodec(name));
  }

  // `range` is the optional start and end, followed by the optional encoding of `value`.
  fill(value, ...range) {
    const encoding = typeof range.at(-1) === "string" ? range.pop() : undefined;
    const pattern = toPattern(value, encoding);
    if (pattern.length <= 1) return super.fill(pattern[0] ?? 0, ...range);
    this.subarray(...range).forEach((_, index, part) => (part[index] = pattern[index % pattern.length]));
    return this;
  }

  #search(method, value, offset, encoding) {
    if (typeof offset === "string") [offset, encoding] = [undefined, offset];
    const pattern = Buffer.from(toPattern(value, encoding)).toString("latin1");
    return this.toString("latin1")[method](pattern, offset < 0 ? this.length + offset : offset);
  }

  indexOf(...args) {
    return this.#search("indexOf", ...args);
  }

  lastIndexOf(...args) {
    return this.#search("lastIndexOf", ...args);
  }

  includes(...args) {
    return this.indexOf(...args) >= 0;
  }

  compare(other, otherStart, otherEnd, start, end) {
    const [first, second] = [this.subarray(start, end).toHex(), other.subarray(otherStart, otherEnd).toHex()];
    return (first > second) - (first < second);
  }

  toLocaleString(...args) {
    return this.toString(...args);
  }

  toJSON() {
    return { type: "Buffer", data: [...this] };
  }

  slice(start, end) {
    return this.subarray(start, end);
  }

  equals(other) {
    return this.length === other.length && this.every((byte, index) => byte === other[index]);
  }

  copy(target, offset = 0, start, end) {
    const part = this.subarray(start, end).subarray(0, target.length - offset);
    target.set(part, offset);
    return part.length;
  }
}

const NUMBER_TYPES = ["Int", "UInt", "Uint", "Float", "Double", "BigInt64", "BigUInt64", "BigUint64"]
  .concat(["Int16", "Int32", "UInt16", "UInt32", "Uint16", "Uint32"])
  .flatMap((type) => [`${type}BE`, `${type}LE`])
  .concat(["Int8", "UInt8", "Uint8"]);
defineUnsupported(Buffer, "Buffer", "allocUnsafeSlow copyBytesFrom isEncoding stringLength");
defineUnsupported(Buffer.prototype, "Buffer", "inspect swap16 swap32 swap64 write");
for (const encoding of ["ascii", "base64", "base64url", "hex", "latin1", "ucs2", "utf8"]) {
  defineUnsupported(Buffer.prototype, "Buffer", `${encoding}Slice ${encoding}Write`);
}
defineUnsupported(Buffer.prototype, "Buffer", NUMBER_TYPES.map((type) => `read${type} write${type}`).join(" "));

class TextEncoder {
  encoding = "utf-8";

  encode(text = "") {
    return encodeText(String(text));
  }
}

class TextDecoder {
  constructor(encoding = "utf-8", { fatal = false, ignoreBOM = false } = {}) {
    Object.assign(this, { encoding: encoding.toLowerCase().replace(/^utf8$/, "utf-8"), fatal, ignoreBOM });
  }

  decode(bytes = "", options) {
    if (options?.stream) rejectOptions(options, "TextDecoder", "stream");
    const codec = DECODER_CODECS[this.encoding] ?? this.encoding;
    const text = host.callFunction("decode", toBytes(bytes).toBase64(), codec, this.fatal ? "strict" : "replace");
    return this.ignoreBOM ? text : text.replace(/^\ufeff/, "");
  }
}

class Blob {
  constructor(parts = [], { type = "" } = {}) {
    const content = Buffer.concat(
      parts.map((part) => toBytes(isBytes(part) || part instanceof Blob ? part : String(part))),
    );
    Object.defineProperty(this, "content", { value: content });
    this.size = content.length;
    this.type = type.toLowerCase();
  }

  async text() {
    return new TextDecoder().decode(this.content);
  }

  async arrayBuffer() {
    return this.content.buffer.slice();
  }
}

class File extends Blob {
  constructor(parts, name, options) {
    super(parts, options);
    this.name = name;
  }
}

defineUnsupported(Blob.prototype, "Blob", "bytes slice stream textStream");
defineUnsupported(TextEncoder.prototype, "TextEncoder", "encodeInto");

const buffer = { Blob, Buffer, File, atob, btoa };
defineUnsupported(buffer, "buffer", "constants isAscii isLatin1 isUtf8 resolveObjectURL transcode");

return { Blob, Buffer, File, TextDecoder, TextEncoder, buffer, isBytes, toBytes };
