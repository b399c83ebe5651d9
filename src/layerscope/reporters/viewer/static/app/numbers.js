// Small arithmetic that the views share. A list may be too long to spread into Math.min or Math.max.
export const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
export const greatest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
export const sum = (values) => values.reduce((total, value) => total + (value ?? 0), 0);
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** The smallest of 1, 2, 5, 10, 20... that is at least `step`. */
export function roundStep(step) {
  const power = 10 ** Math.floor(Math.log10(Math.max(step, 1)));
  return power * [1, 2, 5, 10].find((factor) => power * factor >= step);
}

export function ticks(low, high, most) {
  const step = roundStep((high - low) / most);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}
