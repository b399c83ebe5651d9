// Where the time of an inference goes: its costliest layers, and its totals by operator and backend.
import { percent } from "app/format.js";
import { blockChoice } from "app/graph/nodes.js";
import { NAME, shareColumns, sizeColumns, timeColumns } from "app/layers/columns.js";
import { byCost, isConstant } from "app/model.js";
import { Table } from "app/table.js";
import { Bar, Card, Link, Name, html } from "app/ui.js";

const LISTED = 8;

/** Layers with no share are listed too. Without them, a few cheap layers would pass for the whole cost. */
function listed(layers) {
  const working = layers.filter((layer) => layer.count && !isConstant(layer));
  const unranked = working.filter((layer) => layer.rankedCost == null).sort((a, b) => b.self_ns - a.self_ns);
  const ranked = working.filter((layer) => layer.rankedCost > 0).sort(byCost);
  return [...ranked.slice(0, LISTED - Math.min(unranked.length, LISTED / 2)), ...unranked].slice(0, LISTED);
}

function LayerList({ app, title, columns, layers, children }) {
  const all = html`<${Link} onClick=${() => app.show("layers")}>All layers<//>`;
  return html`
    <${Card} title=${title} kind="listing" aside=${all}>
      <${Table} columns=${columns} rows=${layers.map((layer) => ({ layer }))}
        isSelected=${({ layer }) => layer.id === app.layer?.id} onChoose=${({ layer }) => app.selectLayer(layer)} />
      ${children}
    <//>`;
}

function Totals({ title, totals, colourOf }) {
  if (!totals.some(({ name }) => name)) return null;
  return html`
    <h2>${title}</h2>
    ${totals.map(({ name, share }) => html`
      <div class="cost">
        <${Name} text=${name ?? "Unknown"} /><${Bar} share=${share} colour=${colourOf(name)} />
        <span class="number">${percent(share)}</span>
      </div>`)}`;
}

export function Costs({ app }) {
  const { network, colours } = app;
  const { operators, blocks, backends } = network;
  const layers = listed(network.layers);
  const columns = [NAME, ...timeColumns(network), ...shareColumns(app, 90)];
  const hasBlocks = blockChoice(network).possible && blocks.length > 1;
  return html`
    <div class="split">
      <${LayerList} app=${app} title="Costliest layers" columns=${columns} layers=${layers}>
        ${network.words.time.length > 0 && html`
          <p class="muted">In an average inference: ${network.words.time.join(", ")}.</p>`}
      <//>
      ${[...operators, ...backends].some(({ name }) => name) && html`
        <section class="card totals">
          <${Totals} title="By operator" totals=${operators.slice(0, 5)} colourOf=${colours.operator.named} />
          ${hasBlocks && html`
            <${Totals} title="By block" totals=${blocks.slice(0, 4)} colourOf=${() => "var(--faint)"} />`}
          <${Totals} title="By backend" totals=${backends.slice(0, 3)} colourOf=${colours.backend.named} />
        </section>`}
    </div>`;
}

/** For a model that has not run. */
export function Sizes({ app }) {
  const { network } = app;
  const bytes = (layer) => (layer.weight_bytes ?? 0) + (layer.activation_bytes ?? 0);
  const layers = network.layers.toSorted((a, b) => (b.macs ?? 0) - (a.macs ?? 0) || bytes(b) - bytes(a));
  const sizes = sizeColumns(network);
  if (!sizes.length) return null;
  return html`
    <${LayerList} app=${app} title="Largest layers" columns=${[NAME, ...sizes]} layers=${layers.slice(0, LISTED)} />`;
}
