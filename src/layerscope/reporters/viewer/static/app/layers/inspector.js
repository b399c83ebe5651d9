// Everything about the selected layer, beside whichever view is open. Most of it is what `explain` says.
import { count, duration, signed } from "app/format.js";
import { Histogram } from "app/histogram.js";
import { shownInference } from "app/landmarks.js";
import { Verdict, interval } from "app/layers/columns.js";
import { encloses } from "app/model.js";
import { Facts, Link, Name, html, useAnswer, useFirst } from "app/ui.js";

const TIMINGS = {
  kernels: "Its time is that of its GPU kernels.",
  queue: "Only the time to queue its work was measured.",
};

export function Inspector({ app, view }) {
  const { layer, run } = app;
  const network = run.networkOf.get(layer.network); // which need not be the one that the view shows
  const histogram = useAnswer(app, "histograms", { ...app.ofGroup, network: network.id })?.[layer.id];
  const explained = useAnswer(app, "explanation", { ...app.ofGroup, layer: layer.id });
  const inference = shownInference(network === app.network ? app : { network, inference: null });
  const [before, after] = network.connections.length ? ["Fed by", "Feeds"] : ["Runs after", "Runs before"];
  const facts = [
    ["whole name", !layer.label.startsWith(layer.name) && layer.name],
    ["network", run.networks.length > 1 && network.label],
    ...(explained?.facts ?? []),
    ["total", layer.count > 0 && `${count(layer.total_ns)} ns`],
    ["critical path", network.critical.length > 0 && (network.critical.includes(layer.id) ? "on it" : "off it")],
    ["GUID", layer.guid],
  ];
  return html`
    <aside class="inspector" aria-label="Selected layer" aria-busy=${explained === undefined}>
      <header>
        <h2><${Name} text=${layer.label} /></h2>
        <button class="icon" aria-label="Close" onClick=${() => app.selectLayer(null)}>×</button>
      </header>
      <div class="choice" role="group" aria-label="Show it in">
        ${inference != null && layer.count > 0 && html`
          <button onClick=${() => app.openInference(inference, network.id, layer)}>On the timeline</button>`}
        ${view !== "graph" && html`<button onClick=${() => app.showLayer("graph")}>In the graph</button>`}
        ${view === "graph" && html`<button onClick=${() => app.showLayer("layers")}>In the table</button>`}
      </div>
      ${explained !== undefined && html`
        <${Facts} rows=${facts} />
        ${TIMINGS[layer.timing] && html`<small>${TIMINGS[layer.timing]}</small>`}
        ${explained?.suggestions.length > 0 && html`
          <h3>What to try</h3>
          ${explained.suggestions.map(([evidence, action]) => html`
            <p><span class="muted">${evidence}</span> ${action}</p>`)}`}
        ${layer.change && html`<${Change} change=${layer.change} />`}
        ${histogram && html`
          <h3>${encloses(layer) ? "Distribution, without the layers inside it" : "Distribution"}</h3>
          <${Histogram} histogram=${histogram} height=${120} />`}
        <${Neighbours} app=${app} title=${before} ids=${explained?.before ?? []} />
        <${Neighbours} app=${app} title=${after} ids=${explained?.after ?? []} />`}
    </aside>`;
}

function Neighbours({ app, title, ids }) {
  const { shown, more } = useFirst(ids.map((id) => app.run.layers.get(id)).filter(Boolean), 8);
  if (!shown.length) return null;
  return html`
    <h3>${title}</h3>
    ${shown.map((other) => html`
      <span class="pair">
        <${Link} onClick=${() => app.selectLayer(other)}><${Name} text=${other.label} /><//>
        <span class="spring" />
        ${other.typical_ns != null && html`<span class="number muted">${duration(other.typical_ns)}</span>`}
      </span>`)}
    ${more}`;
}

const Change = ({ change }) => html`
  <h3>Change${change.group && ` in the group ${change.group}`}</h3>
  <${Facts} rows=${[
    ["verdict", html`<${Verdict} verdict=${change.verdict} />`],
    ["before", change.before_ns != null && duration(change.before_ns)],
    ["after", change.after_ns != null && duration(change.after_ns)],
    ["change", change.change_ns != null && signed(duration, change.change_ns)],
    ["interval", interval(change)],
    ["note", change.note || null],
  ]} />`;
