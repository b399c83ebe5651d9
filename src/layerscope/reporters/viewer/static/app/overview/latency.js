// Each inference's latency, over the run and against the size of its input.
import { useMemo } from "preact-hooks";
import { count, counted, duration, exactDuration, percent, signed } from "app/format.js";
import { Histogram } from "app/histogram.js";
import { Landmarks } from "app/landmarks.js";
import { greatest, least } from "app/numbers.js";
import { STATES, groupColour } from "app/palette.js";
import { Plot, linearAxis } from "app/plot.js";
import { Card, Legend, html } from "app/ui.js";

const HEIGHT = 220;
const SIZE_NAMES = { prefill: "Tokens in the prompt", decode: "Tokens so far" };

const InferencePlot = ({ app, label, chart, describe }) => html`
  <${Plot} ...${{ label, chart, describe }} height=${HEIGHT} hint="Click to open it"
    isChosen=${({ id }) => id === app.inference} onChoose=${({ id }) => app.openInference(id)} />`;

function timeAxis(shortest, longest) {
  const padding = Math.max((longest - shortest) * 0.08, longest * 0.005, 1);
  return linearAxis(Math.max(shortest - padding, 0), longest + padding, (ns) => exactDuration(ns, longest));
}

/** A long run brings the two extremes of each stretch. Unless joined, they would look like two populations. */
function ranges(steady, stretch, x, y) {
  const open = new Map();
  const paths = [];
  for (const point of steady) {
    const key = `${Math.floor(point.x / stretch)} ${point.group}`;
    if (open.has(key)) paths.push(`M${x(point.x)} ${y(point.y)}V${y(open.get(key).y)}`);
    open.set(key, point);
  }
  return paths.join("");
}

function runChart({ latency, groups }, median) {
  const points = latency.id.map((id, index) => {
    const [state, group] = [latency.state[index], latency.group[index]];
    const colour = state === "steady" && groups.length > 1 ? groupColour(group) : STATES[state].colour;
    const { shape } = STATES[state];
    return { id, state, group, colour, shape, x: latency.number[index], y: latency.duration_ns[index] };
  });
  const steady = points.filter(({ state }) => state === "steady");
  const times = (steady.length ? steady : points).map(({ y }) => y);
  // A slow first run would flatten the rest, so it may go off the scale.
  const shortest = Math.max(least(latency.duration_ns), least(times) / 1.5);
  const longest = Math.min(greatest(latency.duration_ns), greatest(times) * 1.5);
  const [first, last] = [points[0].x - 0.5, points.at(-1).x + 0.5];
  const lines = (x, y) => html`
    <path class="range" d=${ranges(steady, latency.stretch, x, y)} />
    ${median != null && html`<path class="median" d="M${x(first)} ${y(median)}H${x(last)}" />`}`;
  return { points, lines, across: linearAxis(first, last, count), up: timeAxis(shortest, longest) };
}

export function Latency({ app }) {
  const { network } = app;
  const { latency, histogram, groups } = network;
  // One median would describe none of several groups, or of many sizes.
  const isMixed =
    new Set(latency.group.filter((group) => group >= 0)).size > 1 ||
    network.sizes.some(({ kind }) => kind !== "decode");
  const median = isMixed ? null : network.inferences.median_ns;
  const chart = useMemo(() => runChart(network, median), [network]);
  const nameOf = ({ state, group }) => (state === "steady" && groups.length > 1 ? groups[group] : STATES[state].title);
  const legend = [...new Map(chart.points.map((point) => [nameOf(point), point.colour]))].slice(0, 10);
  const describe = (point) => ({
    title: `Inference ${count(point.x)}`,
    rows: [
      ["Latency", duration(point.y)],
      ["Against the median", median ? signed(percent, point.y / median - 1) : null],
      ["Group", groups.length > 1 && groups[point.group]],
      ["State", STATES[point.state].title],
    ],
  });
  // The figures above the chart are then from other inferences, which were timed with the profiler off.
  const title = network.unprofiled ? "Latency over the run, with the profiler on" : "Latency over the run";
  return html`
    <div class="split">
      <${Card} title=${title} kind="latency"
        aside=${html`<${Legend} entries=${legend} /><${Landmarks} app=${app} />`}>
        <${InferencePlot} label="Latency of each inference" ...${{ app, chart, describe }} />
        ${latency.stretch > 1 && html`
          <small>Each line runs from the fastest to the slowest of ${counted(latency.stretch, "inference")}</small>`}
      <//>
      ${histogram && html`<${Card} title="Distribution"><${Histogram} histogram=${histogram} height=${HEIGHT} /><//>`}
    </div>`;
}

function sizeChart({ id: ids, size: sizes, duration_ns: times }) {
  const points = ids.map((id, index) => ({ id, x: sizes[index], y: times[index], colour: "var(--accent)" }));
  const [smallest, largest] = [least(sizes), greatest(sizes)];
  const margin = Math.max((largest - smallest) * 0.03, 0.5);
  return { points, across: linearAxis(smallest - margin, largest + margin, count), up: timeAxis(0, greatest(times)) };
}

export function TimeAgainstSize({ app, sizes }) {
  const sizeName = SIZE_NAMES[sizes.kind] ?? "Size of the input";
  const chart = useMemo(() => sizeChart(sizes), [sizes]);
  const describe = ({ x, y }) => ({ title: sizes.name, rows: [[sizeName, count(x)], ["Latency", duration(y)]] });
  if (chart.points.length < 2) return null;
  return html`
    <${Card} title="Time against size: ${sizes.name}">
      <${InferencePlot} label="Time against size" ...${{ app, chart, describe }} />
      <small class="caption">${sizeName}</small>
      ${sizes.medians.length > 0 && html`<p class="muted">Medians by size: ${sizes.medians.join(", ")}</p>`}
    <//>`;
}
