// The columns of the layers table. `value` sorts, and `cell` shows.
import { quantity, count, duration, percent, printable, signed } from "app/format.js";
import { Sparkline } from "app/histogram.js";
import { encloses, rankedCost } from "app/model.js";
import { VERDICTS } from "app/palette.js";
import { Bar, Name, Swatch, html } from "app/ui.js";

const text = (title, field, kind, colour) => ({
  ...{ title, kind, value: ({ layer }) => layer[field], ascending: true },
  cell: ({ layer }) => html`
    <span class="pair">${colour && html`<${Swatch} colour=${colour(layer)} />`}<${Name} text=${layer[field] ?? "–"} /></span>`,
});

const number = (title, value, format, kind = "") =>
  ({ title, kind: `number ${kind}`, value, cell: (row) => format(value(row)) });

const timed = (field) => ({ layer }) => (layer.timing === "queue" || !layer.count ? null : layer[field]);

const naming = (colours) => [
  { title: "#", kind: "order", ascending: true, value: ({ order }) => order, cell: ({ order }) => order + 1 },
  text("Layer", "name", ""),
  text("Operator", "operator", "operator optional", colours.operator.of),
];

const distribution = (details) => ({
  ...{ title: "Distribution", kind: "distribution" },
  cell: ({ layer, foreign }) => !foreign && html`<${Sparkline} histogram=${details?.[layer.id]?.histogram} />`,
});

export const Verdict = ({ verdict }) =>
  html`<span class="verdict ${verdict}">${VERDICTS[verdict].mark} ${verdict}</span>`;

export function costColumns({ model, network }, details) {
  const most = network.layers.reduce((share, layer) => Math.max(share, layer.share ?? 0), 0);
  const share = {
    ...{ title: "Share", kind: "share", first: true, value: ({ layer }) => rankedCost(layer) },
    cell: ({ layer }) => layer.timing === "queue"
      ? html`<span class="muted">GPU time not measured</span>`
      : html`<span class="pair">
          <span class="number">${percent(layer.share)}</span>
          <${Bar} share=${layer.share / most} colour=${model.colours.operator.of(layer)} />
        </span>`,
  };
  const hasRates = network.layers.some((layer) => layer.macs_per_second);
  return [
    ...naming(model.colours),
    text("Backend", "backend", "backend"),
    share,
    number("Median", timed("median_ns"), duration),
    number("p90", timed("p90_ns"), duration, "optional"),
    number("Total", timed("total_ns"), duration, "optional"),
    ...(network.layers.some(encloses) ? [number("Self", timed("self_ns"), duration, "optional")] : []),
    number("Runs", ({ layer }) => layer.count, count, "optional"),
    ...(hasRates ? [number("MAC/s", timed("macs_per_second"), quantity, "optional")] : []),
    distribution(details),
  ];
}

export function backendChange({ sides: [before, after] }) {
  return printable([...new Set([before?.backend, after?.backend].filter(Boolean))].join(" → ") || "–");
}

export const interval = ({ low_ns: low, high_ns: high }) =>
  low == null || high == null ? null : `${signed(duration, low)} to ${signed(duration, high)}`;

export function changeColumns({ model }, details) {
  const change = (field) => (row) => row.change[field];
  const size = (row) => (row.change.change_ns == null ? null : Math.abs(row.change.change_ns));
  return [
    ...naming(model.colours),
    { title: "Backend", kind: "backends optional", ascending: true, value: (row) => backendChange(row.change),
      cell: (row) => html`<${Name} text=${backendChange(row.change)} />` },
    { title: "Verdict", kind: "backend", ascending: true, cell: (row) => html`<${Verdict} ...${row.change} />`,
      value: (row) => Object.keys(VERDICTS).indexOf(row.change.verdict) },
    number("Before", change("before_ns"), duration),
    number("After", change("after_ns"), duration),
    { title: "Change", kind: "number", first: true, value: size, cell: (row) => signed(duration, row.change.change_ns) },
    number("Relative", change("relative"), (share) => signed(percent, share)),
    { title: "Interval", kind: "number interval muted optional", cell: (row) => interval(row.change) ?? "–" },
    { ...distribution(details), kind: "distribution optional" },
  ];
}
