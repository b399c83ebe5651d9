// What lies under the pointer, and what to say about it.
import { shortened, count, exactDuration } from "app/format.js";
import { GUTTER, RULER, placeTiles } from "app/timeline/paint.js";
import { endOf, firstEndingAfter, sliceTitle } from "app/timeline/paint-tracks.js";
import { trackOf } from "app/timeline/tiles.js";

const REACH_PX = 3;

export function entryAt(scene, x, y) {
  const down = y - RULER + scene.scroll;
  const row = scene.rows.find(({ top, height }) => down >= top && down < top + height);
  if (!row?.track || x < GUTTER || y < RULER) return null;
  const placed = placeTiles(scene).findLast(({ tile, left, right }) => left <= x && x <= right && trackOf(tile, row.number));
  if (!placed) return null;
  const entries = trackOf(placed.tile, row.number);
  const distance = (index) => Math.max(placed.x(entries.start[index]) - x, x - placed.x(endOf(entries, index)));
  const next = firstEndingAfter(entries, placed, x);
  const reach = row.track.kind === "counter" ? Infinity : REACH_PX;
  const [index] = [next, next - 1].filter((at) => distance(at) <= reach).sort((a, b) => distance(a) - distance(b));
  if (index === undefined) return null;
  const values = Object.fromEntries(Object.entries(entries).map(([column, each]) => [column, each[index]]));
  const title = row.track.name ?? sliceTitle(row.track.kind, placed.tile, entries, index);
  return { ...values, title, track: row.track, start: placed.tile.origin + BigInt(values.start) };
}

export function describe(entry, { run, source }, origins) {
  const { track, start } = entry;
  const title = shortened(entry.title, 300);
  const times = [["Start", exactDuration(start)], ["Timestamp", `${start + BigInt(origins[track.process])} ns`]];
  if (track.kind === "counter") {
    const value = entry.low === entry.high ? count(entry.high) : `${count(entry.low)} to ${count(entry.high)}`;
    const samples = ["Samples", entry.count > 1 && count(entry.count)];
    return { title, rows: [[track.delta ? "Change" : "Value", `${value} ${track.units}`], samples, ...times] };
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
    ["Layer", isKernel && layer && shortened(layer.name, 80)],
    ["Operator", layer?.operator],
    ["Backend", layer?.backend],
    ["State", entry.whole === false && "Incomplete"],
  ];
  const queued = !isKernel && layer && layer.timing !== "wall" && "This is only the time to queue the work";
  return { title, rows, hint: isKernel ? "Its duration is measured; its start is the earliest possible" : queued };
}
