// What a node's colour means: its time, its backend, or its change between two files.
import { byCost } from "app/model.js";
import { greatest } from "app/numbers.js";
import { VERDICTS, tint } from "app/palette.js";

const MARKED = ["slower", "faster", "added", "removed"];
const sizeOf = (change) => Math.abs(change?.change_ns ?? 0);

/** A block shows the largest change among its layers. */
export const changeOf = ({ layers }) =>
  layers
    .map(({ change }) => change)
    .filter((change) => MARKED.includes(change?.verdict))
    .sort((a, b) => sizeOf(b) - sizeOf(a))[0];

export function colouring(by, nodes, { colours }) {
  if (by === "backend") {
    const layers = nodes.flatMap((node) => node.layers);
    const legend = colours.backend.legend(layers).map(([label, colour]) => [label, tint(colour, 0.8)]);
    return { fill: (node) => tint(colours.backend.of(node.layers.toSorted(byCost)[0]), 0.8), legend };
  }
  if (by === "change") {
    const changes = new Map(nodes.map((node) => [node, changeOf(node)]));
    const most = greatest([...changes.values()].map(sizeOf)) || 1;
    const shade = (verdict, part) => tint(VERDICTS[verdict].colour, 0.25 + 0.55 * Math.sqrt(part));
    const fill = (node) => {
      const change = changes.get(node);
      return change ? shade(change.verdict, sizeOf(change) / most) : "var(--surface)";
    };
    const present = MARKED.filter((verdict) => [...changes.values()].some((change) => change?.verdict === verdict));
    return { fill, legend: present.map((verdict) => [`${VERDICTS[verdict].mark} ${verdict}`, shade(verdict, 1)]) };
  }
  const most = greatest(nodes.map(({ cost }) => cost)) || 1;
  const heat = (part) => tint("var(--heat)", part ** 0.7);
  return {
    fill: ({ cost }) => heat(cost / most),
    legend: [
      ["Cheap", heat(0.05)],
      ["Half the costliest", heat(0.5)],
      ["Costliest", heat(1)],
    ],
  };
}
