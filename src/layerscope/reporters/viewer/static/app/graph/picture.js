// The nodes and edges of a graph that is laid out.
import { counted, duration, joined, percent, quantity, shortened } from "app/format.js";
import { changeOf } from "app/graph/colouring.js";
import { NODE } from "app/graph/layout.js";
import { encloses, isUntimed, layerMatches } from "app/model.js";
import { VERDICTS } from "app/palette.js";
import { themeColours } from "app/theme.js";
import { html } from "app/ui.js";

const [PADDING, MOST_SQUEEZE] = [10, 1.12];
const ROOM = NODE.width - 2 * PADDING;
const ruler = document.createElement("canvas").getContext("2d");
ruler.font = `600 12px ${themeColours().font}`;

/** Breaks a label that is too wide into two lines, between its parts where it can. */
export function labelLines(label) {
  if (ruler.measureText(label).width <= ROOM) return [label];
  const letters = [...label];
  const breakAt = (index) => [letters.slice(0, index).join(""), letters.slice(index).join("")];
  const middle = Math.ceil(letters.length / 2);
  const places = [...letters.keys()].filter((index) =>
    /^([/_ …].|[.:]\D)/u.test(letters.slice(index - 1, index + 1).join("")),
  );
  places.sort((a, b) => Math.abs(a - middle) - Math.abs(b - middle));
  const fits = (lines) => lines.every((line) => ruler.measureText(line).width <= ROOM * MOST_SQUEEZE);
  return places.map(breakAt).find(fits) ?? breakAt(middle);
}

/** A line that is still too wide is squeezed, since every letter may be the one that tells it apart. */
const Line = ({ text, y, kind }) => html`
  <text class=${kind} x=${PADDING} y=${y} lengthAdjust="spacingAndGlyphs"
    textLength=${kind && ruler.measureText(text).width > ROOM ? ROOM : null}>${text}</text>`;

function caption(node, colourBy) {
  const [layer] = node.layers;
  const { change } = layer;
  if (node.isBlock) {
    const { verdict } = changeOf(node) ?? {};
    const changed = verdict && `${node.layers.filter((each) => each.change?.verdict === verdict).length} ${verdict}`;
    const detail = colourBy === "change" ? changed : node.share > 0 && percent(node.share);
    return joined(" · ", [counted(node.layers.length, "layer"), detail]);
  }
  if (colourBy === "change" && change) {
    const moved = ["slower", "faster"].includes(change.verdict);
    const times = moved ? [change.before_ns, change.after_ns].map(duration).join(" → ") : change.verdict;
    return `${VERDICTS[change.verdict].mark} ${times}`;
  }
  if (!layer.count) return layer.macs ? quantity(layer.macs, "MAC") : shortened(layer.operator ?? "not timed", 20);
  if (isUntimed(layer)) return "untimed";
  const detail = colourBy === "backend" ? shortened(layer.short_backend ?? "–", 12) : layer.share_text;
  // The share and the colour leave out the layers inside it, so the time must do so too.
  return `${encloses(layer) ? "own " : ""}${duration(layer.typical_self_ns)} · ${detail}`;
}

export function Picture({ placed, graph, selected, search, colourBy, fill, onChoose }) {
  const isDimmed = (node) => search && !node.layers.some((layer) => layerMatches(layer, search));
  const classes = (node) => joined(" ", ["node", graph.onPath.has(node) && "critical", isDimmed(node) && "dimmed"]);
  return html`
    ${placed.edges.map(({ kind, path }) => html`<path class="edge ${kind}" d=${path} marker-end="url(#arrow)" />`)}
    ${placed.nodes.map(({ node, x, y, height, lines }) => html`
      <g class=${classes(node)} role="button" tabindex="0" aria-label=${node.label} aria-pressed=${node === selected}
        transform="translate(${x - NODE.width / 2} ${y - height / 2})"
        onClick=${() => onChoose(node)} onKeyDown=${({ key }) => key === "Enter" && onChoose(node)}>
        <title>${node.label}${node.isBlock && ": click to open it"}</title>
        ${node.isBlock && html`<rect class="behind" x="4" y="4" width=${NODE.width} height=${height} rx="7" />`}
        <rect width=${NODE.width} height=${height} rx="7" style=${{ fill: fill(node) }} />
        ${lines.map((text, index) => html`<${Line} kind="label" text=${text} y=${18 + index * NODE.line} />`)}
        <${Line} text=${caption(node, colourBy)} y=${height - 9} />
        ${node.constants > 0 && colourBy !== "change" && html`
          <text class="folded" x=${NODE.width - 8} y=${height - 9} text-anchor="end">+${node.constants} const</text>`}
      </g>`)}`;
}
