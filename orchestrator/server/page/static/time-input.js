// A time input edits a time in the user's zone, and exchanges it in FastGPT's format, ISO 8601 with an offset.

import { createElement } from "./dom.js";

const SECONDS_BY_UNIT = { hour: 3600, minute: 60, second: 1 };

/** Return the value of an input for `time`, rounded to `unit` by `round`. A day is used as written, as on the server. */
function toInputValue(time, unit, round = Math.floor) {
  const date = new Date(time || NaN);
  if (isNaN(date)) return "";
  if (unit === "day") return String(time).slice(0, 10);
  const [localSeconds, step] = [date / 1000 - date.getTimezoneOffset() * 60, SECONDS_BY_UNIT[unit] ?? 1];
  return new Date(round(localSeconds / step) * step * 1000).toISOString().slice(0, 19);
}

function toIsoTime(inputValue) {
  const localTime = inputValue + "0000-00-00T00:00:00.000".slice(inputValue.length);
  const offset = -new Date(localTime).getTimezoneOffset();
  const parts = [Math.abs(offset) / 60, Math.abs(offset) % 60].map((part) => String(Math.floor(part)).padStart(2, "0"));
  return `${localTime}${offset < 0 ? "-" : "+"}${parts.join(":")}`;
}

export function createTimeInput({ time_unit: unit, earliest, latest }) {
  const input = createElement("input", {
    type: unit === "day" ? "date" : "datetime-local",
    step: SECONDS_BY_UNIT[unit] ?? 1,
    min: toInputValue(earliest, unit, Math.ceil),
    max: toInputValue(latest, unit) || toInputValue("9999-12-30T00:00", unit),
  });
  return {
    input,
    readValue: () => (input.value ? toIsoTime(input.value) : null),
    writeValue: (time) => (input.value = toInputValue(time, unit)),
    formatValue: () => input.value.replace("T", " "),
  };
}
