// What every view is given: the things that the address selects, and the ways to select others.
const wholeNumber = (text) => (/^-?\d+$/.test(text ?? "") ? Number(text) : null);

// What the address holds about one network, and which means nothing in another.
const OF_A_NETWORK = { inference: null, camera: null, open: null, around: null };

export const groupIn = ({ group }, { groups }) => (groups[wholeNumber(group)] == null ? null : Number(group));

/** A name in the address that does not fit the trace is ignored. */
export function selection(address, model) {
  const { state } = address;
  const side = state.side === "0" ? 0 : model.runs.length - 1;
  const run = model.runs[side];
  const network = run.networkOf.get(wholeNumber(state.network)) ?? run.networks[0];
  const layer = run.layers.get(wholeNumber(state.layer));
  const number = wholeNumber(state.inference);
  const inference = number != null && number >= 0 && number < run.inferences ? number : null;
  const diff = model.diffs.find(({ ids }) => ids[side] === network?.id);
  const hasChanges = diff?.layers.length > 0;

  /** The change that makes `id` the shown network. */
  const toNetwork = (id) => (id === network?.id ? {} : { ...OF_A_NETWORK, network: id });
  const toSide = (to, id) => (to === side ? toNetwork(id) : { ...OF_A_NETWORK, side: to, network: id, time: null });
  return {
    // The details of layers are those of the chosen group.
    ofGroup: model.group == null ? {} : { group: model.groups.indexOf(model.group) },
    isWaiting: model.group !== (model.groups[groupIn(state, model)] ?? null), // for another group's model
    address,
    model,
    colours: model.colours,
    state,
    search: (state.search ?? "").trim(),
    side,
    run,
    network,
    layer,
    inference,
    diff,
    hasChanges,
    show: (view) => address.go({ view }),
    showNetwork(id, onSide = side, group = model.group) {
      const index = model.groups.indexOf(group);
      address.go({ ...toSide(onSide, id), group: index < 0 ? null : index, inference: null, layer: null, time: null });
    },
    showSide: (to) => to !== side && address.go({ ...toSide(to, diff?.ids[to]), layer: layer?.change?.ids[to] }),
    showLayer: (view) => address.go({ ...toNetwork(layer.network), view }),
    selectLayer: (chosen, onSide = side) =>
      address.set({ ...(chosen && toSide(onSide, chosen.network)), layer: chosen?.id }),
    selectInference: (id, chosen) => address.set({ ...toNetwork(id), inference: chosen }),
    /** Brings an inference into view on the timeline, or a layer's part in it. */
    openInference(chosen, inNetwork = network.id, atLayer = null) {
      const place = atLayer ? { time: "layer", layer: atLayer.id } : { time: null };
      address.go({ ...toNetwork(inNetwork), view: "timeline", inference: chosen, ...place });
    },
  };
}
