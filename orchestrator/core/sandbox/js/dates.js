// This file provides moment. It adds to the packaged release what later ones added or changed.

const { defineUnsupported, throwUnsupported } = loadModule("unsupported");
const { countMonths } = loadModule("dayjs");
const library = loadModule("moment");
const { fn } = library;
const durationPrototype = library.duration.fn;
library.suppressDeprecationWarnings = true;

const ISO_PATTERN =
  /^\s*(\d{4})(?:-?(\d\d)(?:-?(\d\d))?)?(?:[T ](\d\d)(?::?(\d\d)(?::?(\d\d)(?:[.,](\d+))?)?)?(?:\s*(Z|[+-]\d\d(?::?\d\d)?))?)?$/;
const SET_ORDER = ["year", "quarter", "month", "week", "isoWeek", "date", "day", "weekday", "isoWeekday"];
const PLURAL_UNITS = ["years", "months", "date", "hours", "minutes", "seconds", "milliseconds"];
const FORMAT_TOKEN = /\[[^[]*\]|\\.|Y+|kk?|S+|Qo|N+|y+o?|LTS/g;
// The data of these tokens has changed in most locales other than English.
const LOCALIZED_TOKEN = /[LlaAwe]|gg|[DdMQW]o|(?<!M)MMM(?!M)|(?<!d)ddd?(?!d)/;
const padNumber = (number, width) => String(number).padStart(width, "0");

// Replace the method `name` of `target` with `wrapper`, which receives the original as its first argument.
function wrapMethod(target, name, wrapper) {
  const original = target[name];
  target[name] = function (...args) {
    return wrapper.call(this, original.bind(this), ...args);
  };
}

// Return the arguments with which the packaged release parses `input` as the current one does.
function normalizeArguments(input, format, ...rest) {
  if (format === library.ISO_8601 || format === undefined) {
    const match = typeof input === "string" && ISO_PATTERN.exec(input);
    if (match) {
      const [, year, month = "01", day = "01", hour = "00", minute = "00", second = "00", fraction = "", zone] = match;
      const offset = zone?.length === 3 ? `${zone}:00` : (zone ?? "");
      return [`${year}-${month}-${day}T${hour}:${minute}:${second}.${fraction.padEnd(3, "0").slice(0, 3)}${offset}`];
    }
    if (typeof input === "string" && /^\d{4}-?(W\d|\d{3}$)/.test(input) && !input.includes("-")) {
      throwUnsupported(`Parsing ${input} with moment`);
    }
    const isCollection = Array.isArray(input) || input?.constructor === Object;
    if (isCollection && !Object.keys(input).length) return [];
  }
  if (typeof format === "string" && /k|S{4}|(?<!Y)Y(?!Y)/.test(format.replace(/\[.*?\]/g, ""))) {
    throwUnsupported(`Parsing with the moment format ${format}`);
  }
  return [input, format, ...rest];
}

// Return whether `input` names another weekday than that of its date, which makes it invalid in the current release.
function hasWeekdayMismatch(input, format) {
  const tokens = typeof format === "string" ? format.replace(/\[.*?\]/g, "") : "";
  if (typeof input !== "string" || !tokens.includes("dd") || !tokens.includes("D")) return false;
  const weekday = /\b(su|mo|tu|we|th|fr|sa)/i.exec(input)?.[0];
  if (!weekday || library.locale() !== "en") throwUnsupported("Parsing a weekday outside English with moment");
  const parsed = library.utc(input, format);
  const writtenDate = parsed.subtract(parsed._tzm ?? 0, "minutes");
  return writtenDate.format("dd").toLowerCase() !== weekday.toLowerCase();
}

const createParser =
  (parse) =>
  (...args) =>
    hasWeekdayMismatch(...args) ? library.invalid({ weekdayMismatch: true }) : parse(...normalizeArguments(...args));

const moment = Object.assign(createParser(library), library, {
  utc: createParser(library.utc),
  parseZone: (...args) => moment(...args).parseZone(),
  duration: Object.assign((amount, unit) => {
    const isNumeric = typeof amount === "string" && !isNaN(amount);
    return library.duration(isNumeric ? Number(amount) : amount, /^(W|isoweeks?)$/i.test(unit) ? "week" : unit);
  }, library.duration),
  isDate: (value) => value instanceof Date,
  now: Date.now,
});
moment.prototype = fn;
const toMoment = (value) => (library.isMoment(value) ? value : moment(value));

function requireEnglish(value, name) {
  const locale = value.locale();
  if (locale !== "en") throwUnsupported(`moment's ${name} in the locale ${locale}`);
}

wrapMethod(fn, "format", function (format, pattern) {
  if (!pattern) return format(this.isUtc() ? "YYYY-MM-DDTHH:mm:ss[Z]" : undefined);
  const token = LOCALIZED_TOKEN.exec(pattern.replace(/\[.*?\]/g, ""))?.[0];
  if (token) requireEnglish(this, `format token ${token}`);
  const expandToken = (text) => {
    if (text[0] === "k") return `[${padNumber(this.hour() || 24, text.length)}]`;
    if (text[0] === "S") return `[${padNumber(this.millisecond(), 3).padEnd(9, "0").slice(0, text.length)}]`;
    if (text === "YYY") throwUnsupported("The moment format token YYY");
    if (text === "LTS") return "h:mm:ss A";
    if (text === "Qo") return `[${this.localeData().ordinal(this.quarter())}]`;
    if (text === "Y" || /^y+$/.test(text)) return "YYYY";
    if (/^N+$/.test(text)) return `[${text.length === 4 ? "Anno Domini" : "AD"}]`;
    return text;
  };
  return format(pattern.replace(FORMAT_TOKEN, expandToken));
});

wrapMethod(fn, "diff", function (diff, value, unitName, keepsFraction) {
  const [other, unit] = [toMoment(value), library.normalizeUnits(unitName)];
  if (!this.isValid() || !other.isValid()) return NaN;
  const monthCount = { year: 12, quarter: 3, month: 1 }[unit];
  if (!monthCount) return diff(other, unit, keepsFraction);
  const result = countMonths(this._isUTC ? other.clone().zone(this.zone()) : other.clone().local(), this) / monthCount;
  return keepsFraction ? result : Math.trunc(result) + 0;
});

wrapMethod(fn, "set", function (set, unit, value) {
  if (typeof unit !== "object") return set(unit, value);
  const getRank = ([name]) => SET_ORDER.indexOf(library.normalizeUnits(name)) >>> 0;
  for (const entry of Object.entries(unit).sort((a, b) => getRank(a) - getRank(b))) set(...entry);
  return this;
});

// Days and months are rounded to whole numbers, and larger units are applied first.
for (const name of ["add", "subtract"]) {
  wrapMethod(fn, name, function (add, amount, unit) {
    const duration = typeof amount === "string" && isNaN(amount) && unit ? [unit, amount] : [amount, unit];
    const { _milliseconds, _days, _months } = moment.duration(...duration);
    const round = (value) => Math.sign(value) * Math.round(Math.abs(value));
    add({ months: round(_months) });
    add({ days: round(_days) });
    return add({ milliseconds: _milliseconds });
  });
}

for (const name of ["startOf", "endOf"]) {
  wrapMethod(fn, name, function (method, unitName) {
    const unit = library.normalizeUnits(unitName);
    return unit && unit !== "millisecond" ? method(unit === "date" ? "day" : unit) : this;
  });
}

for (const name of ["isAfter", "isBefore", "isSame"]) {
  wrapMethod(fn, name, function (compare, value, unit) {
    const other = toMoment(value);
    return this.isValid() && other.isValid() && compare(other, unit);
  });
}

wrapMethod(fn, "year", function (year, value) {
  if (value === undefined) return year();
  const day = this.date();
  this.date(1);
  return year(value).date(Math.min(day, this.daysInMonth()));
});

wrapMethod(fn, "from", function (from, value, omitsSuffix) {
  const other = toMoment(value);
  return this.isValid() && other.isValid() ? from(other, omitsSuffix) : "Invalid date";
});

wrapMethod(fn, "calendar", function (calendar, reference, formats) {
  requireEnglish(this, "calendar");
  if (formats || reference?.constructor === Object) throwUnsupported("moment's calendar with formats");
  return calendar(reference ?? undefined);
});

wrapMethod(fn, "toISOString", function (toISOString, keepsOffset) {
  if (!this.isValid()) return null;
  return keepsOffset ? this.format("YYYY-MM-DDTHH:mm:ss.SSSZ") : toISOString();
});

wrapMethod(fn, "utc", function (utc, keepsLocalTime) {
  return keepsLocalTime ? this.utcOffset(0, true) : utc();
});

Object.assign(fn, {
  utcOffset(offset, keepsLocalTime) {
    if (offset === undefined) return -this.zone() || 0;
    const previousOffset = this.utcOffset();
    this.zone(typeof offset === "string" ? offset : -offset);
    return keepsLocalTime ? this.add(previousOffset - this.utcOffset(), "minutes") : this;
  },

  isSameOrAfter(other, unit) {
    return this.isSame(other, unit) || this.isAfter(other, unit);
  },

  isSameOrBefore(other, unit) {
    return this.isSame(other, unit) || this.isBefore(other, unit);
  },

  isBetween(from, to, unit, bounds = "()") {
    const isAfterStart = this[bounds[0] === "[" ? "isSameOrAfter" : "isAfter"](from, unit);
    return isAfterStart && this[bounds[1] === "]" ? "isSameOrBefore" : "isBefore"](to, unit);
  },

  isUtc() {
    return Boolean(this._isUTC) && this.utcOffset() === 0;
  },

  to(other, omitsSuffix) {
    return moment(other).locale(this.locale()).from(this, omitsSuffix);
  },

  toNow(omitsSuffix) {
    return this.to(undefined, omitsSuffix);
  },

  toDate() {
    return new Date(this.valueOf());
  },

  toJSON() {
    return this.toISOString();
  },

  toObject() {
    return Object.fromEntries(PLURAL_UNITS.map((unit) => [unit, this.get(unit)]));
  },
});
fn.isUTC = fn.isUtc;

wrapMethod(durationPrototype, "humanize", function (humanize, withSuffix, thresholds) {
  requireEnglish({ locale: () => this.localeData()._abbr }, "relative time");
  if (thresholds || typeof withSuffix === "object") throwUnsupported("moment's humanize with thresholds");
  return humanize(withSuffix);
});

const DAY_MS = 86_400_000;
const DAYS_PER_MONTH = 146_097 / 4800;
const roundAway = (value) => Math.sign(value) * Math.ceil(Math.abs(value));
const truncate = (value) => Math.trunc(value) + 0;

wrapMethod(durationPrototype, "as", function (convert, unitName) {
  const monthCount = { year: 12, quarter: 3, month: 1 }[library.normalizeUnits(unitName)];
  if (!monthCount) return convert(unitName);
  return (this._months + ((this._days + this._milliseconds / DAY_MS) * 4800) / 146_097) / monthCount;
});

Object.assign(durationPrototype, {
  // The library calls this to distribute a duration over its units.
  _bubble() {
    let { _milliseconds: ms, _days: days, _months: months } = this;
    if (Math.min(ms, days, months) < 0 && Math.max(ms, days, months) > 0) {
      [ms, days, months] = [ms + roundAway(months * DAYS_PER_MONTH + days) * DAY_MS, 0, 0];
    }
    days += truncate(ms / DAY_MS);
    const carriedMonths = truncate(days / DAYS_PER_MONTH);
    Object.assign(this._data, {
      milliseconds: ms % 1000,
      seconds: truncate(ms / 1000) % 60,
      minutes: truncate(ms / 60_000) % 60,
      hours: truncate(ms / 3_600_000) % 24,
      days: days - roundAway(carriedMonths * DAYS_PER_MONTH),
      months: (months + carriedMonths) % 12,
      years: truncate((months + carriedMonths) / 12),
    });
  },

  toISOString() {
    const total = this.asSeconds();
    const formatUnits = (source, units) =>
      Object.entries(units)
        .map(([letter, value]) => (value ? `${source < 0 !== total < 0 ? "-" : ""}${Math.abs(value)}${letter}` : ""))
        .join("");
    const { _milliseconds: ms, _days: days, _months: months } = this;
    const date = formatUnits(months, { Y: truncate(months / 12), M: months % 12 }) + formatUnits(days, { D: days });
    const seconds = Number(((ms % 60_000) / 1000).toFixed(3));
    const time = formatUnits(ms, { H: truncate(ms / 3_600_000), M: truncate(ms / 60_000) % 60, S: seconds });
    return total ? `${total < 0 ? "-" : ""}P${date}${time && `T${time}`}` : "P0D";
  },

  toJSON() {
    return this.toISOString();
  },

  valueOf() {
    return this.asMilliseconds();
  },
});
durationPrototype.toString = durationPrototype.toISOString;

defineUnsupported(moment, "moment", "HTML5_FMT RFC_2822 calendarFormat locales relativeTimeRounding tz updateLocale");
defineUnsupported(
  fn,
  "moment()",
  `creationData eraAbbr eraName eraNarrow eraYear inspect isLocal isoWeeksInISOWeekYear isUtcOffset tz weeksInWeekYear`,
);
defineUnsupported(
  Object.getPrototypeOf(library.localeData()),
  "moment.localeData()",
  `eras erasAbbrRegex erasConvertYear erasNameRegex erasNarrowRegex erasParse firstDayOfWeek firstDayOfYear monthsRegex
  monthsShortRegex weekdaysMinRegex weekdaysRegex weekdaysShortRegex`,
);
defineUnsupported(durationPrototype, "moment.duration()", "asQuarters clone format isValid");

return { moment };
