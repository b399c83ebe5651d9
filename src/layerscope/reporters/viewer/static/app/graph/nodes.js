// What the graph draws: a node for each layer, or for each block of layers that is folded.
import { isConstant } from "app/model.js";
import { sum } from "app/numbers.js";

// Past this many layers, a graph that fits the screen cannot be read.
const MOST_UNFOLDED = 150;
const [MOST_INPUTS, MOST_OUTPUTS, MOST_THINNED] = [2, 4, 2000];

/** Whether folding by block is possible, and whether the graph should start so. */
export function blockChoice({ layers }) {
  const working = layers.filter((layer) => !isConstant(layer));
  const nodes = new Set(working.map(({ block, id }) => block ?? id)).size;
  return { possible: nodes > 1 && nodes < working.length, advised: working.length > MOST_UNFOLDED && nodes > 2 };
}

/** In a model that has not run, a layer's work stands in for its time. */
function nodeOf(id, layers, hasRun) {
  const [first] = layers;
  const isBlock = layers.length > 1;
  return {
    id,
    layers,
    isBlock,
    constants: 0,
    label: isBlock ? first.block : first.label,
    short: isBlock ? first.short_block : first.short,
    cost: sum(layers.map((layer) => (hasRun ? layer.rankedCost : layer.macs))),
    share: sum(layers.map(({ share }) => share)),
  };
}

/**
 * A running sum or a mask feeds many later layers, and those edges would bury the graph.
 * So a node with many inputs or outputs loses each edge that a longer path repeats.
 */
function withoutShortcuts(nodes, edges) {
  if (nodes.length > MOST_THINNED) return edges;
  const producers = new Map(nodes.map((node) => [node, []]));
  const outputs = new Map();
  // Folded blocks can feed each other in a circle, so only edges in the order of the layers count.
  for (const { from, to } of edges.filter((edge) => edge.from.layers.at(-1).id < edge.to.layers.at(-1).id)) {
    producers.get(to).push(from);
    outputs.set(from, (outputs.get(from) ?? 0) + 1);
  }
  const indirect = new Map();
  function feedsIndirectly(from, to) {
    if (!indirect.has(to)) {
      const reached = new Set(producers.get(to).flatMap((input) => producers.get(input)));
      for (const each of reached) for (const next of producers.get(each)) reached.add(next);
      indirect.set(to, reached);
    }
    return indirect.get(to).has(from);
  }
  const isCrowded = (from, to) => producers.get(to).length > MOST_INPUTS || outputs.get(from) > MOST_OUTPUTS;
  return edges.filter(
    ({ from, to, kind }) => kind === "critical" || !isCrowded(from, to) || !feedsIndirectly(from, to),
  );
}

/** Ties a node with no connection to the first one inside it, or else to the one around it. */
function nestingEdges(nodes, edges, nodeOfLayer) {
  const connected = new Set(edges.flatMap(({ from, to }) => [from, to]));
  const parentOf = (node) => nodeOfLayer.get(node.layers[0].parent);
  const firstChild = new Map();
  for (const node of nodes.toReversed()) if (parentOf(node) !== node) firstChild.set(parentOf(node), node);
  const tie = (node) => (firstChild.has(node) ? [node, firstChild.get(node)] : [parentOf(node), node]);
  return nodes
    .filter((node) => !connected.has(node))
    .map(tie)
    .filter(([from, to]) => from && from !== to)
    .map(([from, to]) => ({ from, to, kind: "order" }));
}

/** `isFolded(block)` says whether a block is one node. An edge is a pair of nodes. */
export function graphOf({ layers, connections, critical, hasRun }, withConstants, isFolded) {
  const members = new Map();
  for (const layer of layers.toSorted((a, b) => a.id - b.id)) {
    if (isConstant(layer) && !withConstants) continue;
    const id = layer.block != null && isFolded(layer.block) ? `block ${layer.block}` : `layer ${layer.id}`;
    if (!members.has(id)) members.set(id, []);
    members.get(id).push(layer);
  }
  const nodes = [...members].map(([id, own]) => nodeOf(id, own, hasRun));
  const nodeOfLayer = new Map(nodes.flatMap((node) => node.layers.map(({ id }) => [id, node])));
  const step = new Map(critical.map((id, index) => [id, index]));
  const edges = new Map();
  for (const [producer, consumer] of connections) {
    const [from, to] = [nodeOfLayer.get(producer), nodeOfLayer.get(consumer)];
    if (to && !from) to.constants++;
    if (!from || !to || from === to) continue;
    const key = `${from.id}\n${to.id}`;
    const isCritical = step.get(producer) + 1 === step.get(consumer);
    if (isCritical || !edges.has(key)) edges.set(key, { from, to, kind: isCritical ? "critical" : "" });
  }
  const links = withoutShortcuts(nodes, [...edges.values()]);
  const inOrder = nodes.slice(1).map((to, index) => ({ from: nodes[index], to, kind: "order" }));
  const drawn = connections.length ? [...links, ...nestingEdges(nodes, links, nodeOfLayer)] : inOrder;
  const onPath = new Set(critical.map((id) => nodeOfLayer.get(id)));
  return { nodes, edges: drawn, nodeOfLayer, onPath, shortcuts: edges.size - links.length };
}

/** The `most` nodes nearest to `centre` along connections. If those run out, the costliest other node is next. */
export function neighbourhood({ nodes, edges }, centre, most) {
  if (nodes.length <= most) return nodes;
  const neighbours = new Map(nodes.map((node) => [node, []]));
  for (const { from, to } of edges) {
    neighbours.get(from).push(to);
    neighbours.get(to).push(from);
  }
  const reached = new Set();
  for (const start of [centre, ...nodes.toSorted((a, b) => b.cost - a.cost)]) {
    const queue = [start];
    for (const node of queue) {
      if (reached.size === most || reached.has(node)) continue;
      reached.add(node);
      queue.push(...neighbours.get(node));
    }
  }
  return nodes.filter((node) => reached.has(node));
}
