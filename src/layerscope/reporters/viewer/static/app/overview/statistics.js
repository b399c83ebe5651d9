// The headline figures of a network, and the table of its groups of inferences.
import { count, duration, joined, significant } from "app/format.js";
import { Table, textColumns } from "app/table.js";
import { Card, html } from "app/ui.js";

const known = (word, ns) => (ns == null ? "" : `${word} ${duration(ns)}`);

function timeTiles({ inferences, unprofiled, generation }) {
  // One median over a prompt and its tokens would describe neither.
  if (generation?.prompts) {
    const speed = generation.tokens_per_second;
    return [
      ["First token", duration(generation.time_to_first_token_ns), `median of ${count(generation.prompts)}`],
      speed != null && ["Tokens a second", significant(speed), `over ${count(generation.tokens)}`],
    ];
  }
  const stats = unprofiled ?? inferences;
  if (stats.median_ns == null) {
    const range = joined(", ", [known("fastest", stats.min_ns), known("slowest", stats.max_ns)]);
    return [[inferences.is_sum_of_layers ? "Sum of the layers" : "Mean", duration(stats.mean_ns), range]];
  }
  const speed = unprofiled ? 1e9 / unprofiled.mean_ns : inferences.per_second;
  return [
    stats.count === 1
      ? ["Time", duration(stats.median_ns), "of one inference"]
      : ["Median", duration(stats.median_ns), unprofiled ? "with the profiler off" : known("mean", stats.mean_ns)],
    stats.p90_ns != null && ["p90", duration(stats.p90_ns), known("fastest", stats.min_ns)],
    stats.p99_ns != null && ["p99", duration(stats.p99_ns), known("slowest", stats.max_ns)],
    speed != null && ["Throughput", `${significant(speed)} /s`, "inferences a second"],
  ];
}

/** Inferences that failed or are incomplete belong to no group, so a group says nothing about them. */
function countTile({ inferences, unprofiled, latency, only_group: onlyGroup, has_losses: hasLosses }) {
  const { warmup, failed, seen, whole } = inferences;
  const apart = joined(", ", [
    warmup > 0 && `${count(warmup)} warm-up`,
    !onlyGroup && failed > 0 && `${count(failed)} failed`,
    !onlyGroup && seen > whole + failed && `${count(seen - whole - failed)} incomplete`,
  ]);
  const note = joined("; ", [apart && `and ${apart}`, hasLosses && "more may have been lost"]);
  const usualNote = !onlyGroup && latency.id.length > 0 && "all whole";
  return [unprofiled ? "Profiled inferences" : "Inferences", count(inferences.count), note || usualNote];
}

export function Statistics({ network }) {
  const { inferences } = network;
  const tiles = [
    ...(inferences.count || network.unprofiled ? timeTiles(network) : []),
    inferences.warmup > 0 && ["First inference", duration(inferences.first_ns), "not in the statistics"],
    countTile(network),
  ];
  return html`
    <dl class="statistics">
      ${tiles.filter(Boolean).map(([label, value, note]) => html`
        <div class="card"><dt>${label}</dt><dd aria-label=${label}>${value}</dd><small>${note}</small></div>`)}
    </dl>`;
}

export function Groups({ app }) {
  const [titles, ...rows] = app.network.words.groups;
  const nameOf = (row) => app.network.groups[rows.indexOf(row)]; // its first cell may add the shape to the name
  const isSelected = (row) => nameOf(row) === app.model.group;
  const choose = (row) => app.showNetwork(app.network.id, app.side, isSelected(row) ? null : nameOf(row));
  return html`
    <${Card} title="Groups of inferences" kind="listing"
      aside=${html`<small>Click a group to see only its inferences</small>`}>
      <${Table} columns=${textColumns(titles, 0, { p90: 1, p99: 3, share: 2 })} rows=${rows} first=${8}
        isSelected=${isSelected} onChoose=${choose} />
    <//>`;
}
