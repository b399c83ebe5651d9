// Numbers and names as people read them. The functions that text.py has too are tested from one table.
const MISSING = "–";
const TIME_UNITS = ["ns", "µs", "ms", "s"];
const BYTE_UNITS = ["B", "kB", "MB", "GB", "TB"];
const PREFIXES = ["", "k", "M", "G", "T"];
const withDecimals = [0, 1, 2].map((digits) => new Intl.NumberFormat("en", { minimumFractionDigits: digits }));
const sixDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 6 });

export const count = (value) => (value == null ? MISSING : withDecimals[0].format(value));
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

function rounded(value, decimals, scale = 1) {
  const digits = Math.floor((Math.abs(value) * 10 ** decimals) / scale + 0.5);
  return (value < 0 && digits ? "-" : "") + withDecimals[decimals].format(digits / 10 ** decimals);
}

export function significant(value, scale = 1) {
  const size = Math.abs(value) / scale;
  return rounded(value, size < 9.995 ? 2 : size < 99.95 ? 1 : 0, scale);
}

function withUnit(value, units) {
  if (value == null) return MISSING;
  let step = 0;
  while (step < units.length - 1 && Math.abs(value) >= 999.5 * 1000 ** step) step++;
  return `${step ? significant(value, 1000 ** step) : rounded(value, 0)} ${units[step]}`.trimEnd();
}

export const duration = (ns) => withUnit(ns, TIME_UNITS);
export const byteSize = (bytes) => withUnit(bytes, BYTE_UNITS);
export const quantity = (value, unit = "") => withUnit(value, PREFIXES.map((prefix) => prefix + unit));

/** A counter's value, of any size: a small one never reads as 0, and a whole one keeps every digit. */
export const measured = (value) => (Math.abs(value) < 1e5 ? sixDigits.format(value) : rounded(value, 0));

/** Every digit of a whole number of nanoseconds, in the unit that suits `like`. */
export function exactDuration(ns, like = ns) {
  let step = 0;
  while (step < TIME_UNITS.length - 1 && Math.abs(Number(like)) >= 1000 ** (step + 1)) step++;
  const [magnitude, size] = [BigInt(ns < 0 ? -ns : ns), BigInt(1000 ** step)];
  const fraction = String(magnitude % size)
    .padStart(3 * step, "0")
    .replace(/0+$/, "");
  const decimals = fraction && `.${fraction.match(/.{1,3}/g).join("\u2009")}`;
  return `${ns < 0 ? "-" : ""}${count(magnitude / size)}${decimals} ${TIME_UNITS[step]}`;
}

export function percent(share) {
  if (share == null) return MISSING;
  return share > 0 && share < 0.0005 ? "<0.1%" : `${rounded(share * 100, 1)}%`;
}

export function signed(format, value) {
  if (value == null) return MISSING;
  const size = format(Math.abs(value)).replace("<0.1", "0.0");
  return /[1-9]/.test(size) ? (value < 0 ? "-" : "+") + size : size;
}

export const shapesText = (shapes) => shapes.map((shape) => (shape ? `[${shape.join(",")}]` : "?")).join(" ");

/** Spells out control characters, which would otherwise vanish or reorder the text around them. */
export function printable(text) {
  const spelled = (char) => {
    const code = char.codePointAt(0);
    const [mark, digits] = code < 0x100 ? ["x", 2] : code < 0x10000 ? ["u", 4] : ["U", 8];
    return { "\n": "\\n", "\r": "\\r", "\t": "\\t" }[char] ?? `\\${mark}${code.toString(16).padStart(digits, "0")}`;
  };
  return text.replace(/(?! )[\p{C}\p{Z}]/gu, spelled);
}

/** Keeps both ends, since names often differ only in their last words. */
export function shortened(text, width) {
  const letters = [...text];
  if (letters.length <= width) return text;
  const head = Math.floor(width / 3);
  return `${letters.slice(0, head).join("")}…${letters.slice(letters.length - (width - head - 1)).join("")}`;
}

export const matches = (name, text) => (name ?? "").toLowerCase().includes(text.trim().toLowerCase());

/** Leaves out the parts that are false or empty. */
export const joined = (separator, parts) => parts.filter(Boolean).join(separator);
