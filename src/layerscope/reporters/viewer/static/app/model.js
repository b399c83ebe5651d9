// Look-ups over the subject: one trace, or two and their diff.
import { matches } from "app/format.js";
import { categories } from "app/palette.js";

/** In the model of a group, operators and backends keep the colours that they have in the `whole` model. */
export function openModel(subject, whole = null) {
  const runs = subject.runs.map((run) => {
    const layers = new Map();
    for (const network of run.networks) {
      network.hasRun = network.layers.some((layer) => layer.count);
      for (const layer of network.layers) {
        layer.network = network.id;
        // Time spent queueing for a GPU, or waiting for it, has no share and must not be ranked.
        layer.rankedCost = layer.share == null ? null : layer.self_ns;
        layers.set(layer.id, layer);
      }
    }
    return { ...run, layers, networkOf: new Map(run.networks.map((network) => [network.id, network])) };
  });
  const layers = runs.flatMap((run) => [...run.layers.values()]);
  // Each change knows its layer on both sides, and each of those layers knows the change.
  const diffs = comparedGroups(subject);
  for (const diff of diffs) {
    for (const change of diff.layers) {
      change.group = diff.group;
      change.sides = change.ids.map((id, side) => runs[side].layers.get(id));
      for (const layer of change.sides) if (layer) layer.change = change;
    }
  }
  const colours = { operator: categories(layers, "operator"), backend: categories(layers, "backend") };
  return { ...subject, runs, diffs, colours: whole?.colours ?? colours };
}

/** A diff compares each group of inferences apart. Returns one for each network: the chosen group, or the first. */
function comparedGroups({ diff, group }) {
  const chosen = new Map();
  for (const each of diff?.networks.filter(({ ids }) => !ids.includes(null)) ?? []) {
    if (!chosen.has(each.ids[0]) || each.group === group) chosen.set(each.ids[0], each);
  }
  return [...chosen.values()];
}

export const isConstant = (layer) => layer.role === "constant";

/** Only the time to hand its work to a GPU was measured. */
export const isUntimed = (layer) => layer.timing === "queue";

/** The statistics of such a layer include the layers inside it. Its share does not. */
export const encloses = (layer) => layer.self_ns !== layer.total_ns;

export const byCost = (a, b) => (b.rankedCost ?? -1) - (a.rankedCost ?? -1);

/** As in `report --filter`: `#62` is the layer of that number, and other text may be in any of its names. */
export function layerMatches(layer, text) {
  if (/^#\d+$/.test(text)) return text === `#${layer.id}` || layer.name.endsWith(text);
  return [layer.name, layer.label, layer.operator, layer.backend].some((field) => matches(field, text));
}
