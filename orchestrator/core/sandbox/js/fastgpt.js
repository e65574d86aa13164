// This file implements the globals of FastGPT's code nodes.

const countToken = (text) => Math.ceil(String(text ?? "").length / 4);
const delay = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const strToBase64 = (text, prefix = "") => prefix + loadModule("bytes").toBytes(text).toBase64();

function createHmac(algorithm, secret) {
  const timestamp = String(Date.now());
  const sign = loadModule("crypto")
    .crypto.createHmac(algorithm, secret)
    .update(`${timestamp}\n${secret}`)
    .digest("base64");
  return { timestamp, sign: encodeURIComponent(sign) };
}

async function httpRequest(url, { method, headers, body, timeout, timeoutMs = timeout * 1000 } = {}) {
  const { Headers, fetch } = loadModule("fetch");
  const requestHeaders = new Headers(headers);
  if (body !== undefined && body !== null) {
    if (typeof body !== "string") body = JSON.stringify(body);
    if (!requestHeaders.has("content-type")) requestHeaders.set("content-type", "application/json");
  }
  const response = await fetch(url, { method, headers: requestHeaders, body, timeout: timeoutMs });
  const { status, statusText } = response;
  return { status, statusText, headers: Object.fromEntries(response.headers), data: await response.text() };
}

const helpers = { countToken, createHmac, delay, httpRequest, strToBase64 };

return { ...helpers, SystemHelper: helpers };
