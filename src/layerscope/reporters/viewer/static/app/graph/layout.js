// Places a network's layers from top to bottom, and wraps a long one into columns to fill the screen.
import { Graph, layout } from "dagre";

export const NODE = { width: 196, height: 44, line: 15 };
const GAP = { rank: 22, node: 20, column: 56 };

/**
 * Returns each node with the `x` and `y` of its centre, the edges with an SVG `path`, and the whole size.
 * `linesOf` breaks a label into lines. All nodes have room for the most lines that any needs.
 */
export function placeGraph(shown, edges, aspect, linesOf) {
  const graph = new Graph().setGraph({ ranksep: GAP.rank, nodesep: GAP.node, edgesep: 16, ranker: "tight-tree" });
  const nodes = shown.map((node) => ({ node, lines: linesOf(node.short), ...NODE }));
  const height = NODE.height + NODE.line * (Math.max(...nodes.map(({ lines }) => lines.length)) - 1);
  for (const each of nodes) graph.setNode(each.node.id, Object.assign(each, { height }));
  for (const { from, to, kind } of edges) {
    if (graph.hasNode(from.id) && graph.hasNode(to.id)) graph.setEdge(from.id, to.id, { kind });
  }
  layout(graph);
  const links = graph
    .edges()
    .map((edge) => ({ from: graph.node(edge.v), to: graph.node(edge.w), ...graph.edge(edge) }));
  const columns = wrap(nodes, links, aspect);
  const columnOf = (node) => columns.findLast(({ top }) => top <= node.y);
  const moved = (point, { dx, dy }) => ({ ...point, x: point.x + dx, y: point.y + dy });
  return {
    nodes: nodes.map((node) => moved(node, columnOf(node))),
    edges: links.map(({ from, to, kind, points }) => {
      const [first, last] = [columnOf(from), columnOf(to)];
      const path =
        first === last
          ? curve(points.map((point) => moved(point, first)))
          : detour(moved(from, first), moved(to, last), first);
      return { kind, path };
    }),
    width: columns.at(-1).right,
    height: Math.max(...columns.map(({ bottom }) => bottom)) + GAP.rank,
  };
}

/** Cuts only between ranks that no edge skips, so that branches stay whole. */
function wrap(nodes, links, aspect) {
  const [{ height }] = nodes;
  const levels = [...new Set(nodes.map(({ y }) => y))].sort((a, b) => a - b);
  const cuts = levels.filter((y, index) => {
    const crossing = links.filter(({ from, to }) => Math.min(from.y, to.y) < y && Math.max(from.y, to.y) >= y);
    return (
      index && crossing.length <= 1 && crossing.every(({ from, to }) => from.y === levels[index - 1] && to.y === y)
    );
  });
  const arrange = (tallest) => {
    const tops = [levels[0]];
    for (const [index, y] of cuts.entries()) {
      const end = cuts[index + 1] ?? levels.at(-1) + height + GAP.rank;
      if (end - tops.at(-1) > tallest) tops.push(y);
    }
    let right = -GAP.column;
    return tops.map((top, index) => {
      const inside = ({ y }) => y >= top && y < (tops[index + 1] ?? Infinity) - height;
      const own = nodes.filter(inside);
      const bends = links.filter(({ from, to }) => inside(from) && inside(to)).flatMap(({ points }) => points);
      const xs = [...own.flatMap(({ x }) => [x - NODE.width / 2, x + NODE.width / 2]), ...bends.map(({ x }) => x)];
      const [dx, dy] = [right + GAP.column - Math.min(...xs), height / 2 + GAP.rank - top];
      right = Math.max(...xs) + dx;
      return { top, dx, dy, right, bottom: Math.max(...own.map(({ y }) => y)) + dy + height / 2 };
    });
  };
  const extent = (columns) => Math.max(columns.at(-1).right / aspect, ...columns.map(({ bottom }) => bottom));
  const heights = Array.from({ length: 24 }, (_, step) => 480 * 1.1 ** step);
  // Each further column costs a long detour, so it must make the picture clearly smaller.
  return heights
    .toReversed()
    .map(arrange)
    .reduce((best, each) => (extent(each) < 0.93 * extent(best) ? each : best));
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
  const [start, end] = [from.y + from.height / 2, to.y - to.height / 2];
  return (
    `M${from.x} ${start}v6q0 ${r} ${r} ${r}H${gap - r}q${r} 0 ${r} ${-r}` +
    `V${end - GAP.rank + r}q0 ${-r} ${r} ${-r}H${to.x - r}q${r} 0 ${r} ${r}V${end}`
  );
}
