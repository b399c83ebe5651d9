// Look-ups over the subject: one trace, or two and their diff.
import { categories } from "app/palette.js";

export function openModel(subject) {
  const runs = subject.runs.map((run) => {
    const layers = new Map();
    for (const network of run.networks) {
      for (const layer of network.layers) layers.set(layer.id, Object.assign(layer, { network: network.id }));
    }
    return { ...run, layers };
  });
  const layers = runs.flatMap((run) => [...run.layers.values()]);
  // Each change knows its layer on both sides, and each of those layers knows the change.
  for (const change of subject.diff?.networks.flatMap((network) => network.layers) ?? []) {
    change.sides = change.ids.map((id, side) => runs[side].layers.get(id));
    for (const layer of change.sides) if (layer) layer.change = change;
  }
  const colours = { operator: categories(layers, "operator"), backend: categories(layers, "backend") };
  return { ...subject, runs, colours };
}

export const networkDiff = (model, side, network) =>
  model.diff?.networks.find((each) => each.ids[side] === network?.id);

export const isConstant = (layer) => layer.role === "constant";

/** Time spent queueing for a GPU, or waiting for it, has no share and must not be ranked. */
export const rankedCost = (layer) => (layer.share == null ? null : layer.self_ns);

/** The statistics of such a layer include the layers inside it. Its share does not. */
export const encloses = (layer) => layer.self_ns !== layer.total_ns;

export const byCost = (a, b) => (rankedCost(b) ?? -1) - (rankedCost(a) ?? -1);
