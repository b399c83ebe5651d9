// Every layer in a table, to sort and filter. With two files, each layer's change.
import { useEffect, useRef, useState } from "preact-hooks";
import { matches, counted } from "app/format.js";
import { changeColumns, costColumns } from "app/layers/columns.js";
import { isConstant } from "app/model.js";
import { Empty, html, useAnswer, useFirst } from "app/ui.js";

const FIRST_ROWS = 200;
const alphabet = new Intl.Collator("en", { numeric: true });

/** A row of a diff shows the layer of the chosen file, or the `foreign` one where that file has none. */
function rowsOf({ diff, network, side }) {
  if (!diff) return network.layers.toSorted((a, b) => a.id - b.id).map((layer, order) => ({ layer, order }));
  return diff.layers
    .map((change, order) => ({ change, order, layer: change.sides[side] ?? change.sides[1 - side], foreign: !change.sides[side] }))
    .filter(({ layer }) => layer);
}

function sorted(rows, { value }, ascending) {
  return rows.map((row) => [value(row), row]).sort(([a], [b]) => {
    if (a == null || b == null) return (a == null) - (b == null);
    return (typeof a === "string" ? alphabet.compare(a, b) : a - b) * (ascending ? 1 : -1);
  }).map(([, row]) => row);
}

export function Layers({ app }) {
  if (!app.network?.layers.length) return html`<${Empty} title="No layers">The trace describes no layers.<//>`;
  return html`<${Table} app=${app} />`;
}

function Table({ app }) {
  const details = useAnswer(app, "layers", { network: app.network.id });
  const [settings, setSettings] = useState(app.memory.get("layers") ?? { filter: "", folded: true });
  const change = (part) => setSettings(app.memory.set("layers", { ...settings, ...part }).get("layers"));
  const { filter, folded } = settings;

  const columns = (app.diff ? changeColumns : costColumns)(app, details);
  const chosen = columns.find(({ title }) => title === settings.sortBy);
  const [sortBy, ascending] = chosen ? [chosen, settings.ascending] : [columns.find(({ first }) => first), false];
  const sort = (column) =>
    change({ sortBy: column.title, ascending: column === sortBy ? !ascending : Boolean(column.ascending) });

  const all = rowsOf(app);
  const wanted = ({ layer, change }) => filter
    ? [layer.name, layer.operator, layer.backend, change?.verdict].some((text) => matches(text, filter))
    : !folded || !isConstant(layer) || layer === app.layer;
  const rows = sorted(all.filter(wanted), sortBy, ascending);
  const [shown, more] = useFirst(rows, FIRST_ROWS);
  const selected = rows.find(({ layer }) => layer === app.layer);
  if (selected && !shown.includes(selected)) shown.push(selected);
  const constants = all.filter(({ layer }) => isConstant(layer)).length;

  const body = useRef();
  useEffect(() => body.current.querySelector("[aria-selected=true]")?.scrollIntoView({ block: "nearest" }), [app.layer]);
  const choose = ({ layer, foreign }) => (event) =>
    (event.key ?? "Enter") === "Enter" && app.selectLayer(layer, foreign ? 1 - app.side : app.side);

  return html`
    <div class="toolbar">
      <input type="search" aria-label="Filter layers" placeholder="Filter by name, operator or backend"
        value=${filter} onInput=${(event) => change({ filter: event.target.value })} />
      ${constants > 0 && html`
        <label>
          <input type="checkbox" checked=${folded} onChange=${() => change({ folded: !folded })} />
          Fold ${counted(constants, "constant")}
        </label>`}
      <span class="spring" />
      <span class="muted" role="status">${rows.length < all.length && `${rows.length} of `}${counted(all.length, "layer")}</span>
    </div>
    ${app.model.diff && !app.diff && html`<p class="banner">The other file has no network like this one.</p>`}
    <div class="scroll layers">
      <table>
        <thead>
          <tr>
            ${columns.map((column) => html`
              <th class=${column.kind} aria-sort=${column === sortBy ? (ascending ? "ascending" : "descending") : null}>
                ${column.value ? html`<button onClick=${() => sort(column)}>${column.title}</button>` : column.title}
              </th>`)}
          </tr>
        </thead>
        <tbody ref=${body}>
          ${shown.map((row) => html`
            <tr key=${row.order} tabindex="0" aria-selected=${row === selected} onClick=${choose(row)} onKeyDown=${choose(row)}>
              ${columns.map((column) => html`<td class=${column.kind}>${column.cell(row)}</td>`)}
            </tr>`)}
        </tbody>
      </table>
      ${more}
      ${!rows.length && html`<${Empty} title="No layer matches">Try a shorter filter.<//>`}
    </div>`;
}
