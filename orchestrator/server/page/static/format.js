// These functions format numbers and values for display.

export const formatCount = (quantity, noun) => `${quantity.toLocaleString("en")} ${noun}${quantity === 1 ? "" : "s"}`;

export function formatDuration(seconds) {
  if (seconds < 0.001) return "<1 ms";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return seconds < 60 ? `${seconds.toFixed(1)} s` : `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
}

export const formatTimestamp = (seconds) =>
  new Date(seconds * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

export const formatValue = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

export const isEmpty = (value) =>
  value == null || value === "" || (typeof value === "object" && !Object.keys(value).length);

export const countTokens = (steps) =>
  steps.reduce((sum, { usage }) => sum + (usage ? usage.input_tokens + usage.output_tokens : 0), 0);

export const joinWithDots = (...parts) => parts.filter(Boolean).join(" · ");
