// The theme follows the system's setting until the user switches it.

const STORAGE_KEY = "orchestrator.theme";
const { dataset } = document.documentElement;

export function restoreTheme() {
  if (localStorage.getItem(STORAGE_KEY)) dataset.theme = localStorage.getItem(STORAGE_KEY);
}

export function toggleTheme() {
  const isDark = dataset.theme ? dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem(STORAGE_KEY, dataset.theme);
}
