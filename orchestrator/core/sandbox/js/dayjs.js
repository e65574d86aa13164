// This file implements Day.js without plugins, in English and in the local time zone.

const { defineUnsupported, throwUnsupported } = loadModule("unsupported");

const MONTHS = "January February March April May June July August September October November December".split(" ");
const WEEKDAYS = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday".split(" ");
// These are the arguments of the Date constructor, with the names of their accessors.
const FIELDS = {
  year: "FullYear",
  month: "Month",
  date: "Date",
  hour: "Hours",
  minute: "Minutes",
  second: "Seconds",
  millisecond: "Milliseconds",
};
const SHORT_UNITS = {
  y: "year",
  Q: "quarter",
  M: "month",
  w: "week",
  d: "day",
  D: "date",
  h: "hour",
  m: "minute",
  s: "second",
  ms: "millisecond",
};
const UNIT_MONTHS = { year: 12, quarter: 3, month: 1 };
const UNIT_DAYS = { week: 7, day: 1 };
const UNIT_MS = { hour: 3_600_000, minute: 60_000, second: 1000 };
const LOCAL_DATE_PATTERN = /^(\d{4})[-/]?(\d\d?)?[-/]?(\d{0,2})[Tt\s]*(\d\d?)?:?(\d\d?)?:?(\d\d?)?[.:]?(\d+)?$/;
const TOKEN_PATTERN = /\[([^\]]+)]|YYYY|YY|M{1,4}|DD?|d{1,4}|HH?|hh?|a|A|mm?|ss?|ZZ?|SSS/g;

const normalizeUnit = (unit) => SHORT_UNITS[unit] ?? `${unit ?? ""}`.toLowerCase().replace(/s$/, "");
const padNumber = (number, width) => String(number).padStart(width, "0");

function parseDate(value) {
  if (value === undefined) return new Date();
  const match = typeof value === "string" && LOCAL_DATE_PATTERN.exec(value);
  if (!match) return new Date(value instanceof Dayjs ? value.valueOf() : (value ?? NaN));
  const [, year, month = 1, day, hour = 0, minute = 0, second = 0, fraction = "0"] = match;
  return new Date(year, month - 1, day || 1, hour, minute, second, fraction.slice(0, 3));
}

// Return the number of months from `start` to `end`, with a fraction for the incomplete month.
function countMonths(start, end) {
  if (end.date() < start.date()) return -countMonths(end, start);
  const count = (start.year() - end.year()) * 12 + start.month() - end.month();
  const anchor = end.clone().add(count, "month");
  const neighbor = end.clone().add(count + (start < anchor ? -1 : 1), "month");
  return -(count + (start - anchor) / Math.abs(neighbor - anchor)) || 0;
}

class Dayjs {
  constructor(value) {
    this.$d = parseDate(value);
  }

  static {
    for (const unit of [...Object.keys(FIELDS), "day"]) {
      this.prototype[unit] = function (value) {
        return value === undefined ? this.$d[`get${FIELDS[unit] ?? "Day"}`]() : this.set(unit, value);
      };
    }
    for (const name of ["toISOString", "toJSON", "valueOf"]) {
      this.prototype[name] = function () {
        return this.$d[name]();
      };
    }
  }

  get(unit) {
    return this[normalizeUnit(unit)]();
  }

  set(unitName, value) {
    const [unit, date] = [normalizeUnit(unitName), this.toDate()];
    if (unit === "day") return this.set("date", this.date() + (value - this.day()));
    const canOverflow = unit === "year" || unit === "month";
    if (canOverflow) date.setDate(1);
    if (unit in FIELDS) date[`set${FIELDS[unit]}`](value);
    if (canOverflow) date.setDate(Math.min(this.date(), new Dayjs(date).daysInMonth()));
    return new Dayjs(date);
  }

  // As in Day.js, an unknown unit counts as milliseconds.
  add(value, unitName) {
    const [amount, unit] = [Number(value), normalizeUnit(unitName)];
    if (unit === "year" || unit === "month") return this.set(unit, this.get(unit) + amount);
    if (unit in UNIT_DAYS) return this.set("date", this.date() + Math.round(amount * UNIT_DAYS[unit]));
    return new Dayjs(this.valueOf() + amount * (UNIT_MS[unit] ?? 1));
  }

  subtract(value, unit) {
    return this.add(-value, unit);
  }

  // Return the start of the `unitName` that is `offset` units after the current one, minus `offset` milliseconds.
  #getBoundary(unitName, offset) {
    const unit = normalizeUnit(unitName);
    const units = Object.keys(FIELDS);
    const lastIndex = units.indexOf(unit in UNIT_DAYS ? "date" : unit);
    if (lastIndex < 0) return this.clone();
    const fields = units.slice(0, lastIndex + 1).map((name) => this[name]());
    fields[lastIndex] += unit === "week" ? 7 * offset - this.day() : offset;
    return new Dayjs(new Date(fields[0], fields[1] ?? 0, ...fields.slice(2)) - offset);
  }

  startOf(unit) {
    return this.#getBoundary(unit, 0);
  }

  endOf(unit) {
    return this.#getBoundary(unit, 1);
  }

  isAfter(other, unit) {
    return dayjs(other) < this.startOf(unit);
  }

  isBefore(other, unit) {
    return this.endOf(unit) < dayjs(other);
  }

  isSame(other, unit) {
    return this.startOf(unit) <= dayjs(other) && dayjs(other) <= this.endOf(unit);
  }

  diff(value, unitName, keepsFraction) {
    const [other, unit] = [dayjs(value), normalizeUnit(unitName)];
    let result = (this - other) / (UNIT_MS[unit] ?? 1);
    if (unit in UNIT_MONTHS) result = countMonths(other, this) / UNIT_MONTHS[unit];
    if (unit in UNIT_DAYS) {
      result = (result + (this.utcOffset() - other.utcOffset()) * UNIT_MS.minute) / (UNIT_DAYS[unit] * 86_400_000);
    }
    return keepsFraction ? result : Math.trunc(result) + 0;
  }

  format(pattern) {
    if (!this.isValid()) return "Invalid Date";
    const [month, weekday, offset] = [MONTHS[this.month()], WEEKDAYS[this.day()], Math.abs(this.utcOffset())];
    const zone = `${this.utcOffset() < 0 ? "-" : "+"}${padNumber(Math.floor(offset / 60), 2)}:${padNumber(offset % 60, 2)}`;
    const texts = {
      YY: String(this.year()).slice(-2),
      MMM: month.slice(0, 3),
      MMMM: month,
      dd: weekday.slice(0, 2),
      ddd: weekday.slice(0, 3),
      dddd: weekday,
      a: this.hour() < 12 ? "am" : "pm",
      A: this.hour() < 12 ? "AM" : "PM",
      Z: zone,
      ZZ: zone.replace(":", ""),
    };
    const numbers = {
      Y: this.year(),
      M: this.month() + 1,
      D: this.date(),
      d: this.day(),
      H: this.hour(),
      h: this.hour() % 12 || 12,
      m: this.minute(),
      s: this.second(),
      S: this.millisecond(),
    };
    const formatToken = (token, literal) => literal ?? texts[token] ?? padNumber(numbers[token[0]], token.length);
    return (pattern || "YYYY-MM-DDTHH:mm:ssZ").replace(TOKEN_PATTERN, formatToken);
  }

  locale(name) {
    if (name && name !== "en") throwUnsupported(`The dayjs locale ${name}`);
    return name ? this : "en";
  }

  clone() {
    return new Dayjs(this);
  }

  daysInMonth() {
    return this.endOf("month").date();
  }

  isValid() {
    return !Number.isNaN(this.valueOf());
  }

  toDate() {
    return new Date(this.valueOf());
  }

  toString() {
    return this.$d.toUTCString();
  }

  unix() {
    return Math.floor(this.valueOf() / 1000);
  }

  utcOffset() {
    return -this.$d.getTimezoneOffset() || 0;
  }
}

function dayjs(value, format) {
  // Day.js ignores `format` without a plugin, so only a year-first format gives the intended date.
  const hasFormat = typeof format === "string" || Array.isArray(format);
  if (hasFormat && !/^YYYY/.test(format)) throwUnsupported(`Parsing with the dayjs format ${format}`);
  return new Dayjs(value);
}

Object.assign(dayjs, {
  isDayjs: (value) => value instanceof Dayjs,
  locale: (name) => dayjs().locale(name) && "en",
  unix: (seconds) => dayjs(seconds * 1000),
});
defineUnsupported(dayjs, "dayjs", "duration extend max min tz utc");
defineUnsupported(
  Dayjs.prototype,
  "dayjs()",
  `calendar dayOfYear from fromNow isBetween isLeapYear isoWeek isoWeekday isSameOrAfter isSameOrBefore isToday init local
  parse quarter to toNow tz utc week weekday`,
);

return { countMonths, dayjs };
