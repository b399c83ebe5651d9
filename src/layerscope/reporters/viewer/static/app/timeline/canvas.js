// The timeline's canvas: holds the scene, repaints it when it changes, and listens to the user.
import { useLayoutEffect, useMemo, useRef, useState } from "preact-hooks";
import { matches } from "app/format.js";
import { onSecondClick, useGestures } from "app/gestures.js";
import { shownInference } from "app/landmarks.js";
import { themeColours } from "app/theme.js";
import { describe, entryAt } from "app/timeline/hover.js";
import { RULER, gutterOf, paint } from "app/timeline/paint.js";
import { stackRows } from "app/timeline/rows.js";
import { TileCache } from "app/timeline/tiles.js";
import { Tooltip, html, useSize } from "app/ui.js";

/** Gives, for a tile, which of its names hold the text. */
function useMatching(text) {
  return useMemo(() => {
    const known = new WeakMap();
    return (tile) => {
      if (text && !known.has(tile)) known.set(tile, tile.names.map((name) => matches(name, text)));
      return known.get(tile);
    };
  }, [text]);
}

/** Returns a function that asks for `draw` to run once, in the next frame. */
function useFrame(draw) {
  const frame = useRef({ draw, asked: false }).current;
  frame.draw = draw;
  return () => {
    if (frame.asked) return;
    frame.asked = true;
    requestAnimationFrame(() => {
      frame.asked = false;
      frame.draw();
    });
  };
}

function select(app, entry) {
  const single = entry?.count === 1 ? entry : {};
  const layer = app.run.layers.get(single.layer);
  const network = layer?.network ?? single.network;
  if (entry?.track.kind !== "inference") app.selectLayer(layer);
  if (network != null) app.selectInference(network, single.inference);
}

/** `reveal` is a new object whenever the view was moved from outside, with a `track` or a `scroll` to go to. */
export function TimelineCanvas({ app, layout, view, reveal, colourBy }) {
  const { ref: scroller, width, height } = useSize();
  const gutter = gutterOf(width);
  const canvas = useRef(null);
  const [hover, setHover] = useState(null);
  const stack = useMemo(() => stackRows(layout.tracks, app.run), [layout]);
  const colours = useMemo(themeColours, [app.theme]);
  const matching = useMatching(app.search);
  const repaint = useFrame(draw);
  const cache = useMemo(() => new TileCache(app, repaint), []);

  function scene() {
    const scroll = scroller.current.scrollTop;
    return {
      view,
      width,
      height,
      gutter,
      colours,
      matching,
      scroll,
      tiles: cache.tiles,
      rows: stack.rows.filter((row) => row.top + row.height > scroll && row.top < scroll + height),
      colourOfLayer: (id) => app.colours[colourBy].of(app.run.layers.get(id)),
      isSelected: (kind, entries, index) =>
        kind === "inference"
          ? entries.inference[index] === shownInference(app)
          : app.layer && entries.layer[index] === app.layer.id,
    };
  }
  function draw() {
    const element = canvas.current;
    if (!element || width <= gutter) return;
    const shown = scene();
    const numbers = shown.rows.filter(({ track }) => track).map(({ number }) => number);
    const sharp = cache.prepare(view, width - gutter, [numbers[0] ?? 0, (numbers.at(-1) ?? 0) + 1]);
    const [across, down] = [width, height].map((size) => Math.round(size * devicePixelRatio));
    if (element.width !== across || element.height !== down) [element.width, element.height] = [across, down];
    const context = element.getContext("2d", { alpha: false });
    context.setTransform(across / width, 0, 0, down / height, 0, 0);
    paint(context, shown);
    element.ariaBusy = !sharp || !reveal;
    Object.assign(element.dataset, { start: view.origin, span: view.span });
  }
  function changed() {
    setHover(null);
    canvas.current.ariaBusy = true;
    repaint();
  }
  function moved() {
    if (!canvas.current) return; // a scroll can be reported after the view has closed
    if (reveal) app.address.note({ time: `${view}_${Math.round(scroller.current.scrollTop)}` });
    changed();
  }
  useLayoutEffect(changed, [width, height, colours, matching, colourBy, app.layer, shownInference(app)]);
  useLayoutEffect(() => {
    const row = stack.rows.find(({ track, number }) => track && number === reveal?.track);
    const { scrollTop, clientHeight } = scroller.current;
    if (row && (row.top < scrollTop || row.top + 2 * row.height + RULER > scrollTop + clientHeight)) {
      scroller.current.scrollTop = row.top - 2 * RULER;
    }
    if (reveal?.scroll != null) scroller.current.scrollTop = reveal.scroll;
    moved();
  }, [reveal]);

  const gestures = useGestures({
    zoom(factor, x) {
      view.zoom(factor, x === undefined ? 0.5 : Math.max(x - gutter, 0) / (width - gutter));
      moved();
    },
    pan(dx, dy) {
      view.pan(dx / (width - gutter));
      scroller.current.scrollTop += dy;
      moved();
    },
    reset() {
      view.showAll();
      moved();
    },
    hover(x, y, event) {
      const entry = entryAt(scene(), x, y);
      setHover(entry && { x: event.clientX, y: event.clientY, ...describe(entry, app, layout.origins) });
    },
    click(x, y) {
      const entry = entryAt(scene(), x, y);
      select(app, entry);
      if (!entry?.duration) return;
      onSecondClick(() => {
        view.show(entry.start, entry.duration);
        moved();
      });
    },
  });
  // Over the labels, the wheel scrolls through the tracks.
  const onWheel = (event) => event.offsetX >= gutter && gestures.onWheel(event);

  return html`
    <div class="tracks" ref=${scroller} onScroll=${moved} style=${{ height: `${stack.height + RULER}px` }}>
      <div style=${{ minHeight: "100%", height: `${stack.height + RULER}px` }}>
        <canvas ref=${canvas} aria-label="Timeline" ...${gestures} onWheel=${onWheel}
          style=${{ width: `${width}px`, height: `${height}px` }} />
      </div>
    </div>
    ${hover && html`<${Tooltip} ...${hover} />`}`;
}
