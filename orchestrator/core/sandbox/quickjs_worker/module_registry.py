"""Maps each module name that `require` accepts to the file in js/ and the export that implement it."""

MODULES = {
    "@langchain/core/messages": ("messages", "messages"),
    "axios": ("axios", "axios"),
    "buffer": ("bytes", "buffer"),
    "crypto": ("crypto", "crypto"),
    "crypto-js": ("cryptojs", "CryptoJS"),
    "dayjs": ("dayjs", "dayjs"),
    "form-data": ("fetch", "FormData"),
    "lodash": ("utilities", "_"),
    "moment": ("dates", "moment"),
    "node-fetch": ("fetch", "fetch"),
    "qs": ("query", "qs"),
    "querystring": ("query", "querystring"),
    "url": ("url", "url"),
    "uuid": ("crypto", "uuid"),
}

XSTATIC_LIBRARIES = {"lodash": "lodash.min.js", "moment": "moment-with-locales.min.js"}
"""The libraries that are loaded from the XStatic package of the same name instead of js/, with their file names."""
