// The columns that tables of layers are made of. Each row has a `layer`, maybe a `note`, and in a diff a `change`.
import { byteSize, count, duration, joined, percent, quantity, shapesText, signed } from "app/format.js";
import { Sparkline } from "app/histogram.js";
import { encloses, isUntimed } from "app/model.js";
import { greatest } from "app/numbers.js";
import { VERDICTS } from "app/palette.js";
import { numberColumn } from "app/table.js";
import { Bar, Brief, Name, Swatch, html } from "app/ui.js";

const field = (name) => (row) => row.layer[name];
const timed = (name) => (row) => (isUntimed(row.layer) || !row.layer.count ? null : row.layer[name]);

const NUMBER = { title: "#", kind: "order", width: 56, spare: 3, value: field("id"), cell: field("id") };

export const NAME = {
  title: "Layer",
  value: field("label"),
  cell: ({ layer, note }) => html`<${Name} text=${layer.label} />${note && html`<small>${note}</small>`}`,
};

const operator = ({ colours }) => ({
  title: "Operator",
  width: 200,
  spare: 6,
  value: field("operator"),
  cell: ({ layer }) => html`
    <span class="pair">
      <${Swatch} colour=${colours.operator.of(layer)} /><${Name} text=${layer.operator ?? "–"} />
    </span>`,
});

const text = (title, value, spare, width) => ({
  title,
  value,
  spare,
  width,
  cell: (row) => html`<${Brief} text=${value(row) ?? "–"} />`,
});

const distribution = (histograms) => ({
  title: "Distribution",
  kind: "distribution",
  width: 128,
  spare: 7,
  cell: ({ layer, foreign }) => !foreign && html`<${Sparkline} histogram=${histograms?.[layer.id]} />`,
});

/** The share of the time, in the report's words, and as a bar. */
export function shareColumns({ colours, network }, barWidth) {
  const most = greatest(network.layers.map(({ share }) => share ?? 0));
  const bar = ({ layer }) =>
    layer.share != null && html`<${Bar} share=${layer.share / most} colour=${colours.operator.of(layer)} />`;
  return [
    { title: "Share", kind: "number", width: 76, value: field("rankedCost"), cell: field("share_text") },
    { title: "", width: barWidth, spare: 3, cell: bar },
  ];
}

/**
 * A layer's share comes from its mean without the layers inside it, which can be far from its median.
 * An input that holds only averages has no median.
 */
export function timeColumns({ layers }) {
  const hasMedians = layers.some((layer) => layer.median_ns != null);
  const ownMean = (row) => timed("mean_ns")(row) && (row.layer.mean_ns * row.layer.self_ns) / row.layer.total_ns;
  const mean = numberColumn(layers.some(encloses) ? "Own mean" : "Mean", ownMean, duration, hasMedians ? 4 : 0, 92);
  return hasMedians ? [numberColumn("Median", timed("median_ns"), duration), mean] : [mean];
}

/** Leaves out a column that has no value in any row. */
const withValues = (columns, layers) =>
  columns.filter(({ value }) => !value || layers.some((layer) => value({ layer }) != null));

const SIZES = [
  numberColumn("MACs", field("macs"), quantity),
  numberColumn("Weights", field("weight_bytes"), byteSize, 1),
  numberColumn("Activations", field("activation_bytes"), byteSize, 2, 100),
];

export const sizeColumns = ({ layers }) => withValues(SIZES, layers);

/** A mark for each reason why a layer is faster than its limit. */
export function reasonMarks(layers) {
  const reasons = new Set(layers.map(({ rating }) => rating?.reason).filter(Boolean));
  return new Map([...reasons].map((reason, index) => [reason, "*".repeat(index + 1)]));
}

export function costColumns(app, histograms) {
  const { network } = app;
  const marks = reasonMarks(network.layers);
  const bound = ({ layer }) => (marks.get(layer.rating?.reason) ?? "") + layer.bound_text;
  if (!network.hasRun) {
    const outputs = text("Outputs", ({ layer }) => layer.output_shapes && shapesText(layer.output_shapes), 5, 170);
    const described = withValues([outputs, text("Type", field("data_type"), 7, 96)], network.layers);
    return { usualSort: "#", columns: [NUMBER, NAME, operator(app), ...described, ...sizeColumns(network)] };
  }
  const columns = [
    NUMBER,
    NAME,
    operator(app),
    text("Backend", field("short_backend"), 2, 96),
    ...shareColumns(app, 110),
    ...timeColumns(network),
    numberColumn("p90", timed("p90_ns"), duration, 5),
    numberColumn("Total", timed("total_ns"), duration, 8),
    numberColumn("Runs", field("count"), count, 9, 72),
    numberColumn("MAC/s", timed("macs_per_second"), quantity, 5),
    { ...numberColumn("Of its limit", ({ layer }) => layer.rating?.share_of_bound, percent, 5, 128), cell: bound },
    numberColumn("Could win", ({ layer }) => layer.rating?.gain_ns, duration, 6, 96),
    ...(network.histogram ? [distribution(histograms)] : []),
  ];
  return { usualSort: "-Share", columns: withValues(columns, network.layers) };
}

export const Verdict = ({ verdict }) =>
  html`<span class="verdict ${verdict}">${VERDICTS[verdict]?.mark} ${verdict}</span>`;

const backendChange = ({ sides: [before, after] }) =>
  joined(" → ", [...new Set([before?.short_backend, after?.short_backend])]) || null;

export const interval = ({ interval_ns: ends }) => ends?.map((ns) => signed(duration, ns)).join(" to ");

/** Until the user sorts, the largest change in either direction comes first. */
export function changeColumns(app, histograms) {
  const change = (name) => (row) => row.change[name];
  const columns = [
    NUMBER,
    NAME,
    operator(app),
    text("Backend", (row) => backendChange(row.change), 5, 140),
    {
      title: "Verdict",
      width: 104,
      cell: (row) => html`<${Verdict} verdict=${row.change.verdict} />`,
      value: (row) => Object.keys(VERDICTS).indexOf(row.change.verdict),
    },
    numberColumn("Before", change("before_ns"), duration, 2),
    numberColumn("After", change("after_ns"), duration, 2),
    numberColumn("Change", change("change_ns"), (ns) => signed(duration, ns), 0, 92),
    numberColumn("Relative", change("relative_change"), (share) => signed(percent, share), 1),
    numberColumn("Explains", change("explains"), percent, 7),
    { title: "Interval", kind: "number muted", width: 170, spare: 8, cell: (row) => interval(row.change) ?? "–" },
    distribution(histograms),
  ];
  return { usualSort: "", columns };
}
