// Light or dark: the system's choice, until the user makes another.
import { useEffect, useState } from "preact-hooks";

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (prefersDark.matches ? "dark" : "light");

export function useTheme() {
  const [theme, setTheme] = useState(systemTheme);
  useEffect(() => prefersDark.addEventListener("change", () => setTheme(systemTheme())), []);
  // Set at once, because the timeline reads its colours from the page as it renders.
  document.documentElement.dataset.theme = theme;
  return { theme, switchTheme: () => setTheme(theme === "dark" ? "light" : "dark") };
}

export function themeColours() {
  const style = getComputedStyle(document.documentElement);
  const names = ["surface", "sunken", "line", "text", "muted", "faint", "accent", "inference", "damaged", "font"];
  return Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
}
