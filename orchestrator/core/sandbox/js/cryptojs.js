// This file implements the hashes, HMACs and encodings of crypto-js.

const { Buffer, TextDecoder } = loadModule("bytes");
const { crypto } = loadModule("crypto");
const { defineUnsupported } = loadModule("unsupported");

class WordArray {
  constructor(bytes) {
    Object.defineProperty(this, "bytes", { value: bytes, writable: true });
    this.#update();
  }

  #update() {
    const view = new DataView(Buffer.concat([this.bytes, Buffer.alloc(3)]).buffer);
    this.words = Array.from({ length: Math.ceil(this.bytes.length / 4) }, (_, index) => view.getInt32(4 * index));
    this.sigBytes = this.bytes.length;
  }

  clone() {
    return new WordArray(this.bytes);
  }

  concat(other) {
    this.bytes = Buffer.concat([this.bytes, other.bytes]);
    this.#update();
    return this;
  }

  toString(encoder = enc.Hex) {
    return encoder.stringify(this);
  }
}

const getBytes = (value) => value.bytes ?? Buffer.from(value);
const createEncoder = (encoding) => ({
  parse: (text) => new WordArray(Buffer.from(text, encoding)),
  stringify: ({ bytes }) => bytes.toString(encoding),
});

const enc = {
  Base64: createEncoder("base64"),
  Base64url: createEncoder("base64url"),
  Hex: createEncoder("hex"),
  Latin1: createEncoder("latin1"),
  Utf8: {
    ...createEncoder("utf8"),
    stringify: ({ bytes }) => new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes),
  },
};
const CryptoJS = { enc };

for (const name of ["MD5", "SHA1", "SHA224", "SHA256", "SHA384", "SHA512"]) {
  const computeDigest = (hasher, message) => new WordArray(hasher.update(getBytes(message)).digest());
  CryptoJS[name] = (message) => computeDigest(crypto.createHash(name), message);
  CryptoJS[`Hmac${name}`] = (message, key) => computeDigest(crypto.createHmac(name, getBytes(key)), message);
}
defineUnsupported(enc, "crypto-js enc", "Utf16 Utf16BE Utf16LE");
defineUnsupported(
  CryptoJS,
  "crypto-js",
  `AES Blowfish DES EvpKDF HmacRIPEMD160 HmacSHA3 PBKDF2 RC4 RC4Drop RIPEMD160 Rabbit RabbitLegacy SHA3 TripleDES
  algo format kdf lib mode pad x64`,
);

return { CryptoJS };
