// This file implements Intl and the locale methods. Python formats dates and numbers from CLDR data.

const { defineUnsupported, throwUnsupported } = loadModule("unsupported");

const DATE_FIELDS = ["year", "month", "day"];
const TIME_FIELDS = ["hour", "minute", "second"];
// These options raise an error, because ignoring them would silently produce wrong output.
const UNSUPPORTED_OPTIONS = [
  "dayPeriod",
  "fractionalSecondDigits",
  "minimumSignificantDigits",
  "roundingIncrement",
  "roundingMode",
  "roundingPriority",
  "trailingZeroDisplay",
  "signDisplay",
  "unit",
];
const SUPPORTED_VALUES = {
  calendar: /^gregory$/,
  currencyDisplay: /^symbol$/,
  currencySign: /^standard$/,
  hourCycle: /^h(12|23)$/,
  notation: /^(standard|compact)$/,
  numberingSystem: /^latn$/,
};

const ROOT_COLLATION_LOCALES = /^(de|en|es|fr|id|it|ms|nl|pt|ru|ko)(-[a-z]{2})?$/i;
const SYMBOL_ORDER = "\t\n\r _-–—,;:!?.'‘’\"“”()[]{}@*/\\&#%`^+<=>|~$£¥€";
const BASE_LETTERS = { ß: "ss", æ: "ae", œ: "oe", ø: "o", ł: "l", đ: "d" };

function resolveLocale(locales) {
  const [tag = "default"] = [locales ?? []].flat();
  return tag === "default" ? "en-US" : String(tag);
}

function validateOptions(options) {
  for (const [name, value] of Object.entries(options ?? {})) {
    if (value !== undefined && (UNSUPPORTED_OPTIONS.includes(name) || SUPPORTED_VALUES[name]?.test(value) === false)) {
      throw new RangeError(`The option ${name}: ${value} is not available in the sandbox`);
    }
  }
  return { ...options };
}

// Add the `defaults` fields unless `options` already selects a style or one of `fields`.
function addDefaultFields(options, fields, defaults) {
  const hasField = [...fields, "dateStyle", "timeStyle"].some((name) => options?.[name]);
  return { ...options, ...Object.fromEntries(hasField ? [] : defaults.map((name) => [name, "numeric"])) };
}

// These three are functions, not classes, because scripts also call them without `new`.
function DateTimeFormat(locales, requestedOptions) {
  const locale = resolveLocale(locales);
  const options = addDefaultFields(
    validateOptions(requestedOptions),
    ["weekday", ...DATE_FIELDS, ...TIME_FIELDS],
    DATE_FIELDS,
  );
  const formatToParts = (date = Date.now()) => {
    if (Number.isNaN(Number(date))) throw new RangeError("Invalid time value");
    return host.callFunction("formatDate", Number(date), locale, options);
  };
  const format = (date) => formatToParts(date).reduce((text, part) => text + part.value, "");
  const resolvedOptions = () => ({
    locale,
    calendar: locale.startsWith("th") ? "buddhist" : "gregory",
    numberingSystem: "latn",
    timeZone: host.callFunction("getLocalTimezone"),
    ...options,
  });
  return defineUnsupported(
    { format, formatToParts, resolvedOptions },
    "Intl.DateTimeFormat",
    "formatRange formatRangeToParts",
  );
}

function NumberFormat(locales, requestedOptions) {
  const options = validateOptions(requestedOptions);
  function format(value) {
    const number = typeof value === "bigint" ? value : Number(value);
    if (!isFinite(Number(number))) return String(number).replace("Infinity", "∞");
    return host.callFunction(
      "formatNumber",
      Object.is(number, -0) ? "-0" : String(number),
      resolveLocale(locales),
      options,
    );
  }
  return defineUnsupported(
    { format },
    "Intl.NumberFormat",
    "formatRange formatRangeToParts formatToParts resolvedOptions",
  );
}

// This is the order of most Western languages: symbols, digits, then letters. Ties are broken by accents and then by case, with
// lower case first.
function Collator(locales, { numeric, sensitivity = "variant", caseFirst, ignorePunctuation } = {}) {
  const locale = resolveLocale(locales);
  if (/^zh/i.test(locale)) throwUnsupported("Sorting by pinyin");
  if (!ROOT_COLLATION_LOCALES.test(locale)) throwUnsupported(`Sorting in the locale ${locale}`);
  if (caseFirst === "upper" || ignorePunctuation) throwUnsupported("Sorting with caseFirst or ignorePunctuation");
  const isSpanish = /^es/i.test(locale);
  const getAccentKey = (text) =>
    text
      .normalize("NFD")
      .toLowerCase()
      .replace(/\d+/g, "0")
      .replace(/\P{M}/gu, (letter) => (letter in BASE_LETTERS ? "\0\u0400" : "\0"))
      .replaceAll("\u0301", "\u02ff");
  const stripAccents = (text) => text.normalize("NFD").replace(/\p{M}/gu, "");
  const getBaseKey = (text) =>
    stripAccents(isSpanish ? text.replace(/ñ/gi, "n\u4e00") : text)
      .toLowerCase()
      .replace(/[ßæœøłđ]/g, (letter) => BASE_LETTERS[letter])
      .replace(/\d+/g, (digits) => (numeric ? digits.padStart(40, "0") : digits))
      .replace(/[^\p{L}\p{N}]/gu, (symbol) => `\0${String.fromCharCode(SYMBOL_ORDER.indexOf(symbol))}${symbol}`);
  const getCaseKey = (text) =>
    stripAccents(text)
      .replace(/\P{L}/gu, "")
      .replace(/./gsu, (letter) => (letter === letter.toLowerCase() ? "0" : "1"));
  const keyFunctions = {
    base: [getBaseKey],
    accent: [getBaseKey, getAccentKey],
    case: [getBaseKey, getCaseKey],
    variant: [getBaseKey, getAccentKey, getCaseKey],
  };
  function compare(first, second) {
    for (const getKey of keyFunctions[sensitivity]) {
      const [a, b] = [getKey(String(first)), getKey(String(second))];
      if (a !== b) return a < b ? -1 : 1;
    }
    return 0;
  }
  return defineUnsupported({ compare }, "Intl.Collator", "resolvedOptions");
}

for (const service of [Collator, DateTimeFormat, NumberFormat]) {
  defineUnsupported(service, `Intl.${service.name}`, "supportedLocalesOf");
}

const createDateFormatter = (fields, defaults) => (date, locales, options) =>
  isNaN(date) ? "Invalid Date" : DateTimeFormat(locales, addDefaultFields(options, fields, defaults)).format(date);

const createCaseConverter = (method) => (text, locales) => {
  const locale = resolveLocale(locales);
  if (/^(az|el|lt|tr)\b/i.test(locale)) throwUnsupported(`Changing case in the locale ${locale}`);
  return text[method]();
};

return {
  Intl: defineUnsupported(
    { Collator, DateTimeFormat, NumberFormat },
    "Intl",
    `DisplayNames DurationFormat ListFormat Locale PluralRules RelativeTimeFormat Segmenter getCanonicalLocales
    supportedValuesOf`,
  ),
  getZoneName: (date) => DateTimeFormat("en-US", { timeZoneName: "long" }).formatToParts(date).at(-1).value,
  convertToInstant: () => throwUnsupported("Date.toTemporalInstant"),
  toLowerCase: createCaseConverter("toLowerCase"),
  toUpperCase: createCaseConverter("toUpperCase"),
  formatArray: (items, ...args) => items.map((item) => item?.toLocaleString(...args)).join(),
  compareStrings: (text, other, locales, options) => Collator(locales, options).compare(text, other),
  formatDate: createDateFormatter(["weekday", ...DATE_FIELDS], DATE_FIELDS),
  formatDateTime: createDateFormatter(["weekday", ...DATE_FIELDS, ...TIME_FIELDS], [...DATE_FIELDS, ...TIME_FIELDS]),
  formatNumber: (number, locales, options) => NumberFormat(locales, options).format(number),
  formatTime: createDateFormatter(TIME_FIELDS, TIME_FIELDS),
};
