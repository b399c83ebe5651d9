// What a node's colour means: its time, its backend, or its change between two files.
import { rankedCost } from "app/model.js";
import { VERDICTS, tint } from "app/palette.js";

const largest = (values) => values.reduce((most, value) => Math.max(most, value ?? 0), 1);

export function colouring(by, layers, { colours }) {
  if (by === "backend") {
    const legend = colours.backend.legend(layers).map(([label, colour]) => [label, tint(colour, 0.8)]);
    return { fill: (layer) => tint(colours.backend.of(layer), 0.8), legend };
  }
  if (by === "change") {
    const most = largest(layers.map(({ change }) => Math.abs(change?.change_ns ?? 0)));
    const marked = ["slower", "faster", "added", "removed"];
    const fill = ({ change }) =>
      marked.includes(change?.verdict)
        ? tint(VERDICTS[change.verdict].colour, 0.25 + 0.55 * Math.sqrt(Math.abs(change.change_ns ?? 0) / most))
        : "var(--surface)";
    const present = marked.filter((verdict) => layers.some(({ change }) => change?.verdict === verdict));
    const legend = present.map((verdict) => [`${VERDICTS[verdict].mark} ${verdict}`, tint(VERDICTS[verdict].colour, 0.8)]);
    return { fill, legend };
  }
  const most = largest(layers.map(rankedCost));
  const heat = (part) => tint("var(--heat)", part ** 0.7);
  return {
    fill: (layer) => heat((rankedCost(layer) ?? 0) / most),
    legend: [["Cheap", heat(0.05)], ["Half the costliest", heat(0.5)], ["Costliest", heat(1)]],
  };
}
