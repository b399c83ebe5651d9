// Places a network's layers from top to bottom, and wraps a long one into columns to fill the screen.
import { Graph, layout } from "dagre";

export const NODE = { width: 184, height: 44 };
const GAP = { rank: 22, node: 20, column: 56 };

/** The layers within `most` of `centre`, by steps along connections. */
export function neighbourhood(layers, edges, centre, most) {
  if (layers.length <= most) return layers;
  const neighbours = new Map(layers.map(({ id }) => [id, []]));
  for (const [from, to] of edges) (neighbours.get(from).push(to), neighbours.get(to).push(from));
  const reached = new Set([centre.id]);
  for (const id of reached) for (const next of neighbours.get(id)) if (reached.size < most) reached.add(next);
  return layers.filter(({ id }) => reached.has(id));
}

/** Returns nodes with the `x` and `y` of their centres, edges with an SVG `path`, and the whole size. */
export function placeGraph(layers, edges, aspect) {
  const graph = new Graph().setGraph({ ranksep: GAP.rank, nodesep: GAP.node, edgesep: 16, ranker: "tight-tree" });
  for (const layer of layers) graph.setNode(String(layer.id), { ...NODE, layer });
  for (const [from, to] of edges) {
    if (from !== to && graph.hasNode(String(from)) && graph.hasNode(String(to))) graph.setEdge(String(from), String(to), {});
  }
  layout(graph);
  const nodes = graph.nodes().map((id) => graph.node(id));
  const links = graph.edges().map((edge) => ({ from: graph.node(edge.v), to: graph.node(edge.w), ...graph.edge(edge) }));
  const columns = wrap(nodes, links, aspect);
  const columnOf = (node) => columns.findLast(({ top }) => top <= node.y);
  const moved = (point, { dx, dy }) => ({ ...point, x: point.x + dx, y: point.y + dy });
  return {
    nodes: nodes.map((node) => moved(node, columnOf(node))),
    edges: links.map(({ from, to, points }) => {
      const [first, last] = [columnOf(from), columnOf(to)];
      const path = first === last
        ? curve(points.map((point) => moved(point, first)))
        : detour(moved(from, first), moved(to, last), first);
      return { from: from.layer, to: to.layer, path };
    }),
    width: columns.at(-1).right,
    height: Math.max(...columns.map(({ bottom }) => bottom)) + GAP.rank,
  };
}

/** Cuts only between ranks that no edge skips, so that branches stay whole. */
function wrap(nodes, links, aspect) {
  const levels = [...new Set(nodes.map(({ y }) => y))].sort((a, b) => a - b);
  const cuts = levels.filter((y, index) => {
    const crossing = links.filter(({ from, to }) => Math.min(from.y, to.y) < y && Math.max(from.y, to.y) >= y);
    return index && crossing.length <= 1 && crossing.every(({ from, to }) => from.y === levels[index - 1] && to.y === y);
  });
  const arrange = (tallest) => {
    const tops = [levels[0]];
    cuts.forEach((y, index) => (cuts[index + 1] ?? levels.at(-1) + NODE.height + GAP.rank) - tops.at(-1) > tallest && tops.push(y));
    let right = -GAP.column;
    return tops.map((top, index) => {
      const inside = ({ y }) => y >= top && y < (tops[index + 1] ?? Infinity) - NODE.height;
      const own = nodes.filter(inside);
      const bends = links.filter(({ from, to }) => inside(from) && inside(to)).flatMap(({ points }) => points);
      const xs = [...own.flatMap(({ x }) => [x - NODE.width / 2, x + NODE.width / 2]), ...bends.map(({ x }) => x)];
      const [dx, dy] = [right + GAP.column - Math.min(...xs), NODE.height / 2 + GAP.rank - top];
      right = Math.max(...xs) + dx;
      return { top, dx, dy, right, bottom: Math.max(...own.map(({ y }) => y)) + dy + NODE.height / 2 };
    });
  };
  const extent = (columns) => Math.max(columns.at(-1).right / aspect, ...columns.map(({ bottom }) => bottom));
  const heights = Array.from({ length: 24 }, (_, step) => 480 * 1.1 ** step);
  return heights.map(arrange).reduce((best, each) => (extent(each) < extent(best) ? each : best));
}

function curve(points) {
  const bends = points.slice(1, -1).map(({ x, y }, index) => {
    const next = points[index + 2];
    return `Q${x} ${y} ${(x + next.x) / 2} ${(y + next.y) / 2}`;
  });
  return `M${points[0].x} ${points[0].y}${bends.join("")}L${points.at(-1).x} ${points.at(-1).y}`;
}

/** From the foot of one column, up the gap, to the head of the next. */
function detour(from, to, { right }) {
  const [gap, r] = [right + GAP.column / 2, 8];
  const [start, end] = [from.y + NODE.height / 2, to.y - NODE.height / 2];
  return `M${from.x} ${start}v6q0 ${r} ${r} ${r}H${gap - r}q${r} 0 ${r} ${-r}`
    + `V${end - GAP.rank + r}q0 ${-r} ${r} ${-r}H${to.x - r}q${r} 0 ${r} ${r}V${end}`;
}
