// What lies under the pointer, and what to say about it.
import { shortened, count, duration, exactDuration } from "app/format.js";
import { counterValue } from "app/timeline/counters.js";
import { RULER, placeTiles } from "app/timeline/paint.js";
import { endOf, firstEndingAfter, sliceTitle } from "app/timeline/paint-tracks.js";
import { entryOf, trackOf } from "app/timeline/tiles.js";

const REACH_PX = 3;

export function entryAt(scene, x, y) {
  const down = y - RULER + scene.scroll;
  const row = scene.rows.find(({ top, height }) => down >= top && down < top + height);
  if (!row?.track || x < scene.gutter || y < RULER) return null;
  const placed = placeTiles(scene).findLast(
    ({ tile, left, right }) => left <= x && x <= right && trackOf(tile, row.number),
  );
  if (!placed) return null;
  const entries = trackOf(placed.tile, row.number);
  const distance = (index) => Math.max(placed.x(entries.start[index]) - x, x - placed.x(endOf(entries, index)));
  const next = firstEndingAfter(entries, placed, x);
  const [near] = [next, next - 1].filter((at) => distance(at) <= REACH_PX).sort((a, b) => distance(a) - distance(b));
  // Between two samples, a change is drawn from the later one and a level from the earlier one.
  const isBetweenSamples = row.track.kind === "counter" && next > 0 && next < entries.start.length;
  const sample = row.track.delta ? next : next - 1;
  const index = isBetweenSamples ? sample : near;
  if (index === undefined) return null;
  const values = entryOf(entries, index);
  const title = row.track.name ?? sliceTitle(row.track.kind, placed.tile, entries, index);
  const since = index > 0 && values.count === 1 ? values.start - entries.start[index - 1] : null;
  const start = placed.tile.origin + BigInt(values.start);
  return { duration: 0, ...values, start, since, title, track: row.track };
}

export function describe(entry, { run, source }, origins) {
  const { track, start } = entry;
  const title = shortened(entry.title, 300);
  const times = [
    ["Start", exactDuration(start)],
    ["Timestamp", `${start + BigInt(origins[track.process])} ns`],
  ];
  if (track.kind === "counter") {
    const value = [...new Set([entry.low, entry.high])].map((each) => counterValue(track, each)).join(" to ");
    const period = ["Over", track.delta && entry.since != null && duration(entry.since)];
    const samples = ["Samples", entry.count > 1 && count(entry.count)];
    return { title, rows: [[track.delta ? "Change" : "Value", value], period, samples, ...times] };
  }
  if (entry.count > 1) {
    const hint = source.served ? "Zoom in to tell them apart" : "This file does not hold them one by one";
    return { title, rows: [["Across", exactDuration(entry.duration)], ...times], hint };
  }
  const layer = run.layers.get(entry.layer);
  const isKernel = track.kind === "kernel" || track.kind === "gpu";
  const untimed = track.kind === "instant" || (entry.whole === false && !entry.duration);
  const rows = [
    ["Duration", !untimed && `${count(entry.duration)} ns`],
    ...times,
    ["Layer", isKernel && layer && layer.label],
    ["Operator", layer?.operator],
    ["Backend", layer?.backend],
    ["State", entry.whole === false && (entry.failed ? "Failed" : "Incomplete")],
  ];
  const queued = !isKernel && layer && layer.timing !== "wall" && "This is only the time to queue the work";
  return { title, rows, hint: isKernel ? "Its duration is measured; its start is the earliest possible" : queued };
}
