// The network's layers and connections.
import { useLayoutEffect, useMemo } from "preact-hooks";
import { count, counted } from "app/format.js";
import { useGestures } from "app/gestures.js";
import { useCamera } from "app/graph/camera.js";
import { colouring } from "app/graph/colouring.js";
import { placeGraph } from "app/graph/layout.js";
import { blockChoice, graphOf, neighbourhood } from "app/graph/nodes.js";
import { Picture, labelLines } from "app/graph/picture.js";
import { isConstant, layerMatches } from "app/model.js";
import { SearchBox } from "app/search.js";
import { Checkbox, Choice, Empty, Legend, Link, html, useSize } from "app/ui.js";

const MOST_NODES = 600; // laying out more takes seconds

export function Graph({ app }) {
  if (!app.network?.layers.length) return html`<${Empty} title="No graph">The trace describes no layers.<//>`;
  return html`<${Network} key=${app.network.id} app=${app} />`;
}

function Network({ app }) {
  const { network, state, address, search } = app;
  const layer = app.layer?.network === network.id ? app.layer : null;
  const blocks = useMemo(() => blockChoice(network), [network]);
  const folded = blocks.possible && (state.blocks ? state.blocks === "folded" : blocks.advised);
  const withConstants = state.constants === "shown" || Boolean(layer && isConstant(layer));
  // The address names an open block by one of its layers. The selected layer's block opens, and stays open.
  const opened = (state.open ?? "").split("_").filter(Boolean).map(Number);
  const blockOf = (id) => app.run.layers.get(id)?.block;
  if (folded && layer?.block != null && !opened.map(blockOf).includes(layer.block)) opened.push(layer.id);
  const open = opened.join("_");
  useLayoutEffect(() => address.note({ open }), [open]);
  const graph = useMemo(() => {
    const openBlocks = new Set(opened.map(blockOf));
    return graphOf(network, withConstants, (block) => folded && !openBlocks.has(block));
  }, [network, withConstants, folded, open]);

  const options = [
    ...(app.hasChanges ? [["change", "Change"]] : []),
    ["time", network.hasRun ? "Time" : "MACs"],
    ["backend", "Backend"],
  ];
  const [colourBy] = options.find(([name]) => name === state.tint) ?? options[0];
  const colours = colouring(colourBy, graph.nodes, app);
  function findNext(backwards) {
    const hits = network.layers.filter((each) => layerMatches(each, search)).sort((a, b) => a.id - b.id);
    if (backwards) hits.reverse();
    if (hits.length) app.selectLayer(hits[(hits.findIndex(({ id }) => id === layer?.id) + 1) % hits.length]);
    return hits.length > 0;
  }
  const rearrange = (change) => address.set({ camera: null, around: null, ...change });
  const choose = (node) =>
    node.isBlock
      ? rearrange({ open: [...opened, node.layers[0].id].join("_"), around: node.layers[0].id, layer: null })
      : app.selectLayer(node.layers[0]);
  const notes = [
    !network.connections.length && "This input has no connections, so the arrows show only the order of its layers.",
    colourBy === "change" && app.diff.group && `These are the changes in the group ${app.diff.group}.`,
    graph.shortcuts > 0 && `Not drawn: ${counted(graph.shortcuts, "connection")} that a longer path repeats.`,
    graph.nodes.length > MOST_NODES &&
      `Showing ${MOST_NODES} of ${count(graph.nodes.length)} nodes. Search to find another.`,
  ].filter(Boolean);
  return html`
    <div class="toolbar">
      <${SearchBox} app=${app} label="Search the graph" onFind=${findNext} />
      <${Choice} label="Colour by" options=${options} value=${colourBy} onChange=${(tint) => address.set({ tint })} />
      ${network.layers.some(isConstant) && html`
        <${Checkbox} checked=${!withConstants} onChange=${(fold) => rearrange({ constants: fold ? null : "shown" })}>
          Fold constants
        <//>`}
      ${blocks.possible && html`
        <${Checkbox} checked=${folded} onChange=${(fold) => rearrange({ blocks: fold ? "folded" : "open", open: null })}>
          Fold blocks
        <//>`}
      ${folded && open && html`
        <${Link} onClick=${() => rearrange({ open: null, layer: null })}>Close the open blocks<//>`}
      <span class="spring" />
      <span class="wide-only"><${Legend} entries=${colours.legend} /></span>
      ${network.critical.length > 0 && html`
        <span class="legend wide-only"><span><i class="stroke" />Critical path</span></span>`}
    </div>
    ${notes.length > 0 && html`<p class="banner">${notes.join(" ")}</p>`}
    ${graph.nodes.length > 0 && html`
      <${Drawing} ...${{ app, graph, colourBy }} fill=${colours.fill} onChoose=${choose} />`}`;
}

/** Lays out the graph, or the part of a large one around the layer that the address names. */
function usePlaced({ address }, graph, selected) {
  const costliest = () => graph.nodes.reduce((most, node) => (node.cost > most.cost ? node : most));
  const around = () => graph.nodeOfLayer.get(Number(address.state.around)) ?? costliest();
  let nodes = useMemo(() => neighbourhood(graph, around(), MOST_NODES), [graph, address.state.around]);
  if (selected && !nodes.includes(selected)) {
    address.note({ around: selected.layers[0].id, camera: null });
    nodes = neighbourhood(graph, selected, MOST_NODES);
  }
  // The shape of the window counts only roughly, so that a shared address gives the same layout.
  const aspect = innerWidth > innerHeight ? 2 : 0.6;
  const placed = useMemo(() => placeGraph(nodes, graph.edges, aspect, labelLines), [graph, address.state.around]);
  return { placed, centre: selected ?? around() };
}

function Drawing({ app, graph, colourBy, fill, onChoose }) {
  const { search } = app;
  const { ref, width, height } = useSize();
  const selected = graph.nodeOfLayer.get(app.layer?.id);
  const { placed, centre } = usePlaced(app, graph, selected);
  const { camera, ...moves } = useCamera(app, placed, centre, selected, { width, height });
  const gestures = useGestures(moves);
  const picture = useMemo(
    () => html`<${Picture} ...${{ placed, graph, selected, search, colourBy, fill, onChoose }} />`,
    [placed, selected, search, colourBy],
  );
  const transform = `translate(${width / 2} ${height / 2}) scale(${camera.scale}) translate(${-camera.x} ${-camera.y})`;
  return html`
    <div class="graph" ref=${ref}>
      <svg aria-label="Graph" ...${gestures}>
        <marker id="arrow" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="8" markerHeight="8"
          markerUnits="userSpaceOnUse" orient="auto"><path d="M0 0L8 4L0 8z" fill="context-stroke" /></marker>
        <g transform=${transform}>${picture}</g>
      </svg>
      <div class="choice">
        <button aria-label="Zoom out" onClick=${() => moves.zoom(1.4)}>−</button>
        <button aria-label="Zoom in" onClick=${() => moves.zoom(1 / 1.4)}>+</button>
        <button onClick=${moves.reset}>Fit</button>
      </div>
    </div>`;
}
