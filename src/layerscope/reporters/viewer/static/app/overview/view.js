// The first view: what was found, how long inferences took, and where that time went.
import { Costs, Sizes } from "app/overview/costs.js";
import { DiffSummary } from "app/overview/diff.js";
import { Latency, TimeAgainstSize } from "app/overview/latency.js";
import { Roofline } from "app/overview/roofline.js";
import { Groups, Statistics } from "app/overview/statistics.js";
import { Sweep } from "app/overview/sweep.js";
import { Card, Empty, Facts, Link, Name, html, useFirst } from "app/ui.js";

export function Overview({ app }) {
  const { run, network, model } = app;
  return html`
    <div class="overview">
      <${Messages} app=${app} title="Problems" kind="problems" messages=${run.problems} />
      ${model.diff && html`<${DiffSummary} app=${app} />`}
      ${run.sweep && html`<${Sweep} app=${app} />`}
      ${network ? html`<${Heading} network=${network} />` : html`<${NoNetwork} />`}
      <${Messages} app=${app} title="Findings" kind="findings" messages=${run.findings} />
      ${network && html`<${Charts} key=${network.id} app=${app} />`}
      <${Sources} run=${run} />
    </div>`;
}

const NoNetwork = () => html`
  <section class="card">
    <${Empty} title="No network">Whatever else was recorded, such as counters, is on the timeline.<//>
  </section>`;

function Heading({ network }) {
  const { label, words, inferences } = network;
  const group = network.only_group ? `, only ${network.only_group}` : "";
  return html`
    <header class="heading">
      <h2><${Name} text=${label + group} /></h2><span class="muted">${words.facts.join(", ")}</span>
    </header>
    ${(inferences.seen > 0 || network.unprofiled) && html`<${Statistics} network=${network} />`}
    ${words.notes.length > 0 && html`<p class="remarks">${words.notes.join(" ")}</p>`}`;
}

function Charts({ app }) {
  const { network } = app;
  return html`
    ${network.groups.length > 1 && html`<${Groups} app=${app} />`}
    ${network.latency.id.length > 1 && html`<${Latency} app=${app} />`}
    ${network.sizes.slice(0, 4).map((sizes) => html`<${TimeAgainstSize} app=${app} sizes=${sizes} />`)}
    ${network.hasRun ? html`<${Costs} app=${app} /><${Roofline} app=${app} />` : html`<${Sizes} app=${app} />`}`;
}

/** Leads to the inference or the layer that a finding is about. */
function Evidence({ app, finding }) {
  const layer = app.run.layers.get(finding.layer);
  const open = () => app.openInference(finding.inference, finding.network);
  if (finding.inference != null) return html`<${Link} onClick=${open}>Open the inference<//>`;
  return layer && html`<${Link} onClick=${() => app.selectLayer(layer)}>Show the layer<//>`;
}

function Messages({ app, title, kind, messages }) {
  const { shown, more } = useFirst(messages, 5);
  if (!messages.length) return null;
  return html`
    <${Card} title=${title} kind=${kind}>
      <ul>
        ${shown.map((each) => html`
          <li>
            <span class="tag">${each.kind.replace(/[-_]/g, " ")}</span>
            <p>${each.message}</p>
            <${Evidence} app=${app} finding=${each} />
          </li>`)}
      </ul>
      ${more}
    <//>`;
}

function Sources({ run }) {
  const { shown, more } = useFirst(run.processes, 4);
  const list = (parts) => parts.length > 0 && parts.slice(0, 40).join(", ") + (parts.length > 40 ? ", …" : "");
  return html`
    <section class="card sources">
      <${Facts} rows=${[
        ["Set-up", list(run.set_up)],
        ["Counters", list(run.counters)],
        ["Skipped", list(run.skipped)],
        ...shown.map(({ line, machine }) => ["Source", machine ? `${line}, on ${machine}` : line]),
      ]} />
      ${more}
    </section>`;
}
