// Numbers and names as people read them.
const UNITS = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]];
const MISSING = "–";
const grouped = new Intl.NumberFormat("en");
const significant = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const shortened = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });

export const count = (value) => (value == null ? MISSING : grouped.format(value));
export const rounded = (value) => (value == null ? MISSING : significant.format(value));
export const compact = (value) => (value == null ? MISSING : shortened.format(value));
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function duration(ns) {
  if (ns == null) return MISSING;
  const [size, unit] = UNITS.find(([size]) => Math.abs(ns) >= size * 0.9995) ?? UNITS.at(-1);
  const value = ns / size;
  const decimals = size === 1 || Math.abs(value) >= 99.95 ? 0 : Math.abs(value) >= 9.995 ? 1 : 2;
  return `${value.toFixed(decimals)} ${unit}`;
}

/** Every digit of a whole number of nanoseconds, in the unit that suits `like`. */
export function exactDuration(ns, like = ns) {
  const [size, unit] = UNITS.find(([size]) => Math.abs(Number(like)) >= size) ?? UNITS.at(-1);
  const magnitude = BigInt(ns < 0 ? -ns : ns);
  const fraction = String((magnitude % BigInt(size)) + BigInt(size)).slice(1).replace(/0+$/, "");
  const decimals = fraction && `.${fraction.match(/.{1,3}/g).join("\u2009")}`;
  return `${ns < 0 ? "−" : ""}${count(magnitude / BigInt(size))}${decimals} ${unit}`;
}

export function percent(share) {
  if (share == null) return MISSING;
  return share > 0 && share < 0.0005 ? "<0.1%" : `${(share * 100).toFixed(1)}%`;
}

export function signed(format, value) {
  if (value == null) return MISSING;
  const size = format(Math.abs(value)).replace("<0.1", "0.0");
  return /[1-9]/.test(size) ? (value < 0 ? "−" : "+") + size : size;
}

/** Spells out control characters, which would otherwise vanish or reorder the text around them. */
export function printable(text) {
  const spelled = (char) => {
    const code = char.codePointAt(0);
    const [mark, digits] = code < 0x100 ? ["x", 2] : ["u", 4];
    return { "\n": "\\n", "\r": "\\r", "\t": "\\t" }[char] ?? `\\${mark}${code.toString(16).padStart(digits, "0")}`;
  };
  return (text ?? "").replace(/[\p{Cc}\p{Bidi_Control}]/gu, spelled);
}

/** Cuts the middle out, since layer names tend to differ at their ends. */
export function clipped(text, most) {
  const half = Math.floor((most - 1) / 2);
  return text.length <= most ? text : `${text.slice(0, most - 1 - half)}…${text.slice(text.length - half)}`;
}

export const matches = (name, text) => (name ?? "").toLowerCase().includes(text.toLowerCase());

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
