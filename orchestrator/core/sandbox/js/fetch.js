// This file implements fetch and FormData, which also serve as the node-fetch and form-data modules.

const { Blob, Buffer, File, TextDecoder, isBytes, toBytes } = loadModule("bytes");
const { Pairs } = loadModule("pairs");
const { defineUnsupported, rejectOptions } = loadModule("unsupported");

class Headers extends Pairs {
  constructor(source) {
    super();
    this._extend(source ?? []);
  }

  _name(name) {
    return String(name).toLowerCase();
  }

  get(name) {
    return this.has(name) ? this.getAll(name).join(", ") : null;
  }

  _value(value) {
    return String(value).trim();
  }

  entries() {
    const names = new Set(super.entries().map(([name]) => name));
    return [...names]
      .sort()
      .values()
      .map((name) => [name, this.get(name)]);
  }

  raw() {
    return Object.fromEntries(this.keys().map((name) => [name, this.getAll(name)]));
  }
}

class FormData extends Pairs {
  // `options` is a file name, or form-data's {filename, contentType}.
  _value(value, options) {
    const { filename = value?.name, contentType = value?.type } =
      typeof options === "string" ? { filename: options } : (options ?? {});
    const isFile = value instanceof Blob || isBytes(value) || options?.filename || typeof options === "string";
    return isFile ? new File([value], filename ?? "blob", { type: contentType }) : String(value);
  }

  getHeaders() {
    return { "content-type": "multipart/form-data" };
  }
}

class Response {
  #bytes;

  constructor(body, { status = 200, statusText = "", headers, url = "" } = {}) {
    this.#bytes = toBytes(body ?? "");
    const ok = status >= 200 && status < 300;
    Object.assign(this, { status, statusText, url, ok, headers: new Headers(headers) });
  }

  async text() {
    return new TextDecoder().decode(this.#bytes);
  }

  async json() {
    return JSON.parse(new TextDecoder().decode(this.#bytes));
  }

  async buffer() {
    return Buffer.from(this.#bytes);
  }

  async arrayBuffer() {
    return Buffer.from(this.#bytes).buffer;
  }

  async blob() {
    return new Blob([this.#bytes], { type: this.headers.get("content-type") ?? "" });
  }

  clone() {
    return new Response(this.#bytes, this);
  }
}

function encodeFormField([name, value]) {
  if (typeof value === "string") return [name, value];
  const type = value.type || "application/octet-stream";
  return [name, { filename: value.name, content: value.content.toBase64(), type }];
}

// Return `body` in the format that http_bridge.py expects, and set the implied content type in `headers`.
function encodeBody(body, headers) {
  if (body === undefined || body === null) return {};
  if (body instanceof FormData) {
    headers.set("content-type", "multipart/form-data");
    return { form: [...body].map(encodeFormField) };
  }
  const isBinary = body instanceof Blob || isBytes(body);
  let type = isBinary ? body.type : "text/plain;charset=UTF-8";
  if (body instanceof Pairs) type = "application/x-www-form-urlencoded;charset=UTF-8";
  if (type && !headers.has("content-type")) headers.set("content-type", type);
  return { body: toBytes(isBinary ? body : String(body)).toBase64() };
}

async function fetch(url, options) {
  // The error is created before the first await, while the stack still contains the caller's line.
  const fetchError = new TypeError("fetch failed");
  const { method = "GET", body, signal, timeout, redirect = "follow" } = options ?? {};
  rejectOptions(options, "fetch", "follow size");
  signal?.throwIfAborted();
  const headers = new Headers(options?.headers);
  const [responsePromise, abortRequest] = host.sendRequest({
    ...encodeBody(body, headers),
    url: String(url),
    method: String(method),
    headers: Object.fromEntries(headers),
    followRedirects: redirect === "follow",
    seconds: timeout > 0 ? timeout / 1000 : undefined,
  });
  const { response, error, timedOut } = await new Promise((resolve, reject) => {
    responsePromise.then(resolve);
    signal?.addEventListener("abort", () => {
      abortRequest();
      reject(signal.reason);
    });
  });
  if (error) throw Object.assign(fetchError, { message: error, type: timedOut ? "request-timeout" : "system" });
  if (redirect === "error" && response.status >= 300 && response.status < 400) {
    throw Object.assign(fetchError, {
      message: "The response is a redirect, and redirect is error",
      type: "no-redirect",
    });
  }
  return new Response(Uint8Array.fromBase64(response.body), response);
}

Object.assign(fetch, { default: fetch, Blob, File, FormData, Headers, Response });
FormData.default = FormData;
defineUnsupported(fetch, "node-fetch", "AbortError FetchError Request isRedirect");
defineUnsupported(
  FormData.prototype,
  "FormData",
  "getBoundary getBuffer getLength getLengthSync hasKnownLength on pipe setBoundary submit",
);
defineUnsupported(Headers.prototype, "Headers", "getSetCookie");
defineUnsupported(Response, "Response", "error json redirect");
defineUnsupported(Response.prototype, "Response", "body bytes formData textConverted textStream");

return { FormData, Headers, Response, fetch };
