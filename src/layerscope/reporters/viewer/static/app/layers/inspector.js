// Everything about the selected layer, beside whichever view is open.
import { quantity, count, duration, percent, printable, signed } from "app/format.js";
import { Histogram } from "app/histogram.js";
import { shownInference } from "app/landmarks.js";
import { Verdict, backendChange, interval } from "app/layers/columns.js";
import { encloses } from "app/model.js";
import { Facts, Name, html, useAnswer } from "app/ui.js";

const MOST_NEIGHBOURS = 12;
const TIMINGS = { kernels: "Its GPU kernels' time", queue: "Only the time to queue it: GPU timing was off" };
const shapes = (list) => (list?.length ? list.map((shape) => shape.join("×") || "scalar").join(", ") : null);
const unlessMissing = (format, value) => (value == null ? null : format(value));

export function Inspector({ app, view }) {
  const { layer, network, run } = app;
  const details = useAnswer(app, "layers", { network: network.id })?.[layer.id];
  const inference = shownInference(app);
  const neighbours = (title, own) => {
    const ids = new Set(network.connections.filter((ends) => ends[own] === layer.id).map((ends) => ends[1 - own]));
    return ids.size > 0 && html`
      <h3>${title}</h3>
      ${[...ids].slice(0, MOST_NEIGHBOURS).map((id) => run.layers.get(id)).map((other) => html`
        <button class="link" onClick=${() => app.selectLayer(other)}><${Name} text=${other.name} /></button>`)}
      ${ids.size > MOST_NEIGHBOURS && html`<small>and ${count(ids.size - MOST_NEIGHBOURS)} more</small>`}`;
  };
  return html`
    <aside class="inspector" aria-label="Selected layer">
      <header>
        <h2>${printable(layer.name)}</h2>
        <button class="icon" aria-label="Close" onClick=${() => app.selectLayer(null)}>×</button>
      </header>
      <div class="choice" role="group" aria-label="Show it in">
        ${inference != null && html`<button onClick=${() => app.openInference(inference, layer.id)}>On the timeline</button>`}
        ${view !== "Graph" && html`<button onClick=${() => app.show("Graph")}>In the graph</button>`}
        ${view === "Graph" && html`<button onClick=${() => app.show("Layers")}>In the table</button>`}
      </div>
      <${Facts} rows=${[
        ["Operator", unlessMissing(printable, layer.operator)],
        ["Backend", unlessMissing(printable, layer.backend)],
        ["Inputs", shapes(layer.input_shapes)],
        ["Outputs", shapes(layer.output_shapes)],
        ["Data type", unlessMissing(printable, layer.data_type)],
        ["MACs", unlessMissing(count, layer.macs)],
        ["MAC/s", unlessMissing(quantity, layer.macs_per_second)],
        ["Critical path", network.critical.length > 0 && (network.critical.includes(layer.id) ? "On it" : "Off it")],
        ["GUID", layer.guid],
      ]} />
      ${layer.change && html`<${Change} change=${layer.change} />`}
      <h3>Time</h3>
      ${TIMINGS[layer.timing] && html`<small>${TIMINGS[layer.timing]}</small>`}
      <${Facts} rows=${[
        ["Share", unlessMissing(percent, layer.share)],
        ["Median", unlessMissing(duration, layer.median_ns)],
        ["p90", unlessMissing(duration, layer.p90_ns)],
        ["Total", layer.count > 0 && `${count(layer.total_ns)} ns`],
        ["Without nested layers", encloses(layer) && `${count(layer.self_ns)} ns`],
        ["Runs", count(layer.count)],
      ]} />
      ${encloses(layer) && html`<small>The share and the histogram leave out nested layers</small>`}
      ${details?.histogram && html`<${Histogram} histogram=${details.histogram} height=${120} />`}
      ${details?.kernels.length > 0 && html`
        <h3>Kernels, mean time</h3>
        ${details.kernels.map(({ name, mean_ns: ns }) => html`
          <span class="pair"><${Name} text=${name} /><span class="spring" /><span class="number">${duration(ns)}</span></span>`)}`}
      ${neighbours("Reads from", 1)}${neighbours("Feeds", 0)}
    </aside>`;
}

const Change = ({ change }) => html`
  <h3>Change</h3>
  <${Facts} rows=${[
    ["Verdict", html`<${Verdict} verdict=${change.verdict} />`],
    ["Before", unlessMissing(duration, change.before_ns)],
    ["After", unlessMissing(duration, change.after_ns)],
    ["Change", change.change_ns != null && signed(duration, change.change_ns)],
    ["Interval", interval(change)],
    ["Backend", backendChange(change)],
  ]} />`;
