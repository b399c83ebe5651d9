// Each layer's speed against its work for each byte, under the limits of the device.
import { useMemo } from "preact-hooks";
import { duration, measured, percent, quantity, significant } from "app/format.js";
import { reasonMarks } from "app/layers/columns.js";
import { greatest, sum } from "app/numbers.js";
import { Plot, logAxis } from "app/plot.js";
import { Card, Legend, html } from "app/ui.js";

/** The roof of one kind of arithmetic rises with the bandwidth of memory, until it meets the peak rate. */
function Roof({ peak, bandwidth, across, x, y }) {
  const ridge = bandwidth ? Math.max(peak.per_second / bandwidth, across.low) : across.low;
  const rise = bandwidth ? `M${x(across.low)} ${y(Math.min(bandwidth * across.low, peak.per_second))}L` : "M";
  const title = `${peak.kind} ${quantity(peak.per_second, "MAC/s")}`;
  return html`
    <path class="roof" d="${rise}${x(ridge)} ${y(peak.per_second)}H${x(across.high)}" />
    <text x=${x(across.high)} y=${y(peak.per_second) - 5} text-anchor="end">${title}</text>`;
}

function roofline(layers, limits, colours) {
  const most = greatest(layers.map(({ self_ns: ns }) => ns));
  const points = layers.map((layer) => ({
    layer,
    x: layer.macs_per_second / layer.bytes_per_second,
    y: layer.macs_per_second,
    colour: colours.operator.of(layer),
    radius: 3 + 5 * Math.sqrt(layer.self_ns / most || 0),
  }));
  const bandwidth = limits.find(({ kind }) => kind === "memory")?.per_second;
  const rates = limits.filter(({ kind }) => kind !== "memory");
  const isOneRate = new Set(rates.map((rate) => rate.per_second)).size === 1;
  const peaks = isOneRate ? [{ ...rates[0], kind: "Peak" }] : rates;
  const ridges = bandwidth ? peaks.map((peak) => peak.per_second / bandwidth) : [];
  const across = logAxis([...points.map(({ x }) => x), ...ridges], measured);
  const corner = bandwidth && peaks.length ? [bandwidth * across.low] : [];
  const up = logAxis([...points.map(({ y }) => y), ...peaks.map((peak) => peak.per_second), ...corner], quantity);
  const lines = (x, y) => peaks.map((peak) => html`<${Roof} ...${{ peak, bandwidth, across, x, y }} />`);
  return { points, across, up, lines };
}

const describe = ({ layer, x, y }) => ({
  title: layer.label,
  rows: [
    ["Time", duration(layer.typical_ns)],
    ["Speed", quantity(y, "MAC/s")],
    ["MACs for each byte", significant(x)],
    ["Of its limit", layer.bound_text || null],
    ["Over it because", layer.rating?.reason],
  ],
});

export function Roofline({ app }) {
  const { network, colours } = app;
  const layers = network.layers.filter((layer) => layer.macs_per_second && layer.bytes_per_second);
  // The report names the limits only if they hold for this network's backend.
  const limits = (network.words.limits.length && app.run.processes[network.process]?.limits) || [];
  const chart = useMemo(() => layers.length > 0 && roofline(layers, limits, colours), [network]);
  if (!chart) return null;
  const share = percent(sum(layers.map((layer) => layer.share)));
  return html`
    <${Card} title="Roofline" aside=${html`<${Legend} entries=${colours.operator.legend(layers)} />`}>
      <${Plot} label="Roofline" height=${280} chart=${chart} describe=${describe} hint="Click to see why"
        isChosen=${({ layer }) => layer.id === app.layer?.id} onChoose=${({ layer }) => app.selectLayer(layer)} />
      <small class="caption">MACs a second (up) against MACs for each byte moved. A larger point took more time.</small>
      <p class="muted">
        It shows only the layers whose MACs and bytes are known, which take ${share} of the time.${" "}
        ${limits.length > 0
          ? `Limits: ${network.words.limits.join(", ")}.`
          : "No roof is drawn, as their device's limits are not known. layerscope calibrate measures those of a CPU."}
      </p>
      ${[...reasonMarks(layers).keys()].map((reason) => html`
        <p class="muted">A point is above the roof because ${reason}.</p>`)}
    <//>`;
}
