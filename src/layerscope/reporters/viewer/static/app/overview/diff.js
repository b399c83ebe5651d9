// What `diff` says: how each network changed, and which layers explain it.
import { Verdict } from "app/layers/columns.js";
import { Table, textColumn } from "app/table.js";
import { Card, Link, Name, html, useFirst } from "app/ui.js";

const COLUMNS = [
  { title: "Layer", cell: ({ layer, note }) => html`<${Name} text=${layer} /><small>${note}</small>` },
  textColumn("Before", "before", 2),
  textColumn("After", "after", 2),
  textColumn("Change", "change", 0, 120),
  textColumn("Explains", "explains", 3),
  { title: "Verdict", width: 104, spare: 1, cell: ({ verdict }) => verdict && html`<${Verdict} verdict=${verdict} />` },
];

function NetworkChange({ app, change }) {
  const side = change.ids[app.side] == null ? 1 - app.side : app.side;
  const isShown = change === app.diff || (side === app.side && !app.diff && change.ids[side] === app.network?.id);
  const isHeld = app.model.runs[side].networkOf.has(change.ids[side]);
  const show = () => app.showNetwork(change.ids[side], side, change.group);
  const each = html`<${Link} onClick=${() => app.show("layers")}>Each layer's change<//>`;
  return html`
    <div class="headline">
      <${Verdict} verdict=${change.verdict} />
      <b><${Name} text="${change.title}: ${change.headline}" /></b>
      ${isShown && app.hasChanges && each}
      ${!isShown && isHeld && html`<${Link} onClick=${show}>Show it<//>`}
    </div>
    <p class="muted">${change.details.join(" ")}</p>
    ${isShown && change.rows.length > 0 && html`<${Table} columns=${COLUMNS} rows=${change.rows} />`}`;
}

export function DiffSummary({ app }) {
  const { overall, warnings, networks } = app.model.diff;
  const listed = useFirst(networks, 8);
  const warned = useFirst(warnings, 4);
  const changes = app.diff && !listed.shown.includes(app.diff) ? [...listed.shown, app.diff] : listed.shown;
  return html`
    <${Card} title="Before and after" kind="change listing" aside=${overall && html`<span>${overall}</span>`}>
      ${warned.shown.map((warning) => html`<p class="slower">${warning}</p>`)}${warned.more}
      ${changes.map((change) => html`<${NetworkChange} app=${app} change=${change} />`)}${listed.more}
    <//>`;
}
