// The network's layers and connections.
import { useLayoutEffect, useMemo, useRef, useState } from "preact-hooks";
import { shortened, count, duration, percent, printable } from "app/format.js";
import { useGestures } from "app/gestures.js";
import { colouring } from "app/graph/colouring.js";
import { NODE, neighbourhood, placeGraph } from "app/graph/layout.js";
import { byCost, isConstant } from "app/model.js";
import { VERDICTS } from "app/palette.js";
import { Choice, Empty, Legend, html, useSize } from "app/ui.js";

const MOST_NODES = 600; // laying out more takes seconds
const [MARGIN, READABLE_SCALE] = [24, 0.55];

/** The layers to draw, their edges, and how many constants were folded into each. */
function foldConstants({ layers, connections }, folded) {
  const shown = layers.filter((layer) => !(folded && isConstant(layer))).sort((a, b) => a.id - b.id);
  const ids = new Set(shown.map(({ id }) => id));
  const constants = new Map();
  for (const [from, to] of connections) if (!ids.has(from)) constants.set(to, (constants.get(to) ?? 0) + 1);
  const edges = connections.length
    ? connections.filter(([from, to]) => ids.has(from) && ids.has(to))
    : shown.slice(1).map((layer, index) => [shown[index].id, layer.id]);
  return { shown, edges, constants };
}

export function Graph({ app }) {
  const [colourBy, setColourBy] = useState(app.diff ? "change" : "time");
  const [folded, setFolded] = useState(!(app.layer && isConstant(app.layer)));
  const { network } = app;
  const graph = useMemo(() => network && foldConstants(network, folded), [network, folded]);
  if (!network?.layers.length) return html`<${Empty} title="No graph">The trace describes no layers.<//>`;
  const colours = colouring(colourBy, graph.shown, app.model);
  const options = [...(app.diff ? [["change", "Change"]] : []), ["time", "Time"], ["backend", "Backend"]];
  const notes = [
    !network.connections.length && "This input has no connections, so the layers are in the order that they first ran.",
    graph.shown.length > MOST_NODES
      && `Showing ${MOST_NODES} of ${count(graph.shown.length)} layers, around the selected or the costliest one.`,
  ];
  return html`
    <div class="toolbar">
      <${Choice} label="Colour by" options=${options} value=${colourBy} onChange=${setColourBy} />
      ${network.layers.some(isConstant) && html`
        <label><input type="checkbox" checked=${folded} onChange=${() => setFolded(!folded)} />Fold constants</label>`}
      <span class="spring" />
      <${Legend} entries=${colours.legend} />
      ${network.critical.length > 0 && html`<span class="legend"><span><i class="stroke" />Critical path</span></span>`}
    </div>
    ${notes.some(Boolean) && html`<p class="banner">${notes.filter(Boolean).join(" ")}</p>`}
    ${graph.shown.length > 0 && html`<${Drawing} app=${app} graph=${graph} colourBy=${colourBy} fill=${colours.fill} />`}`;
}

function Drawing({ app, graph, colourBy, fill }) {
  const [ref, { width, height }] = useSize();
  const [camera, setCamera] = useState({ x: 0, y: 0, scale: 1 });
  const centre = useMemo(
    () => (graph.shown.includes(app.layer) ? app.layer : graph.shown.toSorted(byCost)[0]),
    [graph],
  );
  const placed = useMemo(
    () => width > 0 && placeGraph(neighbourhood(graph.shown, graph.edges, centre, MOST_NODES), graph.edges, width / height),
    [graph, width > 0],
  );
  const centred = (x, y, scale) => ({ x: width / 2 - x * scale, y: height / 2 - y * scale, scale });
  const whole = () => centred(
    placed.width / 2,
    placed.height / 2,
    Math.min((width - 2 * MARGIN) / placed.width, (height - 2 * MARGIN) / placed.height, 1.1),
  );
  const fits = placed && whole().scale >= READABLE_SCALE;
  const moved = useRef(); // once the user has moved this layout, a new width leaves it where it is
  useLayoutEffect(() => {
    if (!placed || moved.current === placed) return;
    const node = placed.nodes.find(({ layer }) => layer === centre);
    setCamera(fits ? whole() : centred(node.x, node.y, 0.8));
  }, [placed, fits && width]);
  // The selected layer stays on screen, also when the panel that describes it takes part of the room.
  useLayoutEffect(() => {
    const node = placed && placed.nodes.find(({ layer }) => layer === app.layer);
    const inside = (at, half, size) => Math.min(Math.max(at, half + MARGIN), size - half - MARGIN);
    if (node) setCamera(({ x, y, scale }) => ({
      x: inside(x + node.x * scale, (NODE.width / 2) * scale, width) - node.x * scale,
      y: inside(y + node.y * scale, (NODE.height / 2) * scale, height) - node.y * scale,
      scale,
    }));
  }, [placed, app.layer, width]);

  const move = (change) => ((moved.current = placed), setCamera(change));
  const zoom = (factor, x = width / 2, y = height / 2) => move((old) => {
    const scale = Math.min(Math.max(old.scale / factor, Math.min(whole().scale, 0.3)), 2.5);
    return { x: x - ((x - old.x) * scale) / old.scale, y: y - ((y - old.y) * scale) / old.scale, scale };
  });
  const reset = () => setCamera(whole());
  const gestures = useGestures({ zoom, reset, pan: (dx, dy) => move((old) => ({ ...old, x: old.x - dx, y: old.y - dy })) });
  const picture = useMemo(
    () => placed && html`<${Picture} ...${{ app, placed, colourBy, fill }} constants=${graph.constants} />`,
    [placed, colourBy, app.layer],
  );
  return html`
    <div class="graph" ref=${ref}>
      <svg aria-label="Graph" ...${gestures}>
        <marker id="arrow" viewBox="0 0 8 8" refX="7" refY="4" markerWidth="8" markerHeight="8"
          markerUnits="userSpaceOnUse" orient="auto"><path d="M0 0L8 4L0 8z" fill="context-stroke" /></marker>
        <g transform="translate(${camera.x} ${camera.y}) scale(${camera.scale})">${picture}</g>
      </svg>
      <div class="choice">
        <button aria-label="Zoom out" onClick=${() => zoom(1.4)}>−</button>
        <button aria-label="Zoom in" onClick=${() => zoom(1 / 1.4)}>+</button>
        <button onClick=${reset}>Fit</button>
      </div>
    </div>`;
}

function caption(layer, colourBy) {
  const { change } = layer;
  if (colourBy === "change" && change) {
    const moved = ["slower", "faster"].includes(change.verdict);
    const times = moved ? [change.before_ns, change.after_ns].map(duration).join(" → ") : change.verdict;
    return `${VERDICTS[change.verdict].mark} ${times}`;
  }
  if (!layer.count) return "not timed";
  if (layer.timing === "queue") return "GPU time not measured";
  const detail = colourBy === "backend" ? shortened(printable(layer.backend ?? "–"), 12) : percent(layer.share);
  return `${duration(layer.median_ns)} · ${detail}`;
}

function Picture({ app, placed, colourBy, fill, constants }) {
  const { critical, connections } = app.network;
  const step = new Map(critical.map((id, index) => [id, index]));
  const edgeClass = ({ from, to }) =>
    !connections.length ? "order" : step.get(from.id) + 1 === step.get(to.id) ? "critical" : "";
  const choose = (layer) => (event) => (event.key ?? "Enter") === "Enter" && app.selectLayer(layer);
  return html`
    ${placed.edges.map((edge) => html`<path class="edge ${edgeClass(edge)}" d=${edge.path} marker-end="url(#arrow)" />`)}
    ${placed.nodes.map(({ layer, x, y }) => html`
      <g class="node ${step.has(layer.id) ? "critical" : ""}" role="button" tabindex="0"
        aria-label=${printable(layer.name)} aria-pressed=${layer === app.layer}
        transform="translate(${x - NODE.width / 2} ${y - NODE.height / 2})"
        onClick=${choose(layer)} onKeyDown=${choose(layer)}>
        <title>${printable(layer.name)}</title>
        <rect width=${NODE.width} height=${NODE.height} rx="7" style=${{ fill: fill(layer) }} />
        <text class="label" x="10" y="18">${shortened(printable(layer.label), 24)}</text>
        <text x="10" y="35">${caption(layer, colourBy)}</text>
        ${constants.has(layer.id) && colourBy !== "change" && html`
          <text class="folded" x=${NODE.width - 8} y="35" text-anchor="end">+${constants.get(layer.id)} const</text>`}
      </g>`)}`;
}
