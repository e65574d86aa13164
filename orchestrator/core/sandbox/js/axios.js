// This file implements the request methods, instances and errors of axios on top of fetch.

const { Blob, Buffer, isBytes } = loadModule("bytes");
const { FormData, Headers, fetch } = loadModule("fetch");
const { Pairs } = loadModule("pairs");
const { defineUnsupported, rejectOptions, throwUnsupported } = loadModule("unsupported");

const METHODS = ["get", "delete", "head", "options", "post", "put", "patch"];
const HEADER_GROUPS = ["common", ...METHODS];

class AxiosError extends Error {
  name = "AxiosError";
  isAxiosError = true;
}

function buildUrl({ url = "", baseURL, params, paramsSerializer }) {
  const isRelative = baseURL && !/^[a-z][a-z\d+.-]*:\/\//i.test(url);
  const fullUrl = isRelative ? [baseURL.replace(/\/+$/, ""), url.replace(/^\/+/, "")].filter(Boolean).join("/") : url;
  if (!params) return fullUrl;
  const serialize =
    paramsSerializer?.serialize ?? (typeof paramsSerializer === "function" ? paramsSerializer : encodeParams);
  rejectOptions(paramsSerializer, "axios paramsSerializer", "dots encode indexes");
  const query = serialize(params);
  return query ? `${fullUrl}${String(fullUrl).includes("?") ? "&" : "?"}${query}` : fullUrl;
}

// An array of primitive values at the top level has empty brackets, and any other array has indices.
function encodeQuery(fields) {
  if (fields instanceof Pairs) return String(fields);
  const encodeField = ([name, value]) => {
    const isFlat = Array.isArray(value) && value.every((item) => typeof item !== "object" || item instanceof Date);
    const options = { arrayFormat: isFlat ? "brackets" : "indices", skipNulls: true, format: "RFC1738" };
    return loadModule("query").qs.stringify({ [isFlat ? name.replace(/\[\]$/, "") : name]: value }, options);
  };
  return Object.entries(fields).map(encodeField).filter(Boolean).join("&");
}

const encodeParams = (params) => encodeQuery(params).replace(/%(3A|24|2C)/g, decodeURIComponent);

function toJsonText(text) {
  try {
    JSON.parse(text);
    return text.trim();
  } catch {
    return JSON.stringify(text);
  }
}

function encodeData(data, headers) {
  if (data === undefined || data === null || data instanceof Pairs || data instanceof Blob || isBytes(data))
    return data;
  if (!headers.has("content-type")) {
    headers.set("content-type", typeof data === "string" ? "application/x-www-form-urlencoded" : "application/json");
  }
  const type = headers.get("content-type");
  if (typeof data === "string") return type.includes("application/json") ? toJsonText(data) : data;
  if (type.includes("x-www-form-urlencoded")) return encodeQuery(data);
  if (!type.includes("multipart/form-data")) return JSON.stringify(data);
  const form = new FormData();
  form._extend(data);
  return form;
}

async function readData(response, responseType) {
  if (responseType === "arraybuffer") return response.buffer();
  if (responseType === "stream") throwUnsupported("The axios responseType stream");
  const text = await response.text();
  try {
    return responseType === "text" ? text : JSON.parse(text);
  } catch {
    return text;
  }
}

async function sendRequest(config) {
  // The error is created before the first await, while the stack still contains the caller's line.
  const axiosError = Object.assign(new AxiosError(), { config });
  rejectOptions(config, "axios", "adapter cancelToken responseEncoding transformRequest transformResponse");
  const { method, auth, signal, timeout } = config;
  const headers = new Headers({ accept: "application/json, text/plain, */*" });
  for (const [name, value] of Object.entries(config.headers)) {
    if (value !== undefined && value !== null && value !== false) headers.set(name, value);
  }
  if (auth) headers.set("authorization", `Basic ${Buffer.from(`${auth.username}:${auth.password ?? ""}`).toBase64()}`);

  const body = encodeData(config.data, headers);
  const fetchResponse = await fetch(buildUrl(config), { method, headers, body, signal, timeout }).catch(
    ({ message, type }) => {
      const failure = { message, code: "ERR_NETWORK", request: {} };
      if (type === "request-timeout") {
        Object.assign(failure, {
          code: "ECONNABORTED",
          message: timeout ? `timeout of ${timeout}ms exceeded` : message,
        });
      }
      if (signal?.aborted) Object.assign(failure, { code: "ERR_CANCELED", message: "canceled", name: "CanceledError" });
      throw Object.assign(axiosError, failure);
    },
  );
  const { status, statusText } = fetchResponse;
  const data = await readData(fetchResponse, config.responseType);
  const responseHeaders = Object.fromEntries(fetchResponse.headers);
  Object.defineProperty(responseHeaders, "get", { value: (name) => responseHeaders[name.toLowerCase()] });
  // Flowise's sandbox overrides validateStatus, so every status resolves.
  return Object.defineProperty({ status, statusText, data, headers: responseHeaders }, "config", { value: config });
}

function mergeConfig(defaults, config) {
  const merged = { ...defaults, ...config, headers: { ...defaults.headers, ...config?.headers } };
  for (const group of HEADER_GROUPS)
    merged.headers[group] = { ...defaults.headers?.[group], ...config?.headers?.[group] };
  if (defaults.params && config?.params?.constructor === Object)
    merged.params = { ...defaults.params, ...config.params };
  return merged;
}

// Return `config` with the headers of the groups that apply to its method.
function flattenHeaders(config) {
  const method = (config.method ?? "get").toLowerCase();
  const ungrouped = Object.entries(config.headers).filter(([name]) => !HEADER_GROUPS.includes(name));
  const headers = { ...config.headers.common, ...config.headers[method], ...Object.fromEntries(ungrouped) };
  return { ...config, method, headers };
}

function createInstance(defaults) {
  const axios = (urlOrConfig, config) => {
    const requestConfig = typeof urlOrConfig === "string" ? { ...config, url: urlOrConfig } : urlOrConfig;
    return sendRequest(flattenHeaders(mergeConfig(axios.defaults, requestConfig)));
  };
  defineUnsupported(
    axios,
    "axios",
    `Axios AxiosHeaders Cancel CancelToken CanceledError HttpStatusCode formToJSON getAdapter getUri interceptors
    mergeConfig patchForm postForm putForm query toFormData`,
  );
  for (const method of ["get", "delete", "head", "options"]) {
    axios[method] = (url, config) => axios({ ...config, method, url });
  }
  for (const method of ["post", "put", "patch"]) {
    axios[method] = (url, data, config) => axios({ ...config, method, url, data });
  }
  return Object.assign(axios, {
    AxiosError,
    all: (promises) => Promise.all(promises),
    create: (config) => createInstance(mergeConfig(axios.defaults, config)),
    default: axios,
    defaults: mergeConfig(defaults),
    isAxiosError: (error) => error instanceof AxiosError,
    isCancel: (error) => error?.code === "ERR_CANCELED",
    request: axios,
    spread: (callback) => (values) => callback(...values),
  });
}

return { axios: createInstance({}) };
