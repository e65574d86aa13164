// This file implements the hashes, HMACs and random values of the crypto and uuid modules.

const { Buffer, toBytes } = loadModule("bytes");
const { EMITTER_METHODS, defineUnsupported, rejectOptions } = loadModule("unsupported");

const hashPrototype = defineUnsupported({}, "Hash", EMITTER_METHODS);
defineUnsupported(
  hashPrototype,
  "Hash",
  `compose copy cork destroy drop end every filter find flatMap forEach isPaused iterator map pause pipe push read
  reduce resume setDefaultEncoding setEncoding some take toArray uncork unpipe unshift wrap write`,
);

function createHasher(algorithm, key) {
  const name = algorithm.toLowerCase().replace(/^sha-/, "sha").replace("-", "_");
  const parts = [];
  const hasher = {
    update(data, encoding) {
      parts.push(Buffer.from(toBytes(data, encoding)));
      return this;
    },

    digest(encoding) {
      const digest = Buffer.from(host.callFunction("digest", name, Buffer.concat(parts).toBase64(), key), "base64");
      return encoding ? digest.toString(encoding) : digest;
    },
  };
  return Object.setPrototypeOf(hasher, hashPrototype);
}

function randomBytes(size, callback) {
  const bytes = Buffer.from(host.callFunction("random", size), "base64");
  return callback ? void setTimeout(callback, 0, null, bytes) : bytes;
}

function randomUUID() {
  const bytes = randomBytes(16);
  bytes[6] = (bytes[6] & 0x0f) | 0x40;
  bytes[8] = (bytes[8] & 0x3f) | 0x80;
  return bytes.toHex().replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

const crypto = {
  createHash: (algorithm) => createHasher(algorithm, null),
  createHmac: (algorithm, key) => createHasher(algorithm, toBytes(key).toBase64()),
  randomBytes,
  randomUUID,

  timingSafeEqual(a, b) {
    if (a.length !== b.length) throw new RangeError("Input buffers must have the same byte length");
    return !a.reduce((sum, byte, index) => sum | (byte ^ b[index]), 0);
  },

  getRandomValues(array) {
    toBytes(array).set(randomBytes(array.byteLength));
    return array;
  },
};

const UUID_PATTERN = /^([\da-f]{8}-[\da-f]{4}-[1-8][\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12}|[0-]{36}|[f-]{36})$/i;
const uuid = {
  NIL: "00000000-0000-0000-0000-000000000000",
  MAX: "ffffffff-ffff-ffff-ffff-ffffffffffff",
  validate: (text) => typeof text === "string" && UUID_PATTERN.test(text),

  v4(options) {
    rejectOptions(options, "uuid", "random rng");
    return randomUUID();
  },
};

defineUnsupported(uuid, "uuid", "parse stringify v1 v1ToV6 v3 v5 v6 v6ToV1 v7 version");
defineUnsupported(
  crypto,
  "crypto",
  `Certificate Cipheriv Decipheriv DiffieHellman DiffieHellmanGroup ECDH Hash Hmac KeyObject Sign Verify
  X509Certificate argon2 argon2Sync checkPrime checkPrimeSync constants createCipheriv createDecipheriv
  createDiffieHellman createDiffieHellmanGroup createECDH createMac createPrivateKey createPublicKey createSecretKey
  createSign createVerify decapsulate diffieHellman encapsulate generateKey generateKeyPair generateKeyPairSync
  generateKeySync generatePrime generatePrimeSync getCipherInfo getCiphers getCurves getDiffieHellman getFips
  getHashes getMacs hash hkdf hkdfSync parsePKCS12 pbkdf2 pbkdf2Sync privateDecrypt privateEncrypt prng
  pseudoRandomBytes publicDecrypt publicEncrypt randomFill randomFillSync randomInt randomUUIDv7 rng scrypt
  scryptSync secureHeapUsed setEngine setFips sign subtle verify webcrypto`,
);

return { crypto, uuid };
