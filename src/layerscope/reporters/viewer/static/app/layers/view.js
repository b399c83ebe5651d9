// Every layer in a table, to sort and filter. With two files, each layer's change.
import { count, counted, matches } from "app/format.js";
import { changeColumns, costColumns, reasonMarks } from "app/layers/columns.js";
import { isConstant, layerMatches } from "app/model.js";
import { SearchBox } from "app/search.js";
import { Table, sortedRows } from "app/table.js";
import { Checkbox, Empty, html, useAnswer } from "app/ui.js";

/** A row of a diff shows the layer of the chosen file, or the `foreign` one where that file has none. */
function rowsOf({ diff, hasChanges, network, side }) {
  if (!hasChanges) return network.layers.map((layer) => ({ layer }));
  const rowOf = (change) => {
    const own = change.sides[side];
    return { change, note: change.note, layer: own ?? change.sides[1 - side], foreign: !own };
  };
  return diff.layers
    .map(rowOf)
    .filter(({ layer }) => layer)
    .sort((a, b) => Math.abs(b.change.change_ns) - Math.abs(a.change.change_ns));
}

export function Layers({ app }) {
  if (!app.network?.layers.length) return html`<${Empty} title="No layers">The trace describes no layers.<//>`;
  return html`<${LayerTable} app=${app} />`;
}

function LayerTable({ app }) {
  const { state, address } = app;
  const histograms = useAnswer(app, "histograms", { ...app.ofGroup, network: app.network.id });
  const { columns, usualSort } = (app.hasChanges ? changeColumns : costColumns)(app, histograms);
  const sort = columns.some(({ title }) => [title, `-${title}`].includes(state.sort)) ? state.sort : usualSort;
  const filter = (state.filter ?? "").trim();
  const folded = state.constants !== "shown";

  const all = rowsOf(app);
  const isSelected = ({ layer, foreign }) => !foreign && layer.id === app.layer?.id;
  const wanted = (row) =>
    filter
      ? layerMatches(row.layer, filter) || [row.change?.verdict, row.note].some((text) => matches(text, filter))
      : !folded || !isConstant(row.layer) || isSelected(row);
  const rows = sortedRows(all.filter(wanted), columns, sort);
  const constants = all.filter(({ layer }) => isConstant(layer)).length;
  const choose = ({ layer, foreign }) => app.selectLayer(layer, foreign ? 1 - app.side : app.side);

  return html`
    <div class="toolbar">
      <${SearchBox} app=${app} label="Filter layers" name="filter" placeholder="Filter by name, operator or backend" />
      ${constants > 0 && html`
        <${Checkbox} checked=${folded} onChange=${(fold) => address.set({ constants: fold ? null : "shown" })}>
          Fold ${counted(constants, "constant")}
        <//>`}
      <span class="spring" />
      <span class="muted" role="status">
        ${rows.length < all.length && `${count(rows.length)} of `}${counted(all.length, "layer")}
      </span>
    </div>
    ${app.model.diff && !app.hasChanges && html`
      <p class="banner">
        ${app.diff ? "Its layers cannot be compared: see the overview." : "The other file has no such network."}
      </p>`}
    ${app.hasChanges && app.diff.group && html`
      <p class="banner">These are the changes in the group ${app.diff.group}.</p>`}
    <div class="scroll layers">
      <${Table} ...${{ columns, rows, sort, isSelected }} follow=${app.layer?.id} onChoose=${choose}
        onSort=${(chosen) => address.set({ sort: chosen })} />
      ${!app.hasChanges && [...reasonMarks(app.network.layers)].map(([reason, mark]) => html`
        <p class="footnote">${mark} Over its limit: ${reason}.</p>`)}
      ${!rows.length && html`<${Empty} title="No layer matches">Try a shorter filter.<//>`}
    </div>`;
}
