// Paints the entries of one track in one tile.
import { count, duration, counted, shortened } from "app/format.js";
import { clamp, greatest, least } from "app/numbers.js";
import { OTHER } from "app/palette.js";
import { bisect } from "app/timeline/tiles.js";

const ON_COLOUR = "#10161d";
const DIMMED = 0.25;
const LABEL_PX = 30;

export const endOf = (entries, index) => entries.start[index] + (entries.duration?.[index] ?? 0);

export const firstEndingAfter = (entries, { x }, pixel, from = 0) =>
  bisect(from, entries.start.length, (index) => x(endOf(entries, index)) > pixel);

export function sliceTitle(kind, tile, entries, index) {
  if (entries.count[index] > 1) return counted(entries.count[index], kind === "inference" ? "inference" : "slice");
  return kind === "inference" ? `Inference ${count(entries.number[index])}` : tile.names[entries.name[index]];
}

function sliceColour({ colours, colourOfLayer }, kind, entries, index) {
  if (kind === "inference") return entries.whole[index] ? colours.inference : colours.damaged;
  return entries.layer[index] == null ? OTHER : colourOfLayer(entries.layer[index]);
}

export function paintSlices(context, scene, placed, { track, height }, entries, rowTop) {
  const { x, tile } = placed;
  const { kind } = track;
  const [top, tall] = [rowTop + 2, height - 4];
  const matching = scene.matching(tile);
  context.font = `11px ${scene.colours.font}`;

  // Neighbours of one colour become one rectangle.
  let run = { left: -1, right: -1, colour: null, alpha: 1 };
  const flush = () => {
    if (!run.colour) return;
    context.fillStyle = run.colour;
    context.globalAlpha = run.alpha;
    context.fillRect(run.left, top, run.right - run.left, tall);
  };
  const wide = [];
  let index = firstEndingAfter(entries, placed, placed.left - 1);
  while (index < entries.start.length && x(entries.start[index]) < placed.right) {
    const left = Math.max(Math.round(x(entries.start[index])), placed.left - 4, run.right);
    const end = Math.min(Math.round(x(endOf(entries, index))), placed.right + 4);
    const right = Math.max(end, left + (kind === "instant" ? 2 : 1));
    // Many slices that were merged must not pass for one long one.
    const blurred = entries.count[index] > 1 && right - left > 4;
    const colour = blurred && kind !== "inference" ? OTHER : sliceColour(scene, kind, entries, index);
    const passedOver = kind !== "inference" && matching && !matching[entries.name[index]];
    const alpha = blurred || passedOver ? DIMMED : 1;
    const gap = right - left > 3 ? 1 : 0;
    if (run.right === left && run.colour === colour && run.alpha === alpha) run.right = right - gap;
    else {
      flush();
      run = { left, right: right - gap, colour, alpha };
    }
    const chosen = entries.count[index] === 1 && scene.isSelected(kind, entries, index);
    if (right - left > LABEL_PX || (chosen && gap)) wide.push({ index, left, right, chosen, alpha });
    index = firstEndingAfter(entries, placed, right + 0.5, index + 1);
  }
  flush();
  context.globalAlpha = 1;

  for (const { index, left, right, chosen, alpha } of wide) {
    if (chosen) {
      Object.assign(context, { strokeStyle: scene.colours.text, lineWidth: 2 });
      context.strokeRect(left + 1, top, Math.max(right - left - 3, 0), tall);
    }
    const from = Math.max(left, placed.left) + 5;
    context.fillStyle = alpha < 1 ? scene.colours.muted : kind === "inference" ? scene.colours.text : ON_COLOUR;
    const [title, room] = [sliceTitle(kind, tile, entries, index), right - from - 5];
    const whole = kind === "inference" && entries.count[index] === 1 && inferenceLabels(title, entries, index);
    const text = whole
      ? (whole.find((label) => context.measureText(label).width <= room) ?? "")
      : fitted(context, title, room);
    context.fillText(text, from, top + tall / 2 + 0.5);
  }
}

/** From the longest to the shortest. */
function inferenceLabels(title, entries, index) {
  const [time, number] = [duration(entries.duration[index]), `#${count(entries.number[index])}`];
  return [`${title} · ${time}`, `${number} · ${time}`, number];
}

/** Cuts the middle out of a name, until it is no wider than `room`. */
export function fitted(context, name, room) {
  let text = shortened(name, Math.max(Math.floor(room / 3), 1));
  for (let width = context.measureText(text).width; width > room; width = context.measureText(text).width) {
    const letters = Math.floor(([...text].length * room) / width);
    if (letters < 4) return "";
    text = shortened(name, letters);
  }
  return text;
}

export function paintCounter(context, { colours }, placed, { track, height }, entries, top) {
  const { start, low, high } = entries;
  const x = (index) => clamp(placed.x(start[index]), placed.left - 2, placed.right + 2);
  const y = (value) => top + height - 4 - ((value - track.low) / (track.high - track.low || 1)) * (height - 9);
  const first = Math.max(firstEndingAfter(entries, placed, placed.left) - 1, 0);
  if (first >= start.length) return;
  const line = new Path2D();
  let [index, level] = [first, high[first]];
  for (let left = x(first); index < start.length && left <= placed.right;) {
    const stop = Math.max(firstEndingAfter(entries, placed, Math.floor(x(index)) + 1, index), index + 1);
    const lowest = least(low.slice(index, stop));
    const highest = greatest(high.slice(index, stop));
    // A change belongs to the time before its sample, and a level to the time after it.
    if (track.delta) level = highest;
    line.lineTo(left, y(level));
    left = x(index);
    for (const value of lowest === highest ? [level, highest] : [level, lowest, highest]) line.lineTo(left, y(value));
    level = highest;
    index = stop;
  }
  Object.assign(context, { strokeStyle: colours.accent, fillStyle: colours.accent, lineWidth: 1, lineJoin: "bevel" });
  context.stroke(line);
  context.fillRect(x(first) - 1, y(high[first]) - 1, 2, 2); // a lone sample draws no line
  line.lineTo(x(index - 1), y(0));
  line.lineTo(x(first), y(0));
  context.globalAlpha = 0.16;
  context.fill(line);
  context.globalAlpha = 1;
}
