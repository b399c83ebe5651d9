// The runs of a sweep, ranked by their latency.
import { Table, textColumns } from "app/table.js";
import { Card, Link, Name, html } from "app/ui.js";

const SPARE = { ratio: 1, interval: 2, memory: 3, load: 4 };

function Loss({ app, loss: { sentence, layers } }) {
  return html`
    <p>${sentence}</p>
    ${layers.map(({ layer, cells: [name, time, fastest, share] }) => html`
      <div class="loss">
        <${Link} onClick=${() => app.selectLayer(app.run.layers.get(layer))}><${Name} text=${name} /><//>
        <span class="muted">${time} ${fastest}, ${share}</span>
      </div>`)}`;
}

export function Sweep({ app }) {
  const { title, titles, rows, networks, notes, losses } = app.run.sweep;
  const columns = textColumns(titles, 1, SPARE, { "#": 44, interval: 124 });
  const networkOf = (row) => networks[rows.indexOf(row)];
  return html`
    <${Card} title=${title} kind="sweep listing" aside=${html`<small>Click a run to see it below</small>`}>
      <${Table} columns=${columns} rows=${rows} first=${12} isSelected=${(row) => networkOf(row) === app.network.id}
        onChoose=${(row) => app.showNetwork(networkOf(row))} />
      <p class="muted">${notes.join(" ")}</p>
      ${losses.map((loss) => html`<${Loss} app=${app} loss=${loss} />`)}
    <//>`;
}
