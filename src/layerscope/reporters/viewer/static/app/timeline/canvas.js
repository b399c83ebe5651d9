// The timeline's canvas: holds the scene, repaints it when it changes, and listens to the user.
import { useLayoutEffect, useMemo, useRef, useState } from "preact-hooks";
import { matches } from "app/format.js";
import { useGestures } from "app/gestures.js";
import { shownInference } from "app/landmarks.js";
import { themeColours } from "app/theme.js";
import { describe, entryAt } from "app/timeline/hover.js";
import { GUTTER, RULER, paint } from "app/timeline/paint.js";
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

/** `reveal` is a new object whenever the view was moved from outside, with the `track` to scroll to. */
export function TimelineCanvas({ app, layout, view, reveal, search, colourBy }) {
  const [scroller, { width, height }] = useSize();
  const canvas = useRef();
  const [hover, setHover] = useState();
  const stack = useMemo(() => stackRows(layout.tracks, app.run.processes), [layout]);
  const colours = useMemo(themeColours, [app.theme]);
  const matching = useMatching(search);
  const state = useRef({}).current;

  const repaint = () => (state.frame ??= requestAnimationFrame(() => ((state.frame = null), state.draw())));
  const cache = useMemo(() => new TileCache(app, repaint), []);
  state.scene = () => {
    const scroll = scroller.current.scrollTop;
    return {
      ...{ view, width, height, colours, matching, scroll, tiles: cache.tiles },
      rows: stack.rows.filter((row) => row.top + row.height > scroll && row.top < scroll + height),
      colourOfLayer: (id) => app.model.colours[colourBy].of(app.run.layers.get(id)),
      isSelected: (kind, entries, index) =>
        kind === "inference"
          ? entries.inference[index] === shownInference(app)
          : app.layer && entries.layer[index] === app.layer.id,
    };
  };
  state.draw = () => {
    if (!canvas.current || width <= GUTTER) return;
    const scene = state.scene();
    const numbers = scene.rows.filter(({ track }) => track).map(({ number }) => number);
    const sharp = cache.prepare(view, width - GUTTER, [numbers[0] ?? 0, (numbers.at(-1) ?? 0) + 1]);
    const [across, down] = [width, height].map((size) => Math.round(size * devicePixelRatio));
    const element = canvas.current;
    if (element.width !== across || element.height !== down) [element.width, element.height] = [across, down];
    const context = element.getContext("2d", { alpha: false });
    context.setTransform(across / width, 0, 0, down / height, 0, 0);
    paint(context, scene);
    element.ariaBusy = !sharp;
    Object.assign(element.dataset, { start: view.origin, span: view.span });
  };
  useLayoutEffect(() => {
    canvas.current.ariaBusy = true;
    repaint();
  }, [width, height, colours, matching, colourBy, app.selection, reveal]);
  useLayoutEffect(() => canvas.current.focus({ preventScroll: true }), []);
  useLayoutEffect(() => {
    const row = stack.rows.find(({ track, number }) => track && number === reveal?.track);
    const { scrollTop, clientHeight } = scroller.current;
    if (row && (row.top < scrollTop || row.top + 2 * row.height + RULER > scrollTop + clientHeight)) {
      scroller.current.scrollTop = row.top - 2 * RULER;
    }
  }, [reveal]);

  const moving = (move) => (...details) => {
    move(...details);
    setHover(undefined);
    canvas.current.ariaBusy = true;
    repaint();
  };
  const gestures = useGestures({
    zoom: moving((factor, x) => view.zoom(factor, x === undefined ? 0.5 : Math.max(x - GUTTER, 0) / (width - GUTTER))),
    pan: moving((dx, dy) => (view.pan(dx / (width - GUTTER)), (scroller.current.scrollTop += dy))),
    reset: moving(() => view.showAll()),
    hover(x, y, event) {
      const entry = entryAt(state.scene(), x, y);
      setHover(entry ? { x: event.clientX, y: event.clientY, ...describe(entry, app, layout.origins) } : undefined);
    },
    click(x, y) {
      const entry = entryAt(state.scene(), x, y);
      const layer = entry?.count === 1 ? app.run.layers.get(entry.layer) : undefined;
      if (entry?.track.kind !== "inference") app.selectLayer(layer);
      const network = layer?.network ?? entry?.network;
      if (network != null && entry.count === 1) app.select({ network, inference: entry.inference });
    },
  });
  const zoomTo = moving(({ offsetX, offsetY }) => {
    const entry = entryAt(state.scene(), offsetX, offsetY);
    if (entry?.duration) view.show(entry.start, entry.duration);
  });
  // Over the labels, the wheel scrolls through the tracks.
  const onWheel = (event) => event.offsetX >= GUTTER && gestures.onWheel(event);

  return html`
    <div class="tracks" ref=${scroller} onScroll=${repaint} style=${{ height: `${stack.height + RULER}px` }}>
      <div style=${{ minHeight: "100%", height: `${stack.height + RULER}px` }}>
        <canvas ref=${canvas} aria-label="Timeline" ...${gestures} onWheel=${onWheel} onDblClick=${zoomTo}
          style=${{ width: `${width}px`, height: `${height}px` }} />
      </div>
    </div>
    ${hover && html`<${Tooltip} ...${hover} />`}`;
}
