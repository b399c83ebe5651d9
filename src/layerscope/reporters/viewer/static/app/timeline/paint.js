// Paints one frame of the timeline. Its cost follows the pixels on screen, not the length of the run.
import { exactDuration, shortened } from "app/format.js";
import { clamp, roundStep } from "app/numbers.js";
import { counterRange } from "app/timeline/counters.js";
import { fitted, paintCounter, paintSlices } from "app/timeline/paint-tracks.js";
import { trackOf } from "app/timeline/tiles.js";

export const RULER = 34;

/** The room for the names of the tracks. */
export const gutterOf = (width) => (width < 560 ? 104 : 176);

/** Where a tile lies on screen: `x` takes a time that counts from the tile's origin. */
function placeTile({ view, width, gutter }, tile) {
  const [shift, scale] = [view.to(tile.origin), (width - gutter) / view.span];
  const x = (ns) => gutter + (ns + shift) * scale;
  return { tile, x, left: Math.max(x(0), gutter), right: Math.min(x(tile.length), width) };
}

/** The tiles that can be seen, the finest last. */
export const placeTiles = (scene) =>
  scene.tiles.map((tile) => placeTile(scene, tile)).filter(({ left, right }) => right - left >= 2);

export function paint(context, scene) {
  const { width, height, gutter, colours, rows, scroll } = scene;
  context.textBaseline = "middle";
  context.fillStyle = colours.surface;
  context.fillRect(0, 0, width, height);
  const marks = rulerMarks(scene);
  for (const placed of placeTiles(scene)) {
    context.save();
    context.beginPath();
    context.rect(placed.left, RULER, placed.right - placed.left, height);
    context.clip();
    for (const row of rows.filter(({ track, number }) => track && trackOf(placed.tile, number))) {
      const top = RULER + row.top - scroll;
      context.fillStyle = colours.surface;
      context.fillRect(gutter, top, width, row.height);
      context.fillStyle = colours.sunken;
      for (const { x } of marks.ticks) context.fillRect(x, top, 1, row.height);
      const paintTrack = row.track.kind === "counter" ? paintCounter : paintSlices;
      paintTrack(context, scene, placed, row, trackOf(placed.tile, row.number), top);
    }
    context.restore();
  }
  for (const row of rows) paintLabel(context, scene, row, RULER + row.top - scroll);
  paintRuler(context, scene, marks);
}

function paintLabel(context, { width, gutter, colours }, { heading, track, label, height }, top) {
  context.fillStyle = heading === "process" ? colours.sunken : colours.line;
  if (heading === "process") context.fillRect(0, top, width, height);
  else if (heading) context.fillRect(0, top, width, 1);
  context.font = `${heading ? 600 : 400} 12px ${colours.font}`;
  context.fillStyle = heading ? colours.text : colours.muted;
  if (track?.kind !== "counter") {
    return context.fillText(shortened(label, 120), 14, top + height / 2 + 1);
  }
  // A long name goes on over the curve, since its end may be all that tells it from the next.
  const name = fitted(context, label, width - 28);
  Object.assign(context, { strokeStyle: colours.surface, lineWidth: 3 });
  context.strokeText(name, 14, top + 13);
  context.fillText(name, 14, top + 13);
  context.font = `10px ${colours.font}`;
  context.fillStyle = colours.faint;
  context.fillText(fitted(context, counterRange(track), gutter - 18), 14, top + 27);
}

/** Deep in a long run, the ticks count from a round `base`, so that they stay short. */
function rulerMarks({ view, width, gutter }) {
  const scale = (width - gutter) / view.span;
  const step = BigInt(roundStep(100 / scale));
  const round = 10n ** BigInt(Math.ceil(Math.log10(view.span)));
  const base = view.origin > 1000n * step ? (view.origin / round) * round : 0n;
  const ticks = [];
  for (let time = view.origin < 0n ? 0n : (view.origin / step) * step; view.to(time) < view.span; time += step) {
    const label = (base ? "+" : "") + exactDuration(time - base, view.span - view.to(base));
    if (view.to(time) >= 0) ticks.push({ x: Math.round(gutter + view.to(time) * scale), label });
  }
  return { base, ticks };
}

function paintRuler(context, { view, width, gutter, colours }, { base, ticks }) {
  context.fillStyle = colours.surface;
  context.fillRect(0, 0, width, RULER);
  context.font = `11px ${colours.font}`;
  for (const { x, label } of ticks) {
    context.fillStyle = colours.line;
    context.fillRect(x, 14, 1, RULER - 14);
    context.fillStyle = colours.muted;
    if (x + 5 + context.measureText(label).width < width) context.fillText(label, x + 5, 22);
  }
  if (base) context.fillText(exactDuration(base), 14, 22, gutter - 20);
  context.fillStyle = colours.line;
  context.fillRect(0, RULER - 1, width, 1);

  // The window's place in the whole run.
  const across = width - gutter;
  const at = (ns) => clamp((ns - view.to(0n)) / view.length, 0, 1) * (across - 4);
  context.fillRect(gutter, 4, across, 3);
  context.fillStyle = colours.accent;
  context.fillRect(gutter + at(0), 4, at(view.span) - at(0) + 4, 3);
}
