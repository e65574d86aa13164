// This file implements URL and URLSearchParams. Python parses URLs with Ada, as Node.js does.

const { Pairs } = loadModule("pairs");
const { defineUnsupported, throwUnsupported } = loadModule("unsupported");
const WRITABLE_PARTS = [
  "href",
  "protocol",
  "username",
  "password",
  "host",
  "hostname",
  "port",
  "pathname",
  "search",
  "hash",
];

// Percent-encode `value` as encodeURIComponent does, and also the characters that match `extraPattern`.
function escape(value, extraPattern) {
  const text = encodeURIComponent(String(value).toWellFormed());
  return extraPattern
    ? text.replace(extraPattern, (character) => `%${character.charCodeAt(0).toString(16).toUpperCase()}`)
    : text;
}

function unescape(text) {
  return text.replace(/(%[\da-f]{2})+/gi, (sequence) =>
    loadModule("bytes").Buffer.from(sequence.replaceAll("%", ""), "hex").toString(),
  );
}

function parseQuery(text, separator = "&", equals = "=") {
  return text
    .split(separator)
    .filter(Boolean)
    .map((field) => {
      const [name, ...rest] = field.replaceAll("+", " ").split(equals);
      return [unescape(name), unescape(rest.join(equals))];
    });
}

class URLSearchParams extends Pairs {
  constructor(source) {
    super();
    this._extend(typeof source === "string" ? parseQuery(source.replace(/^\?/, "")) : (source ?? []));
  }

  get size() {
    return [...this].length;
  }

  sort() {
    this._replace([...this].sort(([a], [b]) => (a > b) - (a < b)));
    this._changed();
  }

  toString() {
    const encodePair = (pair) => pair.map((text) => escape(text, /[!'()~]/g).replaceAll("%20", "+")).join("=");
    return [...this].map(encodePair).join("&");
  }
}

class URL {
  #parts;
  #query;

  constructor(text, base) {
    this.#parts = host.callFunction("parseUrl", String(text), base === undefined ? null : String(base), {});
  }

  static canParse(text, base) {
    try {
      return Boolean(new URL(text, base));
    } catch {
      return false;
    }
  }

  static parse(text, base) {
    return URL.canParse(text, base) ? new URL(text, base) : null;
  }

  static {
    for (const part of WRITABLE_PARTS) {
      Object.defineProperty(this.prototype, part, {
        get() {
          return this.#parts[part];
        },
        set(value) {
          this.#parts = host.callFunction("parseUrl", this.href, null, { [part]: String(value) });
          this.#query?._replace(parseQuery(this.search.slice(1)));
        },
      });
    }
  }

  get origin() {
    return this.#parts.origin;
  }

  get searchParams() {
    if (!this.#query) {
      this.#query = new URLSearchParams(this.search);
      this.#query._changed = () => (this.search = this.#query);
    }
    return this.#query;
  }

  toString() {
    return this.href;
  }

  toJSON() {
    return this.href;
  }
}

const LEGACY_URL_PATTERN =
  /^(?:([a-z][a-z\d+.-]*:)\/\/(?:([^/?#]*)@)?([\w.-]+)(?::(\d+))?(?=[/?#]|$)|(?![a-z\d+.-]+:))([^?#]*)(\?[^#]*)?(#.*)?$/i;

// This is the legacy url.parse of Node.js, which does not normalize the path, and in which a missing part is null.
function parse(text, parseQueryString, slashesDenoteHost) {
  const escaped = text.trim().replace(/[ "'<>^`{|}]/g, (character) => escape(character, /'/));
  const match = !slashesDenoteHost && !text.includes("\\") && LEGACY_URL_PATTERN.exec(escaped);
  if (!match) throwUnsupported("url.parse of this kind of URL");
  const [, scheme, credentials, name, port = null, rawPath, search = null, hash = null] = match;
  const [protocol, hostname] = [scheme?.toLowerCase() ?? null, name?.toLowerCase() ?? null];
  const hostAndPort = port ? `${hostname}:${port}` : hostname;
  const pathname = rawPath || (/^(https?|wss?|ftp):/.test(protocol) ? "/" : null);
  const path = (pathname ?? "") + (search ?? "") || null;
  const query = search?.slice(1) ?? null;
  const origin = protocol ? `${protocol}//${credentials ? `${credentials}@` : ""}${hostAndPort}` : "";
  return {
    protocol,
    slashes: protocol ? true : null,
    auth: credentials ? decodeURIComponent(credentials) : null,
    host: hostAndPort,
    port,
    hostname,
    hash,
    search,
    query: parseQueryString ? loadModule("query").querystring.parse(query) : query,
    pathname,
    path,
    href: origin + (path ?? "") + (hash ?? ""),
  };
}

function resolve(base, text) {
  if (!URL.canParse(base)) throwUnsupported("url.resolve with a relative base");
  return new URL(text, base).href;
}

const url = { URL, URLSearchParams, parse, resolve };
defineUnsupported(
  url,
  "url",
  `URLPattern Url domainToASCII domainToUnicode fileURLToPath fileURLToPathBuffer format pathToFileURL resolveObject
  urlToHttpOptions`,
);
defineUnsupported(URL, "URL", "createObjectURL revokeObjectURL");

return { URL, URLSearchParams, url, escape, unescape, parseQuery };
