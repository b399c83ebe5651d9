// The first view: what was found, how long inferences took, and where that time went.
import { count, duration, percent, counted, printable, significant } from "app/format.js";
import { Histogram } from "app/histogram.js";
import { Landmarks } from "app/landmarks.js";
import { byCost, isConstant, rankedCost } from "app/model.js";
import { DiffSummary } from "app/overview/diff.js";
import { LatencyChart, STATES } from "app/overview/latency.js";
import { Bar, Card, Empty, Facts, Legend, Name, html, useFirst } from "app/ui.js";

const CHART_HEIGHT = 220;
const LISTED = 8;

export function Overview({ app }) {
  const { run, network, model } = app;
  return html`
    <div class="overview">
      <${Messages} app=${app} title="Problems" kind="problems" messages=${run.problems} />
      ${model.diff && html`<${DiffSummary} app=${app} />`}
      ${network?.inferences.count > 0 && html`<${Statistics} network=${network} />`}
      <${Messages} app=${app} title="Findings" kind="findings" messages=${run.findings} />
      ${network?.latency.id.length > 0
        ? html`<${Latency} key=${network.id} app=${app} />`
        : html`
          <section class="card">
            <${Empty} title="No inference was timed">
              Whatever else was recorded, such as counters or single layers, is on the timeline.
            <//>
          </section>`}
      ${network?.layers.some(rankedCost) && html`<${Costs} app=${app} />`}
      <${Sources} run=${run} />
    </div>`;
}

/** Leads to the inference or the layer that a finding is about. */
function Evidence({ app, finding }) {
  const layer = app.run.layers.get(finding.layer);
  const open = () => (app.select({ network: finding.network, layer: layer?.id }), app.openInference(finding.inference));
  if (finding.inference != null) return html`<button class="link" onClick=${open}>Open the inference</button>`;
  return layer && html`<button class="link" onClick=${() => app.selectLayer(layer)}>Show the layer</button>`;
}

function Messages({ app, title, kind, messages }) {
  const [shown, more] = useFirst(messages, 5);
  return messages.length > 0 && html`
    <${Card} title=${title} kind=${kind}>
      <ul>
        ${shown.map((each) => html`
          <li>
            <span class="tag">${each.kind.replace(/[-_]/g, " ")}</span>
            <p>${printable(each.message)}</p>
            <${Evidence} app=${app} finding=${each} />
          </li>`)}
      </ul>
      ${more}
    <//>`;
}

function Statistics({ network }) {
  const { inferences } = network;
  const [warmup, damaged] = [inferences.warmup, inferences.seen - inferences.whole];
  const apart = [warmup && `${count(warmup)} warm-up`, damaged && `${count(damaged)} incomplete`].filter(Boolean);
  const tiles = [
    ["Median", duration(inferences.median_ns), `mean ${duration(inferences.mean_ns)}`],
    ["p90", duration(inferences.p90_ns), `fastest ${duration(inferences.min_ns)}`],
    ["p99", duration(inferences.p99_ns), `slowest ${duration(inferences.max_ns)}`],
    ["Throughput", `${significant(inferences.per_second)} /s`, "inferences a second"],
    ["First inference", duration(inferences.first_ns), warmup ? "not in the statistics" : "in the statistics"],
    ["Inferences", count(inferences.count), apart.length ? `and ${apart.join(", ")}` : "all whole"],
  ];
  return html`
    <dl class="statistics">
      ${tiles.map(([label, value, note]) => html`
        <div class="card"><dt>${label}</dt><dd aria-label=${label}>${value}</dd><small>${note}</small></div>`)}
    </dl>`;
}

function Latency({ app }) {
  const { latency, histogram } = app.network;
  const legend = Object.keys(STATES).filter((state) => latency.state.includes(state)).map((state) => STATES[state]);
  return html`
    <div class="split">
      <${Card} title="Latency over the run" aside=${html`<${Legend} entries=${legend} /><${Landmarks} app=${app} />`}>
        <${LatencyChart} app=${app} height=${CHART_HEIGHT} />
        ${latency.stretch > 1 && html`
          <small>Each line runs from the fastest to the slowest of ${counted(latency.stretch, "inference")}</small>`}
      <//>
      ${histogram && html`
        <${Card} title="Distribution">
          <${Histogram} histogram=${histogram} height=${CHART_HEIGHT} />
        <//>`}
    </div>`;
}

function Costs({ app }) {
  const { network, model } = app;
  const layers = network.layers.filter((layer) => rankedCost(layer) && !isConstant(layer)).sort(byCost);
  // Event logs repeat names, so those get their number in the table.
  const label = (layer) => network.layers.some((other) => other !== layer && other.name === layer.name)
    ? `${layer.name} #${network.layers.indexOf(layer) + 1}`
    : layer.name;
  const groups = (field, totals) => totals.slice(0, field === "backend" ? 3 : 5).map((group) => html`
    <div class="cost">
      <${Name} text=${group.name ?? "Unknown"} />
      <${Bar} share=${group.share} colour=${model.colours[field].of({ [field]: group.name })} />
      <span class="number">${percent(group.share)}</span>
    </div>`);
  const all = html`<button class="link" onClick=${() => app.show("Layers")}>All layers</button>`;
  return html`
    <div class="split">
      <${Card} title="Costliest layers" aside=${all}>
        ${layers.slice(0, LISTED).map((layer) => html`
          <button class="cost wide" aria-pressed=${layer === app.layer} onClick=${() => app.selectLayer(layer)}>
            <${Name} text=${label(layer)} />
            <${Bar} share=${layer.self_ns / layers[0].self_ns} colour=${model.colours.operator.of(layer)} />
            <span class="number">${duration(layer.median_ns)}</span>
            <span class="number">${percent(layer.share)}</span>
          </button>`)}
      <//>
      <${Card} title="By operator">
        ${groups("operator", network.operators)}
        <h2>By backend</h2>
        ${groups("backend", network.backends)}
      <//>
    </div>`;
}

function Sources({ run }) {
  const [shown, more] = useFirst(run.processes, 4);
  const described = ({ source, name, pid, software_version: version }) =>
    printable([source, name, pid != null && `pid ${pid}`, version].filter(Boolean).join(" · "));
  return html`
    <footer><${Facts} rows=${shown.map((process) => ["Source", described(process)])} />${more}</footer>`;
}
