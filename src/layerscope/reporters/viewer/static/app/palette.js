// Okabe and Ito's colours, which stay apart under every common kind of colour blindness.
const CATEGORIES = ["#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#d55e00"];
export const OTHER = "#a3acb8";

export const STATES = {
  steady: { title: "Steady state", colour: "var(--accent)", shape: "circle" },
  "warm-up": { title: "Warm-up", colour: "var(--faint)", shape: "diamond" },
  damaged: { title: "Incomplete", colour: "var(--slower)", shape: "square" },
  failed: { title: "Failed", colour: "var(--slower)", shape: "cross" },
};

export const groupColour = (index) => CATEGORIES[index] ?? OTHER;

export const VERDICTS = {
  slower: { mark: "▲", colour: "var(--slower)" },
  faster: { mark: "▼", colour: "var(--faster)" },
  added: { mark: "+", colour: "var(--added)" },
  removed: { mark: "−", colour: "var(--added)" },
  unsure: { mark: "?", colour: "var(--faint)" },
  negligible: { mark: "≈", colour: "var(--faint)" },
  same: { mark: "=", colour: "var(--faint)" },
};

/** Colours layers by `field`. The costliest values get a colour each, and the rest share grey. */
export function categories(layers, field) {
  const totals = new Map();
  for (const layer of layers) totals.set(layer[field], (totals.get(layer[field]) ?? 0) + (layer.rankedCost ?? 0));
  const ranked = [...totals.keys()].filter(Boolean).sort((a, b) => totals.get(b) - totals.get(a));
  const colours = new Map(ranked.slice(0, CATEGORIES.length).map((value, rank) => [value, CATEGORIES[rank]]));
  const named = (value) => colours.get(value) ?? OTHER;
  return {
    named,
    of: (layer) => named(layer?.[field]),
    legend: (shown) => {
      const present = new Set(shown.map((layer) => layer[field]));
      const entries = [...colours].filter(([value]) => present.has(value));
      return entries.length < present.size ? [...entries, ["Other", OTHER]] : entries;
    },
  };
}

/** Tints the surface with `colour`, never so far that text on it is hard to read. */
export const tint = (colour, strength) =>
  `color-mix(in oklab, ${colour} ${Math.round(strength * 62)}%, var(--surface))`;
